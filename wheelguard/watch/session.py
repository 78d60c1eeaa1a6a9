"""Start the command, wait for it, and stop it when time is up or the user has had enough."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from wheelguard.errors import WheelguardError
from wheelguard.loader.trace import LD_DEBUG
from wheelguard.runner.events import INSIDE
from wheelguard.runner.process import STACK_SIGNAL
from wheelguard.runner.treatment import Treatment
from wheelguard.watch.journals import Journal, Journals, is_alive
from wheelguard.watch.relay import relays

_POLL_SECONDS, _SWEEP_SECONDS, _STACK_SECONDS = 0.01, 1.0, 0.3
#: How long the command may clean up after Ctrl-C, and after SIGTERM.
_INTERRUPT_SECONDS, _TERMINATE_SECONDS = 5.0, 2.0


@dataclass(frozen=True)
class Session:
    """One run of a command."""

    command: tuple[str, ...]
    pid: int
    #: As ``subprocess`` gives it.
    status: int
    stopped: Literal["timeout", "interrupt"] | None
    seconds: float
    #: The end of what it printed.
    output: str
    journals: tuple[Journal, ...]
    #: Where the watcher's own code was, as the processes saw it.
    hooks: Path

    @property
    def failed(self) -> bool:
        """Only the command's own status counts, and not that of its workers."""
        return bool(self.status or self.stopped)


@dataclass(frozen=True)
class Rerun:
    """A further run gets no input, shows no output, and leaves nothing running."""

    treatment: Treatment
    #: The treatment's prelude runs just before the first import of one of these.
    packages: frozenset[str]


def watch(
    command: Sequence[str], folder: Path, timeout: float | None, rerun: Rerun | None = None
) -> Session:
    """Run a command once. Its journals stay in ``folder``, which must be empty."""
    journals, tail, began = Journals(folder), bytearray(), time.monotonic()
    env = _prepare(folder, rerun or Rerun(Treatment(), frozenset()))
    with _answering(journals), relays(tail, is_shown=rerun is None) as (stdout, stderr):
        pid = _start(command, env, {1: stdout, 2: stderr, **({0: None} if rerun else {})})
        stopped = _wait(pid, journals, began + (timeout or math.inf))
        seconds = time.monotonic() - began
        seen = _stop(pid, journals, stopped) if stopped else None
        if rerun:
            _end(_family(pid, journals), signal.SIGKILL, 1)
        if tracer := journals.tracers.get(pid):
            tracer.thread.join(1)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    output, kept = tail.decode(errors="replace"), tuple(seen or journals.collect())
    return Session(tuple(command), pid, status, stopped, seconds, output, kept, folder / "hooks")


def _prepare(folder: Path, rerun: Rerun) -> dict[str, str]:
    """Lay out the watcher, and return the command's environment."""
    hooks, treatment = folder / "hooks", rerun.treatment
    hooks.mkdir()
    for name in ("sitecustomize.py", "wheelguard_watcher.py", "wheelguard_hooks.py"):
        (hooks / name).symlink_to(INSIDE / name)
    plan = {
        "folder": str(folder),
        "trace": str(folder / "trace"),
        "bell": str(folder / "bell"),
        "debug": LD_DEBUG,
        "stack_signal": STACK_SIGNAL,
        "veils": [dataclasses.astuple(veil) for veil in treatment.veils],
        "mirrors": dict(treatment.mirrors),
        "around": list(treatment.around),
        "prelude": treatment.prelude,
        "packages": sorted(rerun.packages),
    }
    (hooks / "plan").write_text(ascii(plan), "ascii")
    env = {**os.environ, **treatment.env}
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(hooks), env.get("PYTHONPATH")]))
    # Even a Python that ignores PYTHONPATH, or is given another, is traced this way.
    return {**env, "LD_DEBUG": LD_DEBUG, "LD_DEBUG_OUTPUT": str(folder / "trace")}


def _start(command: Sequence[str], env: dict[str, str], streams: dict[int, int | None]) -> int:
    """It stays in our process group, and so keeps the terminal. None stands for ``/dev/null``."""
    # The loader writes to the first free descriptor, and shell scripts claim 3 to 9 unasked.
    for number in range(3, 10):
        streams[number] = None
        with contextlib.suppress(OSError):
            if os.get_inheritable(number):
                del streams[number]
    actions = [
        (os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDONLY, 0)
        if source is None
        else (os.POSIX_SPAWN_DUP2, source, number)
        for number, source in streams.items()
    ]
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
    """Each watched process writes its id into a pipe, and waits for its tracer."""
    os.mkfifo(journals.folder / "bell")
    with open(journals.folder / "bell", "r+b", buffering=0) as bell:

        def answer() -> None:
            while line := bell.readline().strip():
                journals.welcome(int(line))

        thread = threading.Thread(target=answer, daemon=True)
        thread.start()
        try:
            yield
        finally:
            bell.write(b"\n")
            thread.join()


def _wait(pid: int, journals: Journals, deadline: float) -> Literal["timeout", "interrupt"] | None:
    began = time.monotonic()
    sweep_at = began + _SWEEP_SECONDS
    try:
        while not _has_ended(pid):
            # Each time that we wake, a job that fills all cores has to wait for one of its threads.
            time.sleep(min(_POLL_SECONDS + (time.monotonic() - began) / 50, _SWEEP_SECONDS / 2))
            if time.monotonic() > deadline:
                return "timeout"
            if time.monotonic() > sweep_at:
                journals.sweep()
                sweep_at = time.monotonic() + _SWEEP_SECONDS
    except KeyboardInterrupt:
        return "interrupt"
    return None


def _has_ended(pid: int) -> bool:
    """This only looks: ``waitpid`` would take a signal that is meant for the tracer."""
    change = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return change is not None and change.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED)


def _stop(pid: int, journals: Journals, why: str) -> list[Journal]:
    """Take the stack of every process, and then end them all. Another Ctrl-C hurries that."""
    family, tracers, seen = _family(pid, journals), list(journals.tracers.values()), None
    journals.is_interrupted = why == "interrupt"
    with contextlib.suppress(KeyboardInterrupt):
        for tracer in tracers:
            if not tracer.was_interrupted:
                tracer.ask_for_stack()
        time.sleep(_STACK_SECONDS)
        seen = journals.collect()
        if why == "interrupt":
            # Ctrl-C reaches them from the terminal. A signal to wheelguard alone does not.
            has_arrived = any(tracer.was_interrupted for tracer in tracers)
            _end(family, 0 if has_arrived else signal.SIGINT, _INTERRUPT_SECONDS)
        _end(family, signal.SIGTERM, _TERMINATE_SECONDS)
    _end([*family, *_family(pid, journals)], signal.SIGKILL, _TERMINATE_SECONDS)
    return seen or journals.collect()


def _family(pid: int, journals: Journals) -> list[psutil.Process]:
    """The command, its watched processes wherever they went, and all their descendants."""
    family: list[psutil.Process] = []
    watched = (each.pid for each in list(journals.tracers.values()) if each.status is None)
    for each in (pid, *watched):
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(each)) not in family:
                family += [process, *process.children(recursive=True)]
    return family


def _end(family: Sequence[psutil.Process], number: int, patience: float) -> None:
    for process in dict.fromkeys(family):
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
    deadline = time.monotonic() + patience
    while any(is_alive(process.pid) for process in family) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
