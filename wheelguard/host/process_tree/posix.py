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

from wheelguard.host.process_log import ProcessLog

_PS = ("ps", "-A", "-o", "pid=", "-o", "ppid=")
_PS_SECONDS = 10


@dataclass(frozen=True)
class ProcessGroup:
    """A process and its descendants. One that has left the group and lost its parent escapes."""

    process: subprocess.Popen[bytes]
    is_leader: bool

    def kill(self) -> None:
        """Kill every member."""
        for pid in _descendants(self.process.pid) if self.process.poll() is None else ():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if self.is_leader:
            with contextlib.suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()

    def forbid_dumps(self) -> None:
        """Do nothing: POSIX cannot limit another process, so each has inherited the limit."""


def _run_ps() -> bytes:
    """Return the output of ``ps``, which is empty if ``ps`` reports a failure."""
    # started() cannot run ps, because it needs ps to end the process that it has started.
    with (
        ProcessLog(_PS) as log,
        subprocess.Popen(_PS, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            log.started(process)
            output, _ = process.communicate(timeout=_PS_SECONDS)
        finally:
            process.kill()
    return output if process.returncode == 0 else b""


def _descendants(root: int) -> list[int]:
    try:
        listed = _run_ps()
        pairs = [(int(pid), int(up)) for pid, up in map(bytes.split, listed.splitlines())]
    except (OSError, ValueError, subprocess.SubprocessError):  # a small container has no ps
        return []
    found = [root]
    for member in found:
        found += [pid for pid, parent in pairs if parent == member and pid not in found]
    return found[1:]


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], ProcessGroup]]:
    """Start a process, and kill its tree at the end. ``detached`` gives it a session of its own."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with subprocess.Popen(command, start_new_session=detached, **options) as process:
        group = ProcessGroup(process, detached)
        try:
            yield process, group
        finally:
            group.kill()
            process.wait()
