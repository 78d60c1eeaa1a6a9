"""A process tree on Linux, where an inherited mark identifies every descendant."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import resource
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from wheelguard.host.proc_files import read_proc

#: Linux ignores this limit, yet every descendant inherits it: through a double fork, a new session
#: and an empty environment. So a random value marks a tree.
_RLIMIT_LOCKS = 10
_MIN_MARK = 1 << 62
_THIS_PROCESS = 0
_WRITE_BYTES = re.compile(r"^write_bytes: (\d+)", re.MULTILINE)


def _random_mark() -> int:
    """Return a random value that is far above any real limit, and still fits into 63 bits."""
    return _MIN_MARK + int.from_bytes(os.urandom(7), "big")


@dataclass
class ProcessTree:
    """A process and its descendants, including those that have changed their parent or session."""

    pid: int = 0
    _mark: int = field(default_factory=_random_mark)
    _last_marked_pid: int = 0

    def mark(self, pid: int) -> None:
        """Mark a process, and so all that it starts from now on. 0 is this process."""
        self._last_marked_pid = pid
        # This fails if the process has ended, or if somebody has lowered the hard limit.
        with contextlib.suppress(OSError, ValueError):
            _, hard_limit = resource.getrlimit(_RLIMIT_LOCKS)
            resource.prlimit(pid, _RLIMIT_LOCKS, (self._mark, hard_limit))

    @contextlib.contextmanager
    def marking(self) -> Iterator[None]:
        """Mark the processes that the ``with`` block starts, from their first instruction."""
        original_limits = resource.getrlimit(_RLIMIT_LOCKS)
        self.mark(_THIS_PROCESS)
        try:
            yield
        finally:
            resource.setrlimit(_RLIMIT_LOCKS, original_limits)

    def members(self) -> list[int]:
        """List the processes that are alive. Children count even if they have lost the mark."""
        members = [pid for pid in _all_pids() if pid == self.pid or self._is_marked(pid)]
        for pid in members:  # the list grows during the loop
            for child in _children(pid):
                if child not in members:
                    members.append(child)
        return [pid for pid in members if is_alive(pid)]

    def send(self, number: int, group: int | None = None) -> list[int]:
        """Send a signal to every member, or to those in one process group. Return all ids."""
        members = self.members()
        for pid in members:
            with contextlib.suppress(OSError):
                if group is None or os.getpgid(pid) == group:
                    os.kill(pid, number)
        return members

    def kill(self) -> list[int]:
        """Kill every member, and return their ids."""
        killed: set[int] = set()
        # A member may fork before the signal arrives, so repeat until no new member appears.
        while True:
            signalled = self.send(signal.SIGKILL)
            if killed.issuperset(signalled):
                return sorted(killed)
            killed.update(signalled)

    def forbid_dumps(self) -> None:
        """Keep the marked process, and all that it starts from now on, from writing core files."""
        with contextlib.suppress(OSError):
            resource.prlimit(self._last_marked_pid, resource.RLIMIT_CORE, (0, 0))

    def bytes_written(self) -> int:
        """Count the bytes that the members have written to disks. Some kernels do not tell."""
        total = 0
        for pid in self.members():
            if counter := _WRITE_BYTES.search(read_proc(pid, "io")):
                total += int(counter[1])
        return total

    def _is_marked(self, pid: int) -> bool:
        try:
            soft_limit, _ = resource.prlimit(pid, _RLIMIT_LOCKS)
        except OSError:
            return False
        return soft_limit == self._mark


def _all_pids() -> Iterator[int]:
    """Yield the id of each process on this host."""
    seen: set[int] = set()
    while True:
        listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        new = listed - seen
        seen.update(new)
        yield from new
        # A process that has ended meanwhile may have forked first. In that case, look again.
        if all(os.path.exists(f"/proc/{pid}") for pid in new):
            return


def _children(pid: int) -> list[int]:
    return [int(child) for child in read_proc(pid, f"task/{pid}/children").split()]


def is_alive(pid: int) -> bool:
    """Tell whether any thread of a process still runs."""
    status = read_proc(pid, "status")
    if not status:
        return False
    # A process shows as a zombie once its main thread has ended, even if other threads still run.
    is_zombie = "State:\tZ" in status
    has_other_threads = "Threads:\t1\n" not in status
    return has_other_threads or not is_zombie


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], ProcessTree]]:
    """Start a process, and kill its tree at the end. ``detached`` gives it a session of its own."""
    read_fd, write_fd = os.pipe()
    with (
        open(write_fd, "wb"),
        open(read_fd, "rb") as read_end,
        subprocess.Popen(
            command, pass_fds=[read_fd], start_new_session=detached, **options
        ) as process,
    ):
        # The tree gets no pid, since another process may reuse it once this one is collected.
        tree = ProcessTree()
        try:
            tree.mark(process.pid)
            _kill_when_pipe_closes(read_end, process.pid, whole_group=detached)
            read_end.close()
            yield process, tree
        finally:
            if detached:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            tree.kill()
            process.wait()


def _kill_when_pipe_closes(read_end: BinaryIO, pid: int, *, whole_group: bool) -> None:
    """Make Linux kill a process when the pipe's write end closes.

    wheelguard holds the write end, so the process ends even if wheelguard itself is killed.
    """
    owner = -pid if whole_group else pid  # F_SETOWN takes a process group as a negative id
    with contextlib.suppress(ProcessLookupError):
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETOWN, owner)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
