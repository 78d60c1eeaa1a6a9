"""Where wheelguard keeps what it can make again."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs


def cache_folder(name: str) -> Path:
    """A subfolder of the cache. It may not exist yet."""
    root = os.environ.get("WHEELGUARD_CACHE_DIR") or platformdirs.user_cache_dir("wheelguard")
    return Path(root).absolute() / name


def stamp(path: str) -> str:
    """Changes whenever the file does. Empty if there is no such file."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
