"""The functions that the fixes in verified_fixes.py call."""

import os
import sys

# The guard runs inside the user's program, and does not make that program import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence
    from types import FrameType
    from typing import Any


#: The folder into which the guard is installed.
_SITE_FOLDER = os.path.dirname(os.path.dirname(__file__))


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
_wrapped: "set[tuple[str, tuple[str, ...]]]" = set()


def load_locally(route: str, *packages: str) -> None:
    """From now on, drop RTLD_GLOBAL where these packages ask for it. Other callers keep it."""
    if (route, packages) in _wrapped or not hasattr(os, "RTLD_GLOBAL"):
        return
    function = _FLAGS_FUNCTIONS[route]
    module = __import__(function.module)
    real_function = getattr(module, function.name)
    # A package that changes the flags for imports ends by putting the program's own flags back.
    programs_flags = sys.getdlopenflags() if route == "import" else None

    def without_global(*given: "Any") -> "Any":
        nonlocal programs_flags
        if len(given) <= function.flags_index:
            return real_function(*given)
        arguments = list(given)
        flags = arguments[function.flags_index]
        if _is_in(_requesting_module(), packages):
            if flags != programs_flags:
                arguments[function.flags_index] = flags & ~os.RTLD_GLOBAL
        elif route == "import":
            programs_flags = flags
        return real_function(*arguments)

    setattr(module, function.name, without_global)
    _wrapped.add((route, packages))


def import_first(name: str) -> None:
    """Import a module, unless it is not installed, or its own package has caused this call."""
    package = name.partition(".")[0]
    for frame in _callers():
        module = str(frame.f_globals.get("__name__"))
        # The package is only half imported, so importing more of it could fail.
        if frame.f_code.co_name == "<module>" and _is_in(module, [package]):
            return
    try:
        __import__(name)
    except ModuleNotFoundError as error:
        if error.name != package:
            raise


def installed_file(name: str) -> str:
    """Return the path of a file that is named as in its wheel."""
    for folder in [*sys.path, _SITE_FOLDER]:
        if isinstance(folder, str) and os.path.exists(os.path.join(folder, name)):
            return os.path.abspath(os.path.join(folder, name))
    raise FileNotFoundError(f"{name} is not installed")


def _requesting_module() -> str:
    """Name the module that is opening a library. ctypes, cffi and the guard only pass that on."""
    intermediaries = ["ctypes", "cffi", __name__.partition(".")[0]]
    for frame in _callers():
        # runpy gives a module another `__name__`, such as `__main__`.
        spec = frame.f_globals.get("__spec__")
        module = str(getattr(spec, "name", frame.f_globals.get("__name__")))
        if not _is_in(module, intermediaries):
            return module
    return ""


def _is_in(module: str, packages: "Sequence[str]") -> bool:
    return any(module == package or module.startswith(f"{package}.") for package in packages)


def _callers() -> "Iterator[FrameType]":
    """Yield the frames of this thread, the innermost first."""
    frame: Any = sys._getframe()
    while frame is not None:
        yield frame
        frame = frame.f_back
