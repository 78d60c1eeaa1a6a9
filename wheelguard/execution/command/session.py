"""Start the command, wait for it and keep its journals."""

from __future__ import annotations

import contextlib
import logging
import math
import os
import re
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment.interpreter import own_variables
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.journals import Journal, JournalStore
from wheelguard.execution.command.relay import STDERR, STDIN, STDOUT, relays
from wheelguard.execution.command.stop_requests import receiving_stop_requests
from wheelguard.execution.command.waiting import SHELL_SIGNAL_OFFSET, CommandWaiter, StopReason
from wheelguard.execution.executor import RunOverrides
from wheelguard.host.process_log import command_line
from wheelguard.host.process_tree.linux import ProcessTree
from wheelguard.loader.linux.trace import LD_DEBUG

logger = logging.getLogger(__name__)

_INSIDE = Path(__file__).resolve().parent.with_name("inside")
#: The status that ``timeout`` from coreutils gives.
_TIMED_OUT = 124
#: A word of Python's short options: flags, and then perhaps one option that takes a value.
_PYTHON_OPTIONS = re.compile(r"-(?P<flags>[^-cmWX]*)(?P<option>[cmWX]?)(?P<value>.*)")
#: With any of these flags, Python does not import the watcher from ``PYTHONPATH``.
_ISOLATING_FLAGS = ("I", "E", "S")


@dataclass(frozen=True)
class Session:
    """One run of a command."""

    command: tuple[str, ...]
    pid: int
    #: The exit status, as ``subprocess`` gives it.
    status: int
    #: Why wheelguard ended the command, if it did.
    stopped: StopReason | None
    seconds: float
    #: The end of what the command printed.
    output: str
    journals: tuple[Journal, ...]

    @property
    def failed(self) -> bool:
        """Whether the command itself failed. The statuses of its workers do not count."""
        return self.status != 0 or self.stopped is not None

    @property
    def shell_status(self) -> int:
        """The status as a shell gives it. A command that wheelguard ended has none of its own."""
        if self.stopped == "timeout":
            return _TIMED_OUT
        if self.stopped == "interrupt" and self.status == -signal.SIGKILL:
            return SHELL_SIGNAL_OFFSET + signal.SIGINT
        if self.status < 0:
            return SHELL_SIGNAL_OFFSET - self.status
        return self.status


@dataclass(frozen=True)
class Rerun:
    """How an experiment changes the command's run."""

    #: What the hooks in each process are to do.
    plan: Mapping[str, object]
    variables: Mapping[str, str]


def watch(
    command: Sequence[str],
    folder: Path,
    timeout: float | None,
    rerun: Rerun | None = None,
) -> Session:
    """Run a command once. Its journals stay in ``folder``, which must be empty.

    A ``rerun`` gets no input, shows no output, and leaves nothing running.
    """
    began = time.monotonic()
    deadline = began + (timeout or math.inf)
    is_rerun = rerun is not None
    changes = rerun or Rerun(plan=RunOverrides().plan(), variables={})
    hooks_folder = _install_watcher(folder, changes.plan)
    env = _variables_for(command, folder, hooks_folder, changes.variables)

    journals = JournalStore(folder)
    output_tail = bytearray()
    with _attaching_tracers(journals), _command_streams(output_tail, is_rerun=is_rerun) as streams:
        tree = _start(command, env, streams)
        with receiving_stop_requests(tree.pid) as requests:
            waiter = CommandWaiter(
                tree=tree,
                journals=journals,
                requests=requests,
                deadline=deadline,
                may_go_on=not is_rerun,
            )
            stopped = waiter.wait()
            if is_rerun:
                tree.kill()
        status = _collect_status(tree.pid, journals)

    seconds = waiter.ended_at - began
    logger.debug("process %d ended with status %d after %.2f s", tree.pid, status, seconds)
    # The journals from the moment of a stop show where each process was.
    if stopped and waiter.journals_at_stop:
        kept_journals = waiter.journals_at_stop
    else:
        kept_journals = journals.collect()
    return Session(
        command=tuple(command),
        pid=tree.pid,
        status=status,
        stopped=stopped,
        seconds=seconds,
        output=output_tail.decode(errors="replace"),
        journals=tuple(kept_journals),
    )


