"""Start a process, and end it with all its descendants. Each kind of host has its own module."""

from __future__ import annotations

import contextlib
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from wheelguard.host.facilities import FACILITIES
from wheelguard.host.process_log import ProcessLog


class Tree(Protocol):
    """A process and its descendants."""

    def kill(self) -> object:
        """End every member at once."""

    def forbid_dumps(self) -> None:
        """Keep a crash from writing a core file, or from opening a dialogue."""


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool = False, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], Tree]]:
    """Start a process, and kill it with all its descendants at the end of the ``with`` block.

    Ctrl-C does not reach a ``detached`` process. ``options`` are those of ``subprocess.Popen``.
    """
    with (
        ProcessLog(command) as log,
        _started_on_this_host(command, detached=detached, **options) as (process, tree),
    ):
        log.started(process)
        yield process, tree


def _started_on_this_host(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> contextlib.AbstractContextManager[tuple[subprocess.Popen[bytes], Tree]]:
    # The imports are late, because each module needs parts of Python that other systems lack.
    if FACILITIES == "linux":
        from wheelguard.host.process_tree import linux

        return linux.started(command, detached=detached, **options)
    if FACILITIES == "windows":
        from wheelguard.host.process_tree import windows

        return windows.started(command, detached=detached, **options)
    from wheelguard.host.process_tree import posix

    return posix.started(command, detached=detached, **options)
