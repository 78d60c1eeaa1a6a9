"""Choose the settings of a folder's ``[tool.uv]`` or ``uv.toml`` that reach a scratch install.

Only those for indexes and the network do. Others would change what is tested, as
``override-dependencies`` does, or write into the project, as ``target`` does.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelguard.text import toml

#: The settings whose values may be paths, relative to the file that holds them.
_LOCATION_KEYS = ("index-url", "extra-index-url", "find-links", "index")
_INDEX_KEYS = (*_LOCATION_KEYS, "no-index", "index-strategy", "keyring-provider")
_DATE_KEYS = ("exclude-newer", "exclude-newer-package")
_NETWORK_KEYS = (
    "offline",
    "native-tls",
    "system-certs",
    "allow-insecure-host",
    "http-proxy",
    "https-proxy",
    "no-proxy",
    "concurrent-downloads",
)
#: The table's name in full, or its last part as a key under ``[tool]``.
_MENTION_OF_UV = re.compile(rb"tool\.uv|^[ \t]*uv[ \t]*[.=]", re.MULTILINE)


def index_settings(start: Path, further_settings: Mapping[str, object]) -> str:
    """Return the text of a ``uv.toml`` with a project's settings for indexes and the network.

    The settings come from the nearest file, in ``start`` or above it. Without such a file, the
    text has only the further settings, and may be empty.
    """
    for folder in (start, *start.parents):
        table = _settings_in(folder)
        if table is None:
            continue
        settings = _select(table, _INDEX_KEYS + _NETWORK_KEYS, folder)
        pip_table = table.get("pip")
        if isinstance(pip_table, dict):
            settings["pip"] = _select(pip_table, _INDEX_KEYS, folder)
        else:
            settings["pip"] = {}
        return toml.dumps({**settings, **further_settings})
    return toml.dumps(dict(further_settings))


def date_settings(start: Path) -> dict[str, Any]:
    """Return the settings by which a project leaves out the releases after some date."""
    for folder in (start, *start.parents):
        table = _settings_in(folder)
        if table is not None and (settings := _select(table, _DATE_KEYS, folder)):
            return settings
        # The settings of a workspace are in its root, whatever tables the members have.
        if table is not None and not _mentions_workspace_above(folder):
            break
    return {}


def _mentions_workspace_above(folder: Path) -> bool:
    files = [parent / "pyproject.toml" for parent in folder.parents]
    return any(os.path.isfile(file) and b"tool.uv.workspace" in file.read_bytes() for file in files)


def absolute_location(location: str, folder: Path) -> str:
    """Return a URL as it is, or a path as seen from a folder."""
    if "://" in location:
        return location
    return str(folder / location)


def _settings_in(folder: Path) -> dict[str, Any] | None:
    """Return all of uv's settings in a folder, or None if the folder has none."""
    uv_toml = folder / "uv.toml"
    if os.path.isfile(uv_toml):
        return toml.load(uv_toml)

    pyproject = folder / "pyproject.toml"
    # A file that does not mention uv is not parsed, so its errors stop nothing.
    if not os.path.isfile(pyproject) or not _MENTION_OF_UV.search(pyproject.read_bytes()):
        return None
    tools = toml.load(pyproject).get("tool")
    if not isinstance(tools, dict):
        return None
    table = tools.get("uv")
    return table if isinstance(table, dict) else None


def _select(table: dict[str, Any], keys: tuple[str, ...], folder: Path) -> dict[str, Any]:
    """Return some keys of a table. Paths become absolute, since the copy is in another folder."""
    selected = {}
    for key, value in table.items():
        if key not in keys:
            continue
        if key in _LOCATION_KEYS:
            selected[key] = _with_absolute_paths(value, folder)
        else:
            selected[key] = value
    return selected


def _with_absolute_paths(value: object, folder: Path) -> object:
    """Make the paths absolute in a location, in the table of an index, or in a list of these."""
    if isinstance(value, str):
        return absolute_location(value, folder)
    if isinstance(value, list):
        return [_with_absolute_paths(item, folder) for item in value]
    if isinstance(value, dict):
        return {**value, "url": _with_absolute_paths(value.get("url", ""), folder)}
    # A value of a wrong type is left for uv to report.
    return value
