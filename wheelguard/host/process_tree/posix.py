"""A process tree on any POSIX system: a process group, and the descendants that ``ps`` lists."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelguard.host.process_log import run_logged

_PS = ("ps", "-A", "-o", "pid=", "-o", "ppid=")
_PS_SECONDS = 10


@dataclass(frozen=True)
class ProcessGroup:
    """A process and its descendants.

    A descendant escapes if it has both left the process group and lost its parent.
    """

    process: subprocess.Popen[bytes]
    is_leader: bool

    def kill(self) -> None:
        """Kill every member."""
        if self.process.poll() is None:
            for pid in _descendants(self.process.pid):
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        if self.is_leader:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def forbid_dumps(self) -> None:
        """Do nothing, since the process has inherited the limit that :func:`started` set."""


def _parents() -> dict[int, int]:
    """Return the parent's id for the id of each process, or nothing if ``ps`` does not work."""
    parents = {}
    try:
        result = run_logged(_PS, timeout=_PS_SECONDS)
        result.check_returncode()
        for line in result.stdout.splitlines():
            pid, parent = line.split()
            parents[int(pid)] = int(parent)
    except (OSError, ValueError, subprocess.SubprocessError):  # a small container has no ps
        return {}
    return parents


def _descendants(root: int) -> list[int]:
    parents = _parents()
    members = [root]
    for member in members:  # the list grows during the loop
        for pid, parent in parents.items():
            if parent == member and pid not in members:
                members.append(pid)
    members.remove(root)
    return members


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], ProcessGroup]]:
    """Start a process, and kill its tree at the end. ``detached`` gives it a session of its own."""
    # POSIX cannot set a limit of another process, so the child must inherit this one.
    _, hard_limit = resource.getrlimit(resource.RLIMIT_CORE)
    resource.setrlimit(resource.RLIMIT_CORE, (0, hard_limit))
    with subprocess.Popen(command, start_new_session=detached, **options) as process:
        group = ProcessGroup(process, is_leader=detached)
        try:
            yield process, group
        finally:
            group.kill()
            process.wait()
