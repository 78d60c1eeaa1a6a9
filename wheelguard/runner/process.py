"""Start one child, hold it to its limits, and leave nothing of it running."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

#: Asks the child for its Python stack. Packages claim SIGUSR1 and SIGUSR2, but hardly this one.
STACK_SIGNAL = 60
MOST_OUTPUT = 256 << 20
_POLL_SECONDS = 0.005
_STACK_SECONDS = 1.0


class CancelledError(Exception):
    """The whole job was interrupted, or its time is up."""


@dataclass(frozen=True)
class Files:
    """The files through which a child reports, in a folder of its own."""

    folder: Path

    def __getitem__(self, name: Literal["plan", "events", "output", "stacks", "trace"]) -> Path:
        return self.folder / name


@dataclass(frozen=True)
class Ending:
    """How a process ended. ``stopped`` says why it was killed, if it was."""

    pid: int
    status: int
    stopped: Literal["timeout", "flood"] | None


def supervise(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path,
    files: Files,
    timeout: float,
    cancel: threading.Event,
    deadline: float,
) -> Ending:
    """Run a child until it really exits. The time limit starts again with each of its steps."""
    # A file, not a pipe: a worker that outlives the child cannot make anyone wait.
    with files["output"].open("ab") as output:
        process = subprocess.Popen(
            command,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        with contextlib.suppress(OSError):
            resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        stopped = _wait(process, files, timeout, cancel, deadline)
        if stopped == "timeout":
            _ask_for_stack(process, files["stacks"])
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    return Ending(process.pid, process.returncode, stopped)


def _wait(
    process: subprocess.Popen[bytes],
    files: Files,
    timeout: float,
    cancel: threading.Event,
    last: float,
) -> Literal["timeout", "flood"] | None:
    deadline = time.monotonic() + timeout
    with files["events"].open("rb") as events:
        while process.poll() is None:
            if cancel.wait(_POLL_SECONDS) or time.monotonic() > last:
                raise CancelledError
            if b"'event': 'end'" in events.read():
                deadline = time.monotonic() + timeout
            if time.monotonic() > deadline:
                return "timeout"
            if files["output"].stat().st_size > MOST_OUTPUT:
                return "flood"
    return None


def _ask_for_stack(process: subprocess.Popen[bytes], stacks: Path) -> None:
    process.send_signal(STACK_SIGNAL)
    deadline, written = time.monotonic() + _STACK_SECONDS, 0
    while time.monotonic() < deadline:
        time.sleep(0.05)
        before, written = written, stacks.stat().st_size
        if written and written == before:
            return
