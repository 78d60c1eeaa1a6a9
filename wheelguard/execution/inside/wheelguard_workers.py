"""Record the processes that a probe starts, how they end, and what the probe does about that."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
    from wheelguard.execution.inside import wheelguard_subprocesses as subprocesses
else:
    import wheelguard_events as events
    import wheelguard_hooks as hooks
    import wheelguard_subprocesses as subprocesses

POLL_SECONDS = 0.01
LONGEST_ERRORS = 20_000
#: The methods of an integer through which a program can act on an exit status.
EXAMINING_METHODS = ("eq", "ne", "lt", "le", "gt", "ge", "bool", "hash", "neg", "abs")
#: These packages look at a worker's status without telling the program.
SILENT_PACKAGES = ("multiprocessing", "concurrent")


class WatchedStatus(int):
    """An exit status other than 0, which reports when the program tests its value."""

    pid: int
    on_examined: Callable[[], None]

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)


def examining(name: str) -> Callable[..., Any]:
    """Make a method of ``WatchedStatus`` from the method of ``int`` with that name."""

    def method(status: WatchedStatus, *others: object) -> Any:
        if package_of(sys._getframe(1)) not in SILENT_PACKAGES:
            status.on_examined()
        return getattr(int, name)(status, *others)

    return method


for short_name in EXAMINING_METHODS:
    setattr(WatchedStatus, f"__{short_name}__", examining(f"__{short_name}__"))


class ReturnCodeWatcher:
    """Sees each assignment to ``returncode``, in subprocess and in multiprocessing alike.

    It has no ``__get__``, so the attribute is read from the object as usual.
    """

    def __init__(self, on_end: Callable[[int, int], int]) -> None:
        self.on_end = on_end

    def __set__(self, popen: Any, status: int | None) -> None:
        # subprocess takes the largest integer for a child whose status it could not learn.
        if type(status) is int and status != sys.maxsize and hasattr(popen, "pid"):
            status = self.on_end(popen.pid, status)
        vars(popen)["returncode"] = status


class CapturedErrorsWatcher:
    """Sees the ``stderr`` that ``subprocess.run`` took from a failed child, and who reads it."""

    def __init__(self, send: Callable[..., None]) -> None:
        self.send = send

    def __set__(self, result: Any, captured: object) -> None:
        vars(result)["stderr"] = captured
        status = vars(result).get("returncode")
        if not isinstance(status, WatchedStatus):
            return
        if isinstance(captured, bytes):
            captured = captured.decode("utf-8", "replace")
        if isinstance(captured, str):
            self.send("errors captured", child=status.pid, text=captured[-LONGEST_ERRORS:])

    def __get__(self, result: Any, _owner: type | None = None) -> object:
        if result is None or "stderr" not in vars(result):
            raise AttributeError("stderr")
        status = vars(result).get("returncode")
        if isinstance(status, WatchedStatus):
            self.send("errors read", child=status.pid)
        return vars(result)["stderr"]


class WorkerHooks:
    """Reports the children of this process, from their start to their end."""

    def __init__(self, send: Callable[..., None], start_folder: Callable[[], str | None]) -> None:
        self.send = send
        self.start_folder = start_folder
        #: The children that were made with a plain ``os.fork``.
        self.forks: set[int] = set()
        #: The children that the probe may never wait for.
        self.uncollected: set[int] = set()

    def install(self) -> None:
        hooks.patch_after_import("subprocess", events.quietly(self.watch_programs))
        hooks.patch_after_import("multiprocessing.process", events.quietly(self.watch_workers))
        self.watch_signals("kill")
        if os.name != "posix":
            return
        self.watch_signals("killpg")
        self.watch_forks()
        self.watch_shell()
        for name in ("wait", "waitpid", "wait3", "wait4"):
            self.watch_waits(name)

    def on_start(self, pid: int, kind: str, **fields: object) -> None:
        is_in_import = events.is_importing()
        self.send(
            "started", child=pid, kind=kind, stack=events.stack(), in_import=is_in_import, **fields
        )
        if kind in ("fork", "python") and not is_in_import:
            self.uncollected.add(pid)

    def on_end(self, pid: int, status: int) -> int:
        """Record how a child ended. Return the status that the program is to get."""
        self.uncollected.discard(pid)
        if status == 0:
            return status
        self.send("ended", child=pid, status=status)
        watched = WatchedStatus(status)
        watched.pid = pid
        watched.on_examined = lambda: self.send("examined", child=pid)
        return watched

    def watch_programs(self, subprocess: ModuleType) -> None:
        def on_started(popen: Any, folder: str | None) -> None:
            # asyncio collects the status itself, and hands the program a copy.
            if not is_called_from("asyncio"):
                is_read = popen.stdout is not None or popen.stderr is not None
                self.on_program_start(popen.pid, popen.args, folder, is_read=is_read)

        def on_terminated(popen: Any) -> None:
            self.send("signalled", child=popen.pid, signal=None)

        popen_class = subprocess.Popen
        real_initialise = popen_class.__init__

        def initialise(popen: Any, *arguments: Any, **options: Any) -> None:
            command = arguments[0] if arguments else options.get("args")
            folder = self.folder_for(command)
            try:
                if folder is None:
                    real_initialise(popen, *arguments, **options)
                else:
                    subprocesses.start_with(folder, real_initialise, popen, *arguments, **options)
            except BaseException as error:
                hooks.hide_own_frames(error)
                raise
            events.quietly(on_started)(popen, folder)
            if popen.stdout is not None and len(arguments) == 1 and options.get("stderr") is None:
                self.send("errors printed", child=popen.pid)

        popen_class.__init__ = initialise
        vars(popen_class.__init__)["__wrapped__"] = real_initialise
        popen_class.returncode = ReturnCodeWatcher(self.on_end)
        subprocess.CompletedProcess.stderr = CapturedErrorsWatcher(self.send)
        if os.name == "nt":  # there, neither method uses os.kill
            popen_class.terminate = hooks.after_call(popen_class.terminate, on_terminated)
            popen_class.kill = popen_class.terminate

    def folder_for(self, command: Any) -> str | None:
        """Return the folder to put on the path of a command, if it is a Python to be traced."""
        try:
            return self.start_folder() if is_python(program_name(command)) else None
        except (OSError, TypeError, IndexError):  # starting the command will say what is wrong
            return None

    def on_program_start(
        self, pid: int, command: Any, folder: str | None, *, is_read: bool = False
    ) -> None:
        """Record a program. ``is_read`` says that the probe takes what the program prints."""
        name = program_name(command)
        kind = "python" if is_python(name) else "program"
        self.on_start(pid, kind, name=name, is_read=is_read, folder=folder)

    def watch_workers(self, process_module: ModuleType) -> None:
        def on_started(process: Any) -> None:
            # multiprocessing waits for its own workers, at the latest at exit.
            self.forks.discard(process.pid)
            self.uncollected.discard(process.pid)
            type(process._popen).returncode = ReturnCodeWatcher(self.on_end)
            # Other packages, such as loky, have their own ways to spawn a worker.
            is_foreign = not type(process._popen).__module__.startswith("multiprocessing.")
            self.on_start(process.pid, "worker", is_unwatched=is_foreign)

        process_class = process_module.BaseProcess
        process_class.start = hooks.after_call(process_class.start, events.quietly(on_started))

    def watch_forks(self) -> None:
        real = os.fork

        def fork() -> int:
            pid = real()
            if pid != 0:
                self.forks.add(pid)
                events.quietly(self.on_start)(pid, "fork")
            return pid

        hooks.replace_os_function("fork", fork)

    def watch_shell(self) -> None:
        real = os.system
        # The shell's process id is not known, so each call gets a number that no process has.
        numbers = iter(range(os.getpid() << 32, sys.maxsize))

        def system(command: Any) -> int:
            folder = self.folder_for(command)
            status: int
            if folder is None:
                status = real(command)
            else:
                status = subprocesses.start_with(folder, real, command)
            number = next(numbers)
            events.quietly(self.on_program_start)(number, command, folder)
            events.quietly(self.on_wait_status)(number, status)
            return status

        hooks.replace_os_function("system", system)

    def watch_waits(self, name: str) -> None:
        real = getattr(os, name)

        def wait(*arguments: Any, **options: Any) -> Any:
            result = real(*arguments, **options)
            pid, status = result[:2]
            if pid in self.forks:
                events.quietly(self.on_wait_status)(pid, status)
            return result

        hooks.replace_os_function(name, wait)

    def on_wait_status(self, pid: int, wait_status: int) -> None:
        """Record a status that a function of ``os`` is about to return to the program."""
        status = exit_status(wait_status)
        if status is None:
            return
        self.on_end(pid, status)
        if status != 0 and not is_result_dropped():
            self.send("examined", child=pid)

    def watch_signals(self, name: str) -> None:
        real = getattr(os, name)

        def kill(pid: int, signal: int) -> None:
            # The event comes first, so that it stands before whatever the signal causes.
            is_group = name == "killpg" or pid <= 0
            if signal != 0 and (is_group or pid != os.getpid()):
                self.send("signalled", child=None if is_group else int(pid), signal=int(signal))
            real(pid, signal)

        hooks.replace_os_function(name, kill)

    def collect_remaining(self, seconds: float) -> None:
        """Learn how the children end that nobody has waited for. Some never end."""
        if os.name != "posix":
            return
        posix = sys.modules["posix"]  # its functions have no hooks
        deadline = time.monotonic() + seconds
        while True:
            for pid in list(self.uncollected):
                try:
                    ended, wait_status = posix.waitpid(pid, os.WNOHANG)
                except OSError:  # other code has waited for it
                    self.uncollected.discard(pid)
                    continue
                if ended:
                    self.on_end(pid, exit_status(wait_status) or 0)
            if not self.uncollected or time.monotonic() > deadline:
                return
            time.sleep(POLL_SECONDS)


def program_name(command: Any) -> str:
    if isinstance(command, (str, bytes)):
        command = command.split()
    program = command[0] if isinstance(command, (list, tuple)) else command
    return os.path.basename(os.fsdecode(program)).strip("'\"")


def is_python(name: str) -> bool:
    return name.startswith(("python", "pytest"))


def exit_status(wait_status: int) -> int | None:
    """Convert a status of ``os.wait`` to one of ``subprocess``. None if the child has not ended."""
    if os.WIFSIGNALED(wait_status):
        return -os.WTERMSIG(wait_status)
    if os.WIFEXITED(wait_status):
        return os.WEXITSTATUS(wait_status)
    return None


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def is_called_from(package: str) -> bool:
    """Say whether a package has made the running call of ``subprocess``."""
    frame = sys._getframe()
    while frame.f_back and (hooks.is_own_frame(frame) or package_of(frame) == "subprocess"):
        frame = frame.f_back
    return package_of(frame) == package


def is_result_dropped() -> bool:
    """Say whether the program will throw away the result of the call that it is making."""
    import dis

    frame = sys._getframe()
    while frame.f_back and hooks.is_own_frame(frame):
        frame = frame.f_back
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            return instruction.opname == "POP_TOP"
    return False
