"""Spell paths with forward slashes on every system, as in ``C:/Python/python.exe``.

Windows accepts that spelling. Convert a path as soon as it comes from the system or from a child.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable
from urllib.parse import unquote, urlsplit

_IS_WINDOWS = os.name == "nt"
_LONG_PATH_PREFIX = "//?/"
_LONG_NETWORK_PATH_PREFIX = "//?/UNC/"


def slashed(path: str | os.PathLike[str]) -> str:
    """Return the same path with forward slashes, and without Windows' prefix for long paths."""
    text = os.fspath(path)
    if not _IS_WINDOWS:
        return text
    text = text.replace("\\", "/")
    if text.startswith(_LONG_NETWORK_PATH_PREFIX):
        return "//" + text.removeprefix(_LONG_NETWORK_PATH_PREFIX)
    return text.removeprefix(_LONG_PATH_PREFIX)


def real(path: str | os.PathLike[str]) -> str:
    """Resolve all links. On Windows, this also gives each name the case that it has on disk."""
    return slashed(os.path.realpath(path))


def absolute(path: str | os.PathLike[str]) -> str:
    """Make a path absolute, and leave its links as they are."""
    return slashed(os.path.abspath(path))


def normal(path: str) -> str:
    """Take ``.``, ``..`` and repeated slashes out of a path."""
    return slashed(os.path.normpath(path))


def of_url(url: str) -> str:
    """Return the path in a ``file:`` URL."""
    path = unquote(urlsplit(url).path)
    if _IS_WINDOWS and path[2:3] == ":":
        # The path of file:///C:/folder has a slash before the drive.
        return path[1:]
    return path


def is_absolute(path: str) -> bool:
    """Tell whether a path with forward slashes starts at the root, or at a drive's root."""
    if path.startswith("/"):
        return True
    return _IS_WINDOWS and path[1:3] == ":/"


def names_by_folder(files: Iterable[str]) -> dict[str, set[str]]:
    """Map each folder above some relative paths to the names in that folder."""
    names: dict[str, set[str]] = defaultdict(set)
    for file in files:
        path = file
        while path:
            folder, _, name = path.rpartition("/")
            if name in names[folder]:
                break  # the folders above have been added with an earlier file
            names[folder].add(name)
            path = folder
    return dict(names)
