"""Hook a process's native loads, its imports, and the calls that change its state.

Each wrapper calls the real function directly, with no helper in between. A further frame would
change which line a warning points to, and would show in the stack of a crash.
"""

from __future__ import annotations

import _imp
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_misfits as misfits
    from wheelguard.execution.inside import wheelguard_os as system
    from wheelguard.execution.inside import wheelguard_overrides as overrides
else:
    import wheelguard_misfits as misfits
    import wheelguard_os as system
    import wheelguard_overrides as overrides

HERE = os.path.dirname(__file__)
CTYPES_OPENER = "LoadLibrary" if os.name == "nt" else "dlopen"
#: For the module of each foreign function interface: its function that opens a library, and the
#: name of that route in an event.
OPENERS = {"_ctypes": (CTYPES_OPENER, "ctypes"), "_cffi_backend": ("load_library", "cffi")}
#: The modules that only pass a request on.
MACHINERY = (
    "ctypes",
    "cffi",
    "importlib",
    "_frozen_importlib",
    "_frozen_importlib_external",
    "os",
    "collections",
    "wheelguard_guard",
)


def is_own_frame(frame: FrameType) -> bool:
    return os.path.dirname(frame.f_code.co_filename) == HERE


def is_machinery(frame: FrameType) -> bool:
    """Say whether a frame only passes a request on. Code from ``exec`` counts as that."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in MACHINERY:
        return True
    return frame.f_code.co_filename.startswith("<") or is_own_frame(frame)


def caller() -> tuple[str, int] | None:
    """Return the file and the number of the innermost line that is not machinery."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_machinery(frame):
            return os.path.abspath(frame.f_code.co_filename), frame.f_lineno
        frame = frame.f_back
    return None


