"""Notice the user's own settings with which uv takes or refuses other wheels than a file says."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path

_VARIABLES = ("UV_CONSTRAINT", "UV_EXCLUDE", "UV_OVERRIDE", "UV_REQUIRE_HASHES")
_KEYS = re.compile(
    rb"(?:constraint|exclude|override)-dependencies|dependency-metadata|require-hashes"
)


def user_overrules_requirements() -> bool:
    """Tell whether a variable or a ``uv.toml`` outside the project may have such a setting."""
    if any(os.environ.get(name) for name in _VARIABLES):
        return True
    for file in _settings_files():
        # uv reports a file that it cannot read. A key in a comment only costs some downloads.
        with contextlib.suppress(OSError):
            if file.is_file() and _KEYS.search(file.read_bytes()):
                return True
    return False


def _settings_files() -> list[Path]:
    """Return the places where uv looks for the settings of the user and of the system."""
    if named_file := os.environ.get("UV_CONFIG_FILE"):
        return [Path(named_file)]
    folders: list[str | None]
    if sys.platform == "win32":
        folders = [os.environ.get("APPDATA"), os.environ.get("PROGRAMDATA")]
    else:
        folders = [os.environ.get("XDG_CONFIG_HOME"), os.path.expanduser("~/.config"), "/etc"]
        folders += (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    return [Path(folder, "uv", "uv.toml") for folder in folders if folder]
