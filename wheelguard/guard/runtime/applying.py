"""Run fixes around the import of a module.

This file imports no native code, since even `zlib` would change what the packages are bound to.
The guard's files import only what Python has loaded at its start, and so not even `__future__`:
the program may have changed `sys.path`.
"""

import _warnings
import os
import sys

# The guard runs inside the user's program, and does not make that program import `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence

#: The file that has a distribution's version, by the suffix of its folder.
_METADATA_FILES = {".dist-info": "METADATA", ".egg-info": "PKG-INFO"}

#: The subjects of the warnings that this process has been given.
_warned: "set[str]" = set()


class VerifiedFix:
    """A fix for some modules, with the releases on which it was verified.

    `function` is a generator. Its code before `yield` runs before one of the modules is imported,
    and the rest runs after the import.
    """

    def __init__(
        self,
        function: "Callable[[], Iterator[None]]",
        modules: "Sequence[str]",
        verified_on: "dict[str, str]",
        platform: str,
    ) -> None:
        self.function = function
        self.modules = modules
        self.verified_on = verified_on
        self.platform = platform

    def applies_to(self, module: str) -> bool:
        """One guard is installed on all of a project's systems, but a fix was verified on one."""
        return module in self.modules and self.platform in ("", sys.platform)


class AppliedFixes:
    """A context in which some fixes hold. A fix that raises gives a warning and stops no import."""

    def __init__(self, fixes: "Sequence[VerifiedFix]") -> None:
        self._generators = [fix.function() for fix in fixes]

    def __enter__(self) -> None:
        _advance(self._generators)

    def __exit__(self, *error: object) -> None:
        _advance(reversed(self._generators))


def _advance(generators: "Iterable[Iterator[None]]") -> None:
    """Run each fix up to its `yield`, or from there to its end."""
    for generator in generators:
        try:
            next(generator, None)
        except (Exception, SystemExit) as error:  # a module that is imported first may exit
            warn_once("failure", f"could not apply a fix ({type(error).__name__}: {error})")


def warn_of_other_releases(fixes: "Sequence[VerifiedFix]") -> None:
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


def installed_versions(names: "set[str]") -> "dict[str, str]":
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


def _metadata_files(folder: str, names: "set[str]") -> "Iterator[tuple[str, str]]":
    """Yield the name and the metadata file of each of these distributions that a folder has."""
    for entry in os.listdir(folder or "."):
        stem, suffix = os.path.splitext(entry)
        if suffix not in _METADATA_FILES:
            continue
        name = stem.partition("-")[0].lower().replace("_", "-").replace(".", "-")
        if name in names:
            yield name, os.path.join(folder, entry, _METADATA_FILES[suffix])


def _read_version(metadata_path: str) -> "str | None":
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

    message = f"wheelguard-guard {problem}. Run `wheelguard fix` again."
    try:
        _warnings.warn_explicit(message, RuntimeWarning, os.path.dirname(__file__), 0)
    except Exception:  # warnings are errors here, but the import must go on
        if sys.stderr:
            print(f"RuntimeWarning: {message}", file=sys.stderr)
