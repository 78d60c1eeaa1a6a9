"""Compare what distributions declare with the releases that are there."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from wheelguard.environment.distribution import MARKERS, Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method

_NAME = re.compile(r"[\w.-]*")
_MACHINE_OR_PYTHON = re.compile("python|machine|implement")
#: What a build gets that did not know its version, as some of conda's and Debian's do.
_NO_VERSION = Version("0")


@dataclass(frozen=True, eq=False)
class Requirements:
    """The declared requirements of one site. Without an interpreter, fewer markers are known."""

    site: Site
    interpreter: Interpreter | None

    def unmet(self, dist: Dist) -> Iterator[Dist]:
        """Yield the dependencies of a wrong release, where either side has native code.

        One that is absent is no such case: it may be left out on purpose, or have another name.
        """
        for name in sorted(dist.may_require):
            dependency = self.site.distribution(name)
            if dependency is None or dependency is dist:
                continue
            has_native_code = bool(dist.native_files or dependency.native_files)
            if has_native_code and self.unmet_bound(dist, dependency):
                yield dependency

    def unmet_bound(self, dist: Dist, dependency: Dist) -> str | None:
        """Return what a distribution requires of a dependency, if that is not met."""
        version = _version_of(dependency)
        allowed = self._allowed(dist, dependency)
        if version is None or allowed.contains(version, prereleases=True):
            return None
        # A nightly or a vendor's build of a release, such as 2.4.0a0, is meant to stand for it.
        if version.is_prerelease and allowed.contains(version.base_version):
            return None
        return f"{dependency.name}{allowed}"

    def is_exactly_met(self, dist: Dist, dependency: Dist) -> bool:
        """Say whether a distribution requires one release of a dependency, and has got it."""
        is_exact = any(
            clause.operator in ("==", "===") and "*" not in clause.version
            for clause in self._allowed(dist, dependency)
        )
        if not is_exact or _version_of(dependency) is None:
            return False
        return self.unmet_bound(dist, dependency) is None

    @cached_method
    def _allowed(self, dist: Dist, dependency: Dist) -> SpecifierSet:
        allowed = SpecifierSet()
        for requirement in _requirements_on(dependency.name, dist):
            if requirement.specifier and self._applies(requirement.marker, dist):
                allowed &= requirement.specifier
        return allowed

    def _applies(self, marker: Marker | None, dist: Dist) -> bool:
        if self._holds(marker, dist, extra=""):
            return True
        if "extra" not in str(marker):
            return False
        return any(self._holds(marker, dist, extra=extra) for extra in self._asked_extras(dist))

    @cached_method
    def _asked_extras(self, dist: Dist) -> set[str]:
        """Return the extras that other distributions ask for. No installer records the user's."""
        extras: set[str] = set()
        for dependent in self.site.dependents(dist):
            self.site.distribution(dependent.name)  # the cache must know that this was read
            for requirement in _requirements_on(dist.name, dependent):
                if requirement.extras and self._holds(requirement.marker, dependent, extra=""):
                    extras.update(requirement.extras)
        return extras

    def _holds(self, marker: Marker | None, dist: Dist, *, extra: str) -> bool:
        """Evaluate a marker. One that cannot be decided does not hold."""
        if marker is None:
            return True
        variables = {"extra": extra, **MARKERS[dist.system]}
        if _MACHINE_OR_PYTHON.search(str(marker)):
            # A wheel file may be installed for any Python.
            if self.interpreter is None or dist.wheel:
                return False
            variables.update(_variables_of(self.interpreter))
        try:
            return marker.evaluate(variables)
        except (ValueError, KeyError):
            return False


def is_variant_build(dist: Dist) -> bool:
    """Say whether a version has a local label, as in ``2.1.0+cpu``."""
    version = _version_of(dist)
    return version is not None and version.local is not None


def _version_of(dist: Dist) -> Version | None:
    try:
        version = Version(dist.version)
    except InvalidVersion:
        return None
    return None if version == _NO_VERSION else version


def _requirements_on(name: str, dist: Dist) -> Iterator[Requirement]:
    for line in dist.requirements:
        start = _NAME.match(line)
        if start is None or canonicalize_name(start.group()) != name:
            continue  # to parse every line is slow
        try:
            yield Requirement(line)
        except (ValueError, RecursionError):
            continue


def _variables_of(interpreter: Interpreter) -> dict[str, str]:
    is_pypy = any("pypy" in suffix for suffix in interpreter.suffixes)
    implementation = "PyPy" if is_pypy else "CPython"
    return {
        "python_version": ".".join(interpreter.version.split(".")[:2]),
        "python_full_version": interpreter.version,
        "implementation_version": interpreter.version,
        "implementation_name": implementation.lower(),
        "platform_python_implementation": implementation,
        "platform_machine": interpreter.machine,
    }
