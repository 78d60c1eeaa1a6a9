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
from wheelguard.execution.stuck_forks import ForkWatcher, StuckFork, descendants
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.host import disk
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.process_tree import started
from wheelguard.host.sleeping import sleep_while_alive

#: A child that has printed more bytes than this is killed.
MOST_OUTPUT = 256 * 1024 * 1024
#: The signal that asks a hanging child for its stack. Only Linux has real-time signals. On Windows
#: this is 0, and the child has a timer.
HANG_SIGNAL = STACK_SIGNAL if FACILITIES == "linux" else int(getattr(signal, "SIGVTALRM", 0))

_KEPT_OUTPUT = 16_000
_POLL_SECONDS = 0.04
#: Where the system cannot tell when a child ends, each run loses up to this much time.
_LONGEST_DELAY_SECONDS = 0.005
_DISK_CHECK_SECONDS = 0.25
_STACK_WAIT_SECONDS = 1.0
_STACK_POLL_SECONDS = 0.05
#: The events after which a new step begins, with a time limit of its own.
_RESTARTS_CLOCK = re.compile(rb"'event': '(start|done)'")

ExceededLimit = Literal["timeout", "flood"]


@dataclass(frozen=True)
class ChildFiles:
    """The files through which a child reports, in a folder of its own."""

    folder: Path
    keeps_all_output: bool = False

    def __getitem__(
        self, name: Literal["plan", "events", "journal", "output", "stacks", "trace"]
    ) -> Path:
        return self.folder / name

    def pixels(self, number: int) -> Path:
        """Return where the step with this number leaves what it decoded."""
        return self.folder / f"pixels-{number}"

    def printed(self, start: int = 0, end: int | None = None) -> str:
        """Read the output between two offsets. Of a long part, read only the two ends."""
        if end is None:
            end = self["output"].stat().st_size
        # The end lies before the start if a package has opened /dev/stdout anew.
        length = max(end - start, 0)
        if length <= _KEPT_OUTPUT or self.keeps_all_output:
            return self._read_output(start, length)

        half = _KEPT_OUTPUT // 2
        head = self._read_output(start, half)
        tail = self._read_output(end - half, half)
        return f"{head}\n[{length - _KEPT_OUTPUT} bytes left out]\n{tail}"

    def _read_output(self, offset: int, length: int) -> str:
        with self["output"].open("rb") as file:
            file.seek(offset)
            text = file.read(length).decode(errors="replace")
        return text.replace(os.linesep, "\n")


@dataclass(frozen=True)
class ChildEnding:
    """How a supervised process ended."""

    pid: int
    status: int
    #: Why the supervisor killed the process, if it did.
    stopped: ExceededLimit | None
    stuck_forks: tuple[StuckFork, ...] = ()


def supervise(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    cwd: Path,
    files: ChildFiles,
    timeout: float,
    cancel: threading.Event,
    deadline: float,
    tracer: LoadTracer,
) -> ChildEnding:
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
        forks = ForkWatcher()
        stopped = _wait(
            process, files, tracer, forks, timeout=timeout, cancel=cancel, deadline=deadline
        )
        forks.note_left_overs()
        if stopped == "timeout":
            _ask_for_stack(process, files["stacks"])
    _require_complete_files(files)
    return ChildEnding(
        pid=process.pid,
        status=process.returncode,
        stopped=stopped,
        stuck_forks=tuple(forks.stuck.values()),
    )


def _wait(
    process: subprocess.Popen[bytes],
    files: ChildFiles,
    tracer: LoadTracer,
    forks: ForkWatcher,
    *,
    timeout: float,
    cancel: threading.Event,
    deadline: float,
) -> ExceededLimit | None:
    """Wait until the child ends or exceeds a limit, and return that limit."""
    step_deadline = time.monotonic() + timeout
    next_disk_check = time.monotonic() + _DISK_CHECK_SECONDS
    step = 0
    with files["events"].open("rb") as events:
        while process.poll() is None:
            # The child waits for its input to end, so its limits are set before it forks.
            if process.stdin and not process.stdin.closed and tracer.attach():
                process.stdin.close()

            sleep_while_alive(process.pid, _POLL_SECONDS, longest_delay=_LONGEST_DELAY_SECONDS)
            if cancel.is_set() or time.monotonic() > deadline:
                raise CancelledError

            if new_events := _RESTARTS_CLOCK.findall(events.read()):
                step_deadline = time.monotonic() + timeout
                step += new_events.count(b"done")
            if FACILITIES == "linux" and forks.is_due:
                forks.look(descendants(process.pid), step)
            if time.monotonic() > step_deadline:
                return "timeout"
            if files["output"].stat().st_size > MOST_OUTPUT:
                return "flood"

            # A disk that is full now may have room again by the time that the child ends.
            if time.monotonic() > next_disk_check:
                disk.require_room(files.folder)
                next_disk_check = time.monotonic() + _DISK_CHECK_SECONDS
    return None


def _ask_for_stack(process: subprocess.Popen[bytes], stacks: Path) -> None:
    """Have a hanging child write its stacks, and wait until that file stops growing."""
    if HANG_SIGNAL:
        process.send_signal(HANG_SIGNAL)

    deadline = time.monotonic() + _STACK_WAIT_SECONDS
    previous_size = 0
    while time.monotonic() < deadline:
        time.sleep(_STACK_POLL_SECONDS)
        size = stacks.stat().st_size
        if size > 0 and size == previous_size:
            return
        previous_size = size


def _require_complete_files(files: ChildFiles) -> None:
    """Raise if a write may have failed. The loader ignores that, and its trace has a gap."""
    disk.require_room(files.folder)
    if FACILITIES == "windows":
        return

    import resource  # Windows has no such module

    size_limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if size_limit < 0:  # unlimited
        return
    for file in files.folder.iterdir():
        if file.stat().st_size >= size_limit:
            raise disk.full_disk_error(None, errno.EFBIG)