def hide_own_frames(error: BaseException) -> None:
    """Take the hooks' own frames out of a traceback. Before 3.11, ``raise`` puts them back."""
    kept = []
    entry = error.__traceback__
    while entry is not None:
        if not is_own_frame(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next

    following = None
    for kept_entry in reversed(kept):
        kept_entry.tb_next = following
        following = kept_entry
    error.__traceback__ = following


def after_call(real: Callable[..., Any], then: Callable[..., None]) -> Callable[..., None]:
    """Wrap a function, so that ``then`` gets the same arguments after each call that succeeds."""

    def call(*arguments: Any, **options: Any) -> None:
        try:
            real(*arguments, **options)
        except BaseException as error:
            hide_own_frames(error)
            raise
        then(*arguments, **options)

    return call


class OsFunctionReplacement:
    """Takes the place of a function in ``os``.

    Like the built-in original, it can be pickled, and it does not become a method in a class.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.function = function
        self.__module__ = "os"
        self.__name__ = name

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            return self.function(*arguments, **options)
        except BaseException as error:
            hide_own_frames(error)
            raise

    def __reduce__(self) -> str:
        return self.__name__


def replace_os_function(name: str, function: Callable[..., Any]) -> None:
    setattr(os, name, OsFunctionReplacement(name, function))


def guard_descriptors(kept: set[int]) -> None:
    """Keep wheelguard's descriptors open, or the loader's trace would go into the next file."""
    real_close = os.close
    real_closerange = os.closerange

    def close(fd: int) -> None:
        if fd not in kept:
            real_close(fd)

    def closerange(low: int, high: int) -> None:
        for number in sorted(kept):
            if low <= number < high:
                real_closerange(low, number)
                low = number + 1
        real_closerange(low, high)

    replace_os_function("close", close)
    replace_os_function("closerange", closerange)


class LoadHooks:
    """Reports who opens each library. The loader's trace cannot name a line of Python."""

    def __init__(
        self,
        plan: dict[str, Any],
        *,
        on_opening: Callable[..., None],
        on_opened: Callable[[], None],
        on_initialised: Callable[[str | None], None],
        on_complaint: Callable[[str | None, str | BaseException], None],
    ) -> None:
        self.plan = plan
        self.on_complaint = on_complaint
        self.on_opening = on_opening
        self.on_opened = on_opened
        self.on_initialised = on_initialised
        self.hider = overrides.SymbolHider(plan)
        #: The line that last set the flags with which Python opens extension modules.
        self.flags_set_at: tuple[str, int] | None = None

    def install(self) -> None:
        _imp.create_dynamic = self.wrap_opener(_imp.create_dynamic, "import")
        _imp.exec_dynamic = self.wrap_initialiser(_imp.exec_dynamic)
        _imp.exec_builtin = self.wrap_initialiser(_imp.exec_builtin)

        # A .pth file may have imported these before the hooks were there.
        for name in OPENERS:
            if name in sys.modules:
                self.hook_foreign_interface(sys.modules[name])
        if "ctypes" in sys.modules:  # it has a reference of its own to the function
            vars(sys.modules["ctypes"])["_dlopen"] = getattr(sys.modules["_ctypes"], CTYPES_OPENER)

    def watch_flags(self, on_change: Callable[[], None]) -> None:
        """Report each change of the flags with which Python opens extension modules."""

        def note(flags: int) -> None:
            self.flags_set_at = caller()
            on_change()

        sys.setdlopenflags = after_call(sys.setdlopenflags, note)

    def hook_foreign_interface(self, module: ModuleType) -> None:
        """Wrap the function that opens libraries, if a module is that of ctypes or cffi."""
        if getattr(module, "__name__", None) in OPENERS:
            function, route = OPENERS[module.__name__]
            setattr(module, function, self.wrap_opener(getattr(module, function), route))

    def wrap_opener(self, real: Callable[..., Any], route: str) -> Callable[..., Any]:
        def open_library(*arguments: Any) -> Any:
            listener = None
            if route == "import":
                spec = arguments[0]
                spec.origin = overrides.mirrored(self.plan, spec.origin)
                self.begin_open(spec.origin, route, system.dlopen_flags(), self.flags_set_at)
                listener = self.listen_to(spec.origin)
            else:
                path = overrides.mirrored(self.plan, arguments[0])
                arguments = (path, *arguments[1:])
                flags = arguments[1] if len(arguments) > 1 else 0
                self.begin_open(path, route, flags, caller())
            try:
                return real(*arguments)
            except BaseException as error:
                hide_own_frames(error)
                if listener:
                    self.on_complaint(arguments[0].origin, error)
                raise
            finally:
                if listener:
                    listener.stop()
                self.hider.leave()
                self.on_opened()

        return open_library

    def listen_to(self, file: str | None) -> misfits.WarningListener:
        """Report the warnings that an extension module gives while it starts."""
        listener = misfits.WarningListener(lambda text: self.on_complaint(file, text))
        listener.start()
        return listener

    def begin_open(
        self, path: object, route: str, flags: object, line: tuple[str, int] | None
    ) -> None:
        """Report a call of ``dlopen``. Its arguments are the program's, and may be of any type."""
        global_flag = getattr(os, "RTLD_GLOBAL", 0)  # Windows has none
        is_global = isinstance(flags, int) and bool(flags & global_flag)
        self.on_opening(file=str(path), route=route, is_global=is_global, line=line)
        self.hider.enter(os.fsdecode(path) if isinstance(path, bytes) else str(path))

    def wrap_initialiser(self, real: Callable[[ModuleType], int]) -> Any:
        def initialise(module: ModuleType) -> int:
            # An extension may create any object as its module, and reading an attribute of that
            # object could run its code.
            file = getattr(module, "__dict__", {}).get("__file__")
            listener = self.listen_to(file)
            try:
                result = real(module)
            except BaseException as error:
                hide_own_frames(error)
                self.on_complaint(file, error)
                raise
            finally:
                listener.stop()
            self.hook_foreign_interface(module)
            self.on_initialised(file)
            return result

        return initialise


def watch_variables(on_change: Callable[[str, str | None, str | None], None]) -> None:
    """Report each environment variable that is set or removed: its name, and old and new value."""
    known_values: dict[str, str | None] = dict(os.environ)

    # The parameters have the names of the wrapped methods', since a caller may use keywords.
    def note(self: Any, key: str, value: str | None = None) -> None:
        name = os.fsdecode(key)  # os.environb has the same class
        before = known_values.get(name)
        known_values[name] = os.environ.get(name)
        on_change(name, before, known_values[name])

    environ_class: Any = type(os.environ)
    environ_class.__setitem__ = after_call(environ_class.__setitem__, note)
    environ_class.__delitem__ = after_call(environ_class.__delitem__, note)


def watch_lookups(on_lookup: Callable[[str, bool], None]) -> None:
    """Report each call of ``find_library``, and whether it found one. No trace shows that."""

    def patch(util: Any) -> None:
        real = getattr(util, "find_library", None)
        if real is None:
            return

        def find_library(name: Any) -> Any:
            try:
                found = real(name)
            except BaseException as error:
                hide_own_frames(error)
                raise
            if isinstance(name, str):
                on_lookup(str(name), bool(found))
            return found

        # With the name of the original, the function can be pickled.
        find_library.__module__ = util.__name__
        find_library.__qualname__ = "find_library"
        util.find_library = find_library

    patch_after_import("ctypes.util", patch)


class PackageTracker:
    """Knows which packages are being imported. It knows of none until it is installed."""

    def __init__(self) -> None:
        #: Each package with the file at which its import began, the outermost first. The
        #: first entry is a placeholder, so that no other thread can leave the list empty.
        self.stack: list[tuple[str, str | None]] = [("", None)]

    @property
    def is_inside_package(self) -> bool:
        return len(self.stack) > 1

    @property
    def current_package(self) -> str:
        package, _file = self.stack[-1]
        return package

    @property
    def current_file(self) -> str | None:
        _package, file = self.stack[-1]
        return file

    def install(self, before_switch: Callable[[], None]) -> None:
        """Report each time that an import is about to go from one package to another, or back."""
        machinery = vars(sys.modules["_frozen_importlib"])
        real = machinery["_load_unlocked"]

        def _load_unlocked(spec: Any) -> Any:
            package = spec.name.partition(".")[0]
            if package == self.current_package or not spec.has_location:
                return real(spec)
            before_switch()
            self.stack.append((package, spec.origin))
            try:
                return real(spec)
            finally:
                before_switch()
                self.stack.pop()

        machinery["_load_unlocked"] = _load_unlocked


def patch_after_import(name: str, patch: Callable[[ModuleType], None]) -> None:
    """Patch a module of the standard library once the program imports it, and not sooner."""
    if name in sys.modules:
        patch(sys.modules[name])
    else:
        sys.meta_path.insert(0, PatchingFinder(name, patch))


class PatchingFinder:
    """An entry of ``sys.meta_path`` that waits for one module, and then removes itself."""

    def __init__(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        self.name = name
        self.patch = patch

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name:
            return None
        spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec(name, path)
        if spec is None:
            return None

        # Python asks no further finder, so this one also serves the others for the same module.
        waiting = [
            finder
            for finder in sys.meta_path
            if isinstance(finder, PatchingFinder) and finder.name == name
        ]
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder not in waiting]
        for finder in waiting:
            spec.loader.exec_module = after_call(spec.loader.exec_module, finder.patch)
        return spec
