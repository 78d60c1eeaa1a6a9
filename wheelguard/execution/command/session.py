"""Start the command, wait for it and keep its journals."""

from __future__ import annotations

import contextlib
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
from wheelguard.execution.command.journals import Journal, Journals
from wheelguard.execution.command.relay import relays
from wheelguard.execution.command.stop_requests import StopRequests
from wheelguard.execution.command.waiting import Stopped, Waiter
from wheelguard.execution.executor import RunOverrides
from wheelguard.host.process_tree.linux import ProcessTree
from wheelguard.loader.linux.trace import LD_DEBUG

_INSIDE = Path(__file__).resolve().parent.with_name("inside")
#: The status that ``timeout`` from coreutils gives.
_TIMED_OUT = 124


@dataclass(frozen=True)
class Session:
    """One run of a command."""

    command: tuple[str, ...]
    pid: int
    #: As ``subprocess`` gives it.
    status: int
    stopped: Stopped
    seconds: float
    #: The end of what it printed.
    output: str
    journals: tuple[Journal, ...]

    @property
    def failed(self) -> bool:
        """Whether the command itself failed. The statuses of its workers do not count."""
        return bool(self.status or self.stopped)

    @property
    def shell_status(self) -> int:
        """The status as a shell gives it. A command that wheelguard ended has none of its own."""
        if self.stopped == "timeout":
            return _TIMED_OUT
        if self.stopped and self.status == -signal.SIGKILL:
            return 128 + signal.SIGINT
        return self.status if self.status >= 0 else 128 - self.status


def watch(
    command: Sequence[str],
    folder: Path,
    timeout: float | None,
    rerun: tuple[Mapping[str, object], Mapping[str, str]] | None = None,
) -> Session:
    """Run a command once. Its journals stay in ``folder``, which must be empty.

    A ``rerun`` has a plan for the hooks and further variables. It gets no input, shows no output,
    and leaves nothing running.
    """
    journals, tail, began, tree = Journals(folder), bytearray(), time.monotonic(), ProcessTree()
    env = _prepare(folder, *(rerun or (RunOverrides().plan(), {})))
    if _ignores_watcher(command):  # then at least the loader can tell
        env.update(LD_DEBUG=LD_DEBUG, LD_DEBUG_OUTPUT=str(folder / "trace"))
    with (
        open(os.devnull, "rb") as nothing,
        _answering(journals),
        relays(tail, is_shown=rerun is None) as (stdout, stderr),
    ):
        streams = {1: stdout, 2: stderr} | ({0: nothing.fileno()} if rerun else {})
        with tree.marking():
            pid = tree.pid = _start(command, env, streams)
        with StopRequests().taking(pid) as requests:
            deadline = began + (timeout or math.inf)
            waiter = Waiter(tree, journals, requests, deadline, may_go_on=rerun is None)
            stopped = waiter.wait()
            if rerun:
                tree.kill()
        if tracer := journals.tracers.get(pid):
            tracer.thread.join(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    output, kept = (
        tail.decode(errors="replace"),
        tuple((stopped and waiter.seen) or journals.collect()),
    )
    return Session(tuple(command), pid, status, stopped, waiter.ended_at - began, output, kept)


def _prepare(folder: Path, plan: Mapping[str, object], added: Mapping[str, str]) -> dict[str, str]:
    """Lay out the watcher, and return the command's environment."""
    (hooks := folder / "hooks").mkdir()
    for file in (_INSIDE / "sitecustomize.py", *_INSIDE.glob("wheelguard_*.py")):
        (hooks / file.name).symlink_to(file)
    places = {"folder": str(folder), "trace": str(folder / "trace"), "bell": str(folder / "bell")}
    (hooks / "plan").write_text(ascii({**plan, **places, "debug": LD_DEBUG}), "ascii")
    env = {**own_variables(), **added}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hooks), env.get("PYTHONPATH")]))
    return env


def _ignores_watcher(command: Sequence[str]) -> bool:
    """Say whether it is a Python with ``-I``, ``-E`` or ``-S`` among its own options."""
    if not os.path.basename(command[0]).startswith("python"):
        return False
    words = iter(command[1:])
    for word in words:
        if not (found := re.fullmatch(r"-([^-cmWX]*)([cmWX]?)(.*)", word)):
            break
        if re.search("[IES]", found[1]):
            return True
        if found[2] in ("c", "m"):
            break
        if found[2] and not found[3]:
            next(words, None)
    return False


def _start(command: Sequence[str], env: dict[str, str], streams: dict[int, int]) -> int:
    """Start the command in our process group, so that it keeps the terminal."""
    actions = [(os.POSIX_SPAWN_DUP2, source, number) for number, source in streams.items()]
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    try:
        return os.posix_spawnp(
            command[0], list(command), env, file_actions=actions, setsigdef=ignored_by_python
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise WheelguardError(f"cannot run {command[0]}: {reason}") from None


@contextlib.contextmanager
def _answering(journals: Journals) -> Iterator[None]:
    """Attach a tracer to each watched process, which writes its id into a pipe and waits."""
    os.mkfifo(journals.folder / "bell")
    with open(journals.folder / "bell", "r+b", buffering=0) as bell:

        def answer() -> None:
            while line := bell.readline().strip():
                journals.attach(int(line))

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        try:
            yield
        finally:
            bell.write(b"\n")
            thread.join()
