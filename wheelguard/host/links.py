"""Make a file or a folder appear in a second place. On Windows, few users may make a symlink."""

from __future__ import annotations

import contextlib
import importlib
import os
import shutil
from pathlib import Path


def link(source: str | Path, new: str | Path) -> None:
    """Make a symlink, or on Windows a hard link or a junction. Raises ``OSError`` if it cannot."""
    if os.name != "nt":
        os.symlink(source, new)
    elif not os.path.isdir(source):
        os.link(source, new)
    elif not os.path.lexists(new):
        try:
            importlib.import_module("_winapi").CreateJunction(os.path.abspath(source), str(new))
        except OSError:
            with contextlib.suppress(OSError):  # it has made an empty folder first
                os.rmdir(new)
            raise
    else:
        raise FileExistsError(new)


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
