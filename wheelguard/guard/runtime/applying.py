"""Run fixes around the import of a module.

This file imports no native code, since even `zlib` would change what the packages are bound to.
"""

from __future__ import annotations

import os
import sys

# The guard runs inside the user's program, and does not make that program import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

#: The file that has a distribution's version, by the suffix of its folder.
_METADATA_FILES = {".dist-info": "METADATA", ".egg-info": "PKG-INFO"}

#: The subjects of the warnings that this process has been given.
_warned: set[str] = set()


class VerifiedFix:
    """A fix for some modules, with the releases on which it was verified.

    `function` is a generator. Its code before `yield` runs before one of the modules is imported,
    and the rest runs after the import.
    """

    def __init__(
        self,
        function: Callable[[], Iterator[None]],
        modules: Sequence[str],
        verified_on: dict[str, str],
    ) -> None:
        self.function = function
        self.modules = modules
        self.verified_on = verified_on


def guard(spec: Any, fixes: Sequence[VerifiedFix]) -> None:
    """Put a module's fixes around the loader in its spec."""
    if not hasattr(spec.loader, "exec_module"):  # a namespace package has no code to guard
        return
    if isinstance(spec.loader, GuardedLoader):  # a finder has started the search a second time
        return
    own_fixes = [fix for fix in fixes if spec.name in fix.modules]
    spec.loader = GuardedLoader(spec, own_fixes)


class GuardedLoader:
    """Stands in for a module's loader until the module runs.

    The fixes apply in both steps of an import: an extension is opened by `create_module`, and
    Python source is run by `exec_module`.
    """

    def __init__(self, spec: Any, fixes: Sequence[VerifiedFix]) -> None:
        self._spec = spec
        self._loader = spec.loader
        self._fixes = fixes
        self._is_imported = False

    def __getattr__(self, name: str) -> Any:
        # `self._loader` would recurse for ever in a copy whose attributes are not yet set.
        loader = object.__getattribute__(self, "_loader")
        return getattr(loader, name)

    def create_module(self, spec: Any) -> Any:
        warn_of_other_releases(self._fixes)
        earlier = sys.modules.get(spec.name)
        with AppliedFixes(self._fixes):
            # A fix may import another module first, and that module may import the guarded one.
            self._is_imported = sys.modules.get(spec.name) is not earlier
            if self._is_imported:
                return sys.modules[spec.name]
            return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        # The module gets its real loader back, so that the guard leaves no trace in it.
        self._spec.loader = self._loader
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        if not self._is_imported:
            with AppliedFixes(self._fixes):
                self._loader.exec_module(module)


class AppliedFixes:
    """A context in which some fixes hold. A fix that raises gives a warning and stops no import."""

    def __init__(self, fixes: Sequence[VerifiedFix]) -> None:
        self._generators = [fix.function() for fix in fixes]

    def __enter__(self) -> None:
        _advance(self._generators)

    def __exit__(self, *error: object) -> None:
        _advance(reversed(self._generators))


def _advance(generators: Iterable[Iterator[None]]) -> None:
    """Run each fix up to its `yield`, or from there to its end."""
    for generator in generators:
        try:
            next(generator, None)
        except Exception as error:
            warn_once("failure", f"could not apply a fix ({type(error).__name__}: {error})")


def warn_of_other_releases(fixes: Sequence[VerifiedFix]) -> None:
    """Warn if an installed release is not the one on which a fix was verified."""
    verified: set[tuple[str, str]] = set()
    for fix in fixes:
        verified.update(fix.verified_on.items())
    installed = installed_versions({name for name, _version in verified})

    changes = []
    for name, version in sorted(verified):
        if name in installed and installed[name] != version:
            changes.append(f"{name} {version}, but {installed[name]} is installed")
    if changes:
        warn_once("releases", "was verified on " + ", and on ".join(changes))


def installed_versions(names: set[str]) -> dict[str, str]:
    """Read the versions of some distributions. importlib.metadata would load zlib."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        try:
            for name, path in _metadata_files(folder, names):
                version = _read_version(path)
                if version is not None:
                    versions.setdefault(name, version)
        except (OSError, TypeError, ValueError):  # it is no folder, or its metadata is damaged
            continue
    return versions


def _metadata_files(folder: str, names: set[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the metadata file of each of these distributions that a folder has."""
    for entry in os.listdir(folder or "."):
        stem, suffix = os.path.splitext(entry)
        if suffix not in _METADATA_FILES:
            continue
        name = stem.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        if name in names:
            yield name, os.path.join(folder, entry, _METADATA_FILES[suffix])


def _read_version(metadata_path: str) -> str | None:
    with open(metadata_path, "rb") as file:
        for line in file:
            if line.startswith(b"Version:"):
                return line.partition(b":")[2].decode().strip()
    return None


def warn_once(subject: str, problem: str) -> None:
    """Give a RuntimeWarning, unless there has been one on the same subject."""
    if subject in _warned:
        return
    _warned.add(subject)

    import warnings

    message = f"wheelguard-guard {problem}. Run `wheelguard fix` again."
    try:
        warnings.warn_explicit(
            message, RuntimeWarning, filename=os.path.dirname(__file__), lineno=0
        )
    except RuntimeWarning:  # warnings are errors here, but the import must go on
        print(f"RuntimeWarning: {message}", file=sys.stderr)
