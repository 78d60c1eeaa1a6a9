"""Apply the fixes in verified_fixes.py when their packages are imported.

`wheelguard fix` wrote this package. This file runs at every start of Python, so it is short, and
loads the other files only when a fix is needed.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: The modules that have a fix. `wheelguard fix` sets them in a line at the end of this file.
MODULES: "tuple[str, ...]" = ()

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_machinery: "Any" = sys.modules["_frozen_importlib"]


def install() -> None:
    """Watch for the modules that have a fix. Other modules get no further frame on their stack."""
    # The line in the .pth file reads this list too.
    installed = vars(_machinery).setdefault("_wheelguard_folders", [])
    if _FOLDER in installed:
        return
    installed.append(_FOLDER)
    # Each site folder can have a guard, so each guard loads its files under a name of its own.
    package = f"{__name__}.number_{len(installed)}"

    # A finder in `sys.meta_path` would be skipped when one in front answers, as pytest's does.
    for module in (_machinery, sys.modules.get("importlib.util")):
        if module and hasattr(module, "_find_spec"):
            _watch_search(module, package)
    # A program can also ask one finder, or make a loader by hand.
    files = sys.modules["_frozen_importlib_external"]
    _watch_loaders(files.FileLoader, package)
    _watch_loaders(files.ExtensionFileLoader, package)


def _watch_search(module: "Any", package: str) -> None:
    real_find_spec = module._find_spec

    def find_spec(name: str, *more: object, **named: object) -> object:
        spec = real_find_spec(name, *more, **named)
        if spec is not None and name in MODULES:
            _call(package, "guard_spec", spec)
        return spec

    module._find_spec = find_spec


def _watch_loaders(loader_class: "Any", package: str) -> None:
    real_init = loader_class.__init__

    def init(loader: "Any", *more: object, **named: object) -> None:
        real_init(loader, *more, **named)
        if loader.name in MODULES:
            _call(package, "guard_file_loader", loader)

    loader_class.__init__ = init


def _call(package: str, function: str, argument: object) -> None:
    """Call a function in the guard's other files, which `sys.path` may no longer lead to."""
    try:
        # A finder runs under this lock. If only some threads held it here, two could deadlock.
        with _machinery._ImportLockContext():
            if package not in sys.modules:
                sys.modules[package] = type(sys)(package)
                sys.modules[package].__path__ = [_FOLDER]
            loaders = _machinery._gcd_import(f"{package}.importlib_bootstrap")
        getattr(loaders, function)(argument)
    except Exception as error:  # the program's import must go on
        if sys.stderr:
            print(f"wheelguard-guard could not apply its fixes: {error!r}", file=sys.stderr)
