"""A process tree on Linux, where a mark finds every descendant."""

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
from typing import Any

#: Linux ignores this limit, yet every descendant inherits it: through a double fork, a new session
#: and an empty environment. So a random value marks a tree.
_RLIMIT_LOCKS = 10


@dataclass
class ProcessTree:
    """A process and its descendants, wherever they went."""

    pid: int = 0
    _mark: int = field(default_factory=lambda: (1 << 62) | int.from_bytes(os.urandom(7), "big"))
    #: The process that was marked last.
    _marked: int = 0

    def mark(self, pid: int) -> None:
        """Mark a process, and so all that it starts from now on. 0 is this process."""
        self._marked = pid
        with contextlib.suppress(OSError, ValueError):  # it has ended, or the limit is in use
            hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
            resource.prlimit(pid, _RLIMIT_LOCKS, (self._mark, hard))

    @contextlib.contextmanager
    def marking(self) -> Iterator[None]:
        """Mark the processes that are started meanwhile, from their first instruction."""
        before = resource.getrlimit(_RLIMIT_LOCKS)
        self.mark(0)
        try:
            yield
        finally:
            resource.setrlimit(_RLIMIT_LOCKS, before)

    def members(self) -> list[int]:
        """List the processes that are alive. Children count even if they have lost the mark."""
        found = [pid for pid in _all_pids() if pid == self.pid or self._is_marked(pid)]
        for pid in found:
            children = map(int, read_proc(pid, f"task/{pid}/children").split())
            found += [child for child in children if child not in found]
        return list(filter(is_alive, found))

    def send(self, number: int, group: int | None = None) -> list[int]:
        """Send a signal to every member, or to those in one process group. Return all ids."""
        members = self.members()
        for pid in members:
            with contextlib.suppress(OSError):
                if group is None or os.getpgid(pid) == group:
                    os.kill(pid, number)
        return members

    def kill(self) -> list[int]:
        """Kill every member, and any that one forks meanwhile. Return their ids."""
        killed: set[int] = set()
        while fresh := set(self.send(signal.SIGKILL)) - killed:
            killed |= fresh
        return sorted(killed)

    def forbid_dumps(self) -> None:
        """Keep the marked process, and all that it starts from now on, from writing core files."""
        with contextlib.suppress(OSError):
            resource.prlimit(self._marked, resource.RLIMIT_CORE, (0, 0))

    def bytes_written(self) -> int:
        """Count what the members have written to disks. Some kernels do not say."""
        counters = "".join(read_proc(pid, "io") for pid in self.members())
        return sum(map(int, re.findall(r"(?m)^write_bytes: (\d+)", counters)))

    def _is_marked(self, pid: int) -> bool:
        try:
            return resource.prlimit(pid, _RLIMIT_LOCKS)[0] == self._mark
        except OSError:
            return False


def _all_pids() -> Iterator[int]:
    """Yield each process id, and look again if a process ended meanwhile: it may have forked."""
    seen: set[int] = set()
    while fresh := set(map(int, filter(str.isdigit, os.listdir("/proc")))) - seen:
        seen |= fresh
        yield from fresh
        if all(os.path.exists(f"/proc/{pid}") for pid in fresh):
            return


def read_proc(pid: int, name: str) -> str:
    """Read one of a process's files in ``/proc``. It is empty if the process is gone."""
    try:
        return os.fsdecode(Path(f"/proc/{pid}/{name}").read_bytes())
    except OSError:
        return ""


def is_alive(pid: int) -> bool:
    """Say whether any thread of a process still runs."""
    status = read_proc(pid, "status")
    return bool(status) and not ("State:\tZ" in status and "Threads:\t1\n" in status)


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], ProcessTree]]:
    """Start a process, and kill its tree at the end. ``detached`` gives it a session of its own."""
    theirs, ours = os.pipe()
    with (
        open(ours, "wb"),
        open(theirs, "rb") as tether,
        subprocess.Popen(
            command, pass_fds=[theirs], start_new_session=detached, **options
        ) as process,
    ):
        tree = ProcessTree()  # with no id: another process may get that once this one is collected
        try:
            tree.mark(process.pid)
            with tether, contextlib.suppress(ProcessLookupError):
                # If wheelguard is killed, our end closes, and Linux sends this signal for us.
                fcntl.fcntl(tether, fcntl.F_SETSIG, signal.SIGKILL)
                fcntl.fcntl(tether, fcntl.F_SETOWN, -process.pid if detached else process.pid)
                fcntl.fcntl(tether, fcntl.F_SETFL, os.O_ASYNC)
            yield process, tree
        finally:
            if detached:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            tree.kill()
            process.wait()
