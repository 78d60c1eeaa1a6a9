"""The functions that the fixes in verified_fixes.py call."""

from __future__ import annotations

import os
import sys

# The guard runs inside the user's program, and does not make that program import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from typing import Any


class _FlagsFunction:
    """A function that takes the flags of dlopen as a positional argument."""

    def __init__(self, module: str, name: str, flags_index: int) -> None:
        self.module = module
        self.name = name
        self.flags_index = flags_index


#: For each way to open a library, the function that the flags pass through.
_FLAGS_FUNCTIONS = {
    "ctypes": _FlagsFunction("ctypes", "_dlopen", flags_index=1),
    "cffi": _FlagsFunction("_cffi_backend", "load_library", flags_index=1),
    "import": _FlagsFunction("sys", "setdlopenflags", flags_index=0),
}
#: The arguments of the earlier calls of `load_locally`.
_wrapped: set[tuple[str, tuple[str, ...]]] = set()


def load_locally(route: str, *packages: str) -> None:
    """From now on, drop RTLD_GLOBAL where these packages ask for it. Other callers keep it."""
    if (route, packages) in _wrapped:
        return
    _wrapped.add((route, packages))

    function = _FLAGS_FUNCTIONS[route]
    module = __import__(function.module)
    real_function = getattr(module, function.name)

    def without_global(*given: Any) -> Any:
        arguments = list(given)
        has_flags = len(arguments) > function.flags_index
        if has_flags and _is_in(_requesting_module(), packages):
            arguments[function.flags_index] &= ~os.RTLD_GLOBAL
        return real_function(*arguments)

    setattr(module, function.name, without_global)


def import_first(name: str) -> None:
    """Import a module, unless it is not installed, or its own package has caused this call."""
    package = name.partition(".")[0]
    for module, function in _callers():
        # The package is only half imported, so importing more of it could fail.
        if function == "<module>" and _is_in(module, [package]):
            return
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise


def installed_file(name: str) -> str:
    """Return the path of a file that is named as in its wheel, or the name if there is no file."""
    for folder in sys.path:
        path = os.path.join(folder, name)
        if os.path.exists(path):
            return path
    return name


def _requesting_module() -> str:
    """Name the module that is opening a library. ctypes, cffi and the guard only pass that on."""
    intermediaries = ["ctypes", "cffi", str(__package__)]
    for module, _function in _callers():
        if not _is_in(module, intermediaries):
            return module
    return ""


def _is_in(module: str, packages: Sequence[str]) -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _callers() -> Iterator[tuple[str, str]]:
    """Yield the module and the function of each frame in this thread, the innermost first."""
    frame: Any = sys._getframe()
    while frame is not None:
        yield str(frame.f_globals.get("__name__")), frame.f_code.co_name
        frame = frame.f_back
