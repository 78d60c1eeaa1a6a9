"""Call Windows' own functions, where the standard library has no wrapper."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

#: Type checkers for other systems do not know the Windows parts of ctypes.
_ctypes: Any = ctypes
Handle = ctypes.c_void_p


@functools.cache
def function(name: str, result: Any = ctypes.c_int, library: str = "kernel32") -> Any:
    """Return a function. Its caller must wrap each handle and address in ``Handle``."""
    found = _ctypes.WinDLL(library, use_last_error=True)[name]
    found.restype = result
    return found


def call(name: str, *arguments: object, result: Any = ctypes.c_int) -> int:
    """Call a function of kernel32 that returns zero when it fails, and raise ``OSError`` then."""
    value: int = function(name, result)(*arguments)
    if not value:
        raise _ctypes.WinError(_ctypes.get_last_error())
    return value


def close(handle: int | None) -> None:
    """Close a handle, if there is one."""
    if handle:
        function("CloseHandle")(Handle(handle))
