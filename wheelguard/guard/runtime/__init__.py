"""Apply the fixes in verified_fixes.py when their packages are imported.

`wheelguard fix` wrote this package. This file may run at every start of Python, so it loads the
other files only when a fix is needed.
"""

import sys

#: The modules that have a fix. `wheelguard fix` sets them in a line at the end of this file.
MODULES: "tuple[str, ...]" = ()


def install() -> None:
    """Wrap importlib's search for modules.

    A finder in `sys.meta_path` would be skipped when one in front of it answers, as pytest's does.
    """
    machinery = vars(sys.modules["_frozen_importlib"])
    real_find_spec = machinery["_find_spec"]
    if real_find_spec.__module__ == __name__:  # installed already
        return

    def find_spec(name: str, path: object, target: object = None) -> object:
        spec = real_find_spec(name, path, target)
        if spec and name in MODULES:
            return guarded(spec)
        return spec

    machinery["_find_spec"] = find_spec


def guarded(spec: object) -> object:
    """Give a module's spec a loader that applies the module's fixes, and return the spec."""
    from .applying import guard
    from .verified_fixes import FIXES

    guard(spec, FIXES)
    return spec
