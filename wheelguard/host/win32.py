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
    """Return a function of a system DLL. Wrap each handle and address for it in ``Handle``."""
    dll = _ctypes.WinDLL(library, use_last_error=True)
    exported = dll[name]
    exported.restype = result
    return exported


def call(name: str, *arguments: object, result: Any = ctypes.c_int) -> int:
    """Call a function of kernel32, and raise ``OSError`` if the function returns zero."""
    value: int = function(name, result)(*arguments)
    if not value:
        raise _ctypes.WinError(_ctypes.get_last_error())
    return value


def close(handle: int | None) -> None:
    """Close a handle, unless it is None or zero."""
    if handle:
        function("CloseHandle")(Handle(handle))
