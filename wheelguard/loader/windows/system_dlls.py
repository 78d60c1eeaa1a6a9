"""Tell the DLLs of Windows, of Python and of Microsoft's C++ runtime from all others."""

from __future__ import annotations

import re
from pathlib import Path

from wheelguard.text import toml

_NAMES = toml.load(Path(__file__).with_suffix(".toml"))
_RUNTIME = re.compile("|".join(_NAMES["runtime"]))
_REDISTRIBUTABLE = re.compile("|".join(_NAMES["redistributable"]))
_KNOWN = frozenset(_NAMES["known"].split())
_WINDOWS = frozenset(_NAMES["windows"].split())


def _stem(name: str) -> str:
    """Return a DLL's name as the lists spell it: in lower case, and without its extension."""
    return re.sub(r"\.(dll|drv|cpl)$", "", name.lower())


def is_runtime(name: str) -> bool:
    """Tell whether the process has a DLL of this name before any package is imported."""
    return _RUNTIME.fullmatch(_stem(name)) is not None


def is_never_searched(name: str) -> bool:
    """Tell whether the system's DLL is used, even if a package has a DLL of the same name."""
    return is_runtime(name) or _stem(name) in _KNOWN


def comes_with_python(name: str) -> bool:
    """Tell whether a DLL is beside python.exe, where it comes before the added folders."""
    return _stem(name) in _NAMES["python"]


def is_guaranteed(name: str) -> bool:
    """Tell whether every Windows with CPython has a DLL."""
    return is_never_searched(name) or comes_with_python(name) or _stem(name) in _WINDOWS


def is_redistributable(name: str) -> bool:
    """Tell whether a DLL is a part of the Visual C++ Redistributable, under its ordinary name."""
    return _REDISTRIBUTABLE.fullmatch(_stem(name)) is not None and not is_guaranteed(name)


def is_usually_installed(name: str) -> bool:
    """Tell whether a DLL comes with Windows, CPython or the Visual C++ Redistributable."""
    return is_guaranteed(name) or is_redistributable(name)
