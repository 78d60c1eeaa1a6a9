"""The location of wheelguard's cache, and the stamps that show a changed file."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """Return a subfolder of the cache, which may not exist yet."""
    return _root() / name


def _root() -> Path:
    if chosen := os.environ.get("WHEELGUARD_CACHE_DIR"):
        return Path(chosen).absolute()
    # For a user with no home, platformdirs raises or leaves the ~ in place, by its version.
    with contextlib.suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("wheelguard")).is_absolute():
            return usual
    return Path(os.devnull)  # nothing can be made below it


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
