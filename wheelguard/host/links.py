"""Make a file or a folder appear in a second place. On Windows, few users may make a symlink."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from pathlib import Path


def link(source: str | Path, new: str | Path) -> None:
    """Make a symlink, or on Windows a hard link or a junction. Raises ``OSError`` if it cannot."""
    if os.name != "nt":
        os.symlink(source, new)
    elif os.path.isdir(source):
        _make_junction(source, new)
    else:
        os.link(source, new)


def _make_junction(source: str | Path, new: str | Path) -> None:
    if sys.platform != "win32":  # type checkers need this test to accept _winapi
        raise OSError("only Windows has junctions")
    import _winapi

    # Without this check, the cleanup below could remove a folder that was already there.
    if os.path.lexists(new):
        raise FileExistsError(new)
    try:
        _winapi.CreateJunction(os.path.abspath(source), str(new))
    except OSError:
        # CreateJunction makes an empty folder first, and leaves it behind.
        with contextlib.suppress(OSError):
            os.rmdir(new)
        raise


def link_or_copy(source: str | Path, new: str | Path) -> None:
    """Make a link. Where Windows refuses, as between two drives, link or copy each file."""
    try:
        link(source, new)
    except OSError:
        if os.name != "nt" or os.path.lexists(new):
            raise
        if os.path.isdir(source):
            shutil.copytree(source, new, copy_function=link_or_copy)
        else:
            shutil.copy2(source, new)