def _install_watcher(folder: Path, plan: Mapping[str, object]) -> Path:
    """Make a folder with the watcher's modules and its plan, and return that folder."""
    hooks_folder = folder / "hooks"
    hooks_folder.mkdir()
    for file in (_INSIDE / "sitecustomize.py", *_INSIDE.glob("wheelguard_*.py")):
        (hooks_folder / file.name).symlink_to(file)

    full_plan = {
        **plan,
        "folder": str(folder),
        "trace": str(folder / "trace"),
        "machine": os.uname().machine,
        "bell": str(folder / "bell"),
        "debug": LD_DEBUG,
    }
    (hooks_folder / "plan").write_text(ascii(full_plan), "ascii")
    return hooks_folder


def _variables_for(
    command: Sequence[str], folder: Path, hooks_folder: Path, added: Mapping[str, str]
) -> dict[str, str]:
    """Return the environment variables with which each Python of a command starts the watcher."""
    env = {**own_variables(), **added}
    python_path = [str(hooks_folder)]
    if env.get("PYTHONPATH"):
        python_path.append(env["PYTHONPATH"])
    env["PYTHONPATH"] = os.pathsep.join(python_path)

    if _ignores_watcher(command):  # then at least the loader can tell what was loaded
        env["LD_DEBUG"] = LD_DEBUG
        env["LD_DEBUG_OUTPUT"] = str(folder / "trace")
    return env


def _ignores_watcher(command: Sequence[str]) -> bool:
    """Say whether a command is a Python with ``-I``, ``-E`` or ``-S`` among its own options."""
    program, *arguments = command
    if not os.path.basename(program).startswith("python"):
        return False

    words = iter(arguments)
    for word in words:
        match = _PYTHON_OPTIONS.fullmatch(word)
        if match is None:  # the script, after which the options are the script's
            return False
        if any(flag in match["flags"] for flag in _ISOLATING_FLAGS):
            return True
        if match["option"] in ("c", "m"):  # these end Python's own options too
            return False
        if match["option"] and not match["value"]:
            next(words, None)  # the value of -W or -X
    return False


@contextlib.contextmanager
def _command_streams(output_tail: bytearray, *, is_rerun: bool) -> Iterator[dict[int, int]]:
    """Yield the descriptor for each standard stream that the command does not inherit."""
    with (
        open(os.devnull, "rb") as no_input,
        relays(output_tail, is_shown=not is_rerun) as (stdout, stderr),
    ):
        streams = {STDOUT: stdout, STDERR: stderr}
        if is_rerun:
            streams[STDIN] = no_input.fileno()
        yield streams


def _start(command: Sequence[str], env: dict[str, str], streams: dict[int, int]) -> ProcessTree:
    """Start the command in our process group, so that it keeps the terminal."""
    actions = [(os.POSIX_SPAWN_DUP2, source, number) for number, source in streams.items()]
    # The command must not inherit this from wheelguard's own interpreter.
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    tree = ProcessTree()
    with tree.marking():
        try:
            tree.pid = os.posix_spawnp(
                command[0], list(command), env, file_actions=actions, setsigdef=ignored_by_python
            )
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise WheelguardError(f"cannot run {command[0]}: {reason}") from None
    logger.debug("process %d started: %s", tree.pid, command_line(command))
    return tree


def _collect_status(pid: int, journals: JournalStore) -> int:
    """Collect the command's ended process, after its tracer has seen how it ended."""
    tracer = journals.tracers.get(pid)
    if tracer is not None:
        tracer.wait_for_status()
    _, wait_status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


@contextlib.contextmanager
def _attaching_tracers(journals: JournalStore) -> Iterator[None]:
    """Attach a tracer to each watched process, which writes its id into a named pipe and waits."""
    pipe_path = journals.folder / "bell"
    os.mkfifo(pipe_path)
    # With both ends open, the pipe neither blocks the opening nor ends when a writer leaves.
    with open(pipe_path, "r+b", buffering=0) as pipe:

        def attach_until_empty_line() -> None:
            while line := pipe.readline().strip():
                journals.attach(int(line))

        thread = threading.Thread(target=attach_until_empty_line, daemon=True)
        thread.start()
        try:
            yield
        finally:
            pipe.write(b"\n")
            thread.join()
