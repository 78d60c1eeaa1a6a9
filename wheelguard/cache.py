"""Where wheelguard keeps what it can make again."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A subfolder of the cache. It may not exist yet."""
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
    """The subfolder, made if need be. None if the cache is read-only, or has no place."""
    folder = cache_folder(name)
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None


def stamp(path: str) -> str:
    """Changes whenever the file does. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
