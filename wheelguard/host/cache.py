"""The location of wheelguard's cache, and the stamps that show a changed file."""

from __future__ import annotations

import contextlib
import os
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import platformdirs

#: Nothing can be created below this path, so it turns the cache off.
_NO_CACHE = Path(os.devnull)


def cache_folder(name: str) -> Path:
    """Return a subfolder of the cache, which may not exist yet."""
    return _root() / name


def _root() -> Path:
    if configured := os.environ.get("WHEELGUARD_CACHE_DIR"):
        return Path(configured).absolute()
    # For a user with no home, some releases of platformdirs raise, and others leave the ~ in place.
    try:
        default = platformdirs.user_cache_path("wheelguard")
    except RuntimeError:
        return _NO_CACHE
    return default if default.is_absolute() else _NO_CACHE


def writable_folder(name: str) -> Path | None:
    """Create and return a subfolder of the cache, or return None if it is not writable."""
    folder = cache_folder(name)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def stamp(path: str) -> str:
    """Return a string that changes whenever the file does. It is empty for a missing file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def files_under(roots: Iterable[str]) -> list[str]:
    """List every file except bytecode, which imports write and a scan never reads."""
    paths = []
    folders = deque(roots)
    while folders:
        # The type of a scandir entry is known without a stat, which matters for a large site.
        try:
            for entry in sorted(os.scandir(folders.popleft()), key=lambda entry: entry.name):
                if not entry.is_dir(follow_symlinks=False):
                    paths.append(entry.path)
                elif entry.name != "__pycache__":
                    folders.append(entry.path)
        except OSError:
            continue  # a scan cannot read this folder either
    return paths
