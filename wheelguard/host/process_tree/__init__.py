"""Start a process, and end it with all its descendants. This is the one way to do that."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from wheelguard.host.facilities import FACILITIES


class Tree(Protocol):
    """A process and its descendants."""

    def kill(self) -> object:
        """End every member at once."""

    def forbid_dumps(self) -> None:
        """Keep a crash from writing a core file, or from opening a dialogue."""


def started(
    command: Sequence[str | Path], *, detached: bool = False, **options: Any
) -> AbstractContextManager[tuple[subprocess.Popen[bytes], Tree]]:
    """Start a process, and kill its tree at the end. Ctrl-C does not reach a ``detached`` one."""
    if FACILITIES == "linux":
        from wheelguard.host.process_tree import linux

        return linux.started(command, detached=detached, **options)
    if FACILITIES == "windows":
        from wheelguard.host.process_tree import windows

        return windows.started(command, detached=detached, **options)
    from wheelguard.host.process_tree import posix

    return posix.started(command, detached=detached, **options)
