"""Tell the DLLs of Windows, of Python and of Microsoft's C++ runtime from all others."""

from __future__ import annotations

import re
from pathlib import Path

from wheelguard.text import toml

_NAMES = toml.load(Path(__file__).with_suffix(".toml"))
_RUNTIME = re.compile("|".join(_NAMES["runtime"]))
_REDISTRIBUTABLE = re.compile("|".join(_NAMES["redistributable"]))
_WINDOWS = frozenset(_NAMES["windows"].split())


def _base(name: str) -> str:
    return re.sub(r"\.(dll|drv|cpl)$", "", name.lower())


def is_runtime(name: str) -> bool:
    """Tell whether the process has a DLL of this name before any package is imported."""
    return _RUNTIME.fullmatch(_base(name)) is not None


def is_guaranteed(name: str) -> bool:
    """Tell whether every Windows with CPython has a DLL."""
    return is_runtime(name) or _base(name) in _WINDOWS or _base(name) in _NAMES["python"]


def is_redistributable(name: str) -> bool:
    """Tell whether a DLL is a part of the Visual C++ Redistributable, under its ordinary name."""
    return _REDISTRIBUTABLE.fullmatch(_base(name)) is not None and not is_guaranteed(name)
