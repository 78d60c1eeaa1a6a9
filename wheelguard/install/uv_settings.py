"""Choose the settings of a folder's ``[tool.uv]`` or ``uv.toml`` that reach a scratch install.

Only those for indexes and the network do. Others would change what is tested, as
``override-dependencies`` does, or write into the project, as ``target`` does.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from wheelguard.text import toml

_PLACES = ("index-url", "extra-index-url", "find-links", "index")
_INDEXES = (*_PLACES, "no-index", "index-strategy", "keyring-provider")
_NETWORK = (
    "offline",
    "native-tls",
    "system-certs",
    "allow-insecure-host",
    "http-proxy",
    "https-proxy",
    "no-proxy",
    "concurrent-downloads",
)


def index_settings(start: Path) -> str:
    """Return a ``uv.toml`` with these settings from the nearest file, in a folder or above it."""
    for folder in (start, *start.parents):
        if (table := _settings_in(folder)) is not None:
            own = table.get("pip")
            own = _kept(own, _INDEXES, folder) if isinstance(own, dict) else {}
            return toml.dumps({**_kept(table, (*_INDEXES, *_NETWORK), folder), "pip": own})
    return ""


def _settings_in(folder: Path) -> dict[str, Any] | None:
    if os.path.isfile(file := folder / "uv.toml"):
        return toml.load(file)
    # A file that does not mention uv is not parsed, so its errors stop nothing.
    if os.path.isfile(file := folder / "pyproject.toml") and b"tool.uv" in file.read_bytes():
        tools = toml.load(file).get("tool")
        table = tools.get("uv") if isinstance(tools, dict) else None
        return table if isinstance(table, dict) else None
    return None


def _kept(table: dict[str, Any], keys: tuple[str, ...], home: Path) -> dict[str, Any]:
    chosen = {key: value for key, value in table.items() if key in keys}
    return {key: _absolute(v, home) if key in _PLACES else v for key, v in chosen.items()}


def _absolute(place: Any, home: Path) -> Any:
    if isinstance(place, list):
        return [_absolute(each, home) for each in place]
    if isinstance(place, dict):
        return {**place, "url": _absolute(place.get("url", ""), home)}
    return str(home / place) if isinstance(place, str) and "://" not in place else place
