"""Start one child, hold it to its limits, and leave nothing of it running."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from wheelguard.execution.executor import STACK_SIGNAL, CancelledError
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.host import disk
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.process_tree import started

MOST_OUTPUT = 256 << 20
_KEPT_OUTPUT = 16_000
_POLL_SECONDS = 0.005
_STACK_SECONDS = 1.0
_ROOM_SECONDS = 0.25
_RESTARTS_CLOCK = re.compile(rb"'event': '(start|done)'")
#: Asks for the stack. Only Linux has real-time signals, and on Windows the child has a timer.
HANG_SIGNAL = STACK_SIGNAL if FACILITIES == "linux" else int(getattr(signal, "SIGVTALRM", 0))


@dataclass(frozen=True)
class Files:
    """The files through which a child reports, in a folder of its own."""

    folder: Path
    keeps_all_output: bool = False

    def __getitem__(self, name: Literal["plan", "events", "output", "stacks", "trace"]) -> Path:
        return self.folder / name

    def pixels(self, number: int) -> Path:
        """Return where the step with this number leaves what it decoded."""
        return self.folder / f"pixels-{number}"

    def printed(self, start: int = 0, end: int | None = None) -> str:
        """Read part of the output; of a long part, its two ends."""
        end = self["output"].stat().st_size if end is None else end
        with self["output"].open("rb") as file:
            file.seek(start)
            # The length is below 0 if a package has opened /dev/stdout anew.
            if end - start <= _KEPT_OUTPUT or self.keeps_all_output:
                text = file.read(max(end - start, 0)).decode(errors="replace")
                return text.replace(os.linesep, "\n")
        half = _KEPT_OUTPUT // 2
        gap = f"\n[{end - start - _KEPT_OUTPUT} bytes left out]\n"
        return self.printed(start, start + half) + gap + self.printed(end - half, end)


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
    tracer: LoadTracer,
) -> Ending:
    """Run a child until it really exits. The time limit starts again with each of its steps."""
    # A file, not a pipe: a worker that outlives the child cannot make anyone wait.
    with (
        files["output"].open("ab") as output,
        contextlib.closing(tracer),
        started(
            command,
            detached=True,
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
        ) as (process, tree),
    ):
        tree.forbid_dumps()
        stopped = _wait(process, files, timeout, cancel, deadline, tracer)
        if stopped == "timeout":
            _ask_for_stack(process, files["stacks"])
    _require_whole(files)
    return Ending(process.pid, process.returncode, stopped)


def _require_whole(files: Files) -> None:
    """Raise if a write may have failed. The loader ignores that, and its trace has a gap."""
    disk.require_room(files.folder)
    if FACILITIES == "windows":
        return
    import resource

    largest = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if largest >= 0 and any(file.stat().st_size >= largest for file in files.folder.iterdir()):
        raise disk.full(None, errno.EFBIG)


def _wait(
    process: subprocess.Popen[bytes],
    files: Files,
    timeout: float,
    cancel: threading.Event,
    last: float,
    tracer: LoadTracer,
) -> Literal["timeout", "flood"] | None:
    deadline, room_seen = time.monotonic() + timeout, time.monotonic()
    with files["events"].open("rb") as events:
        while process.poll() is None:
            # The child waits for its input to end, so its limits are set before it forks.
            if process.stdin and not process.stdin.closed and tracer.attach():
                process.stdin.close()
            if cancel.wait(_POLL_SECONDS) or time.monotonic() > last:
                raise CancelledError
            if _RESTARTS_CLOCK.search(events.read()):
                deadline = time.monotonic() + timeout
            if time.monotonic() > deadline:
                return "timeout"
            if files["output"].stat().st_size > MOST_OUTPUT:
                return "flood"
            if time.monotonic() > room_seen + _ROOM_SECONDS:  # it may be free again by the end
                disk.require_room(files.folder)
                room_seen = time.monotonic()
    return None


def _ask_for_stack(process: subprocess.Popen[bytes], stacks: Path) -> None:
    if HANG_SIGNAL:
        process.send_signal(HANG_SIGNAL)
    deadline, written = time.monotonic() + _STACK_SECONDS, 0
    while time.monotonic() < deadline:
        time.sleep(0.05)
        before, written = written, stacks.stat().st_size
        if written and written == before:
            return
