"""Let poetry-core read Poetry's versions and dependencies, and give them in the standard syntax.

poetry-core is slow to import, so only a project that uses Poetry's syntax pays for it.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

if TYPE_CHECKING:
    from poetry.core.constraints.version import VersionConstraint
    from poetry.core.packages.dependency import Dependency

_STANDARD_KEYS = ("dependencies", "optional-dependencies", "dynamic")
_POETRY_KEYS = ("dependencies", "dev-dependencies", "group", "extras")
#: The keys of a dependency in ``poetry.lock`` that say which release it needs, and when.
_LOCKED_KEYS = ("version", "extras", "markers", "python", "platform")


@dataclass(frozen=True)
class PoetryDependency:
    """One dependency of a project, as Poetry understands it."""

    #: In the standard syntax.
    requirement: str
    #: The name of the index that the package must come from.
    source: str | None
    #: An optional dependency is installed only with one of the extras in ``in_extras``.
    is_optional: bool
    in_extras: frozenset[str]


def allows(constraint: str, version: str) -> bool:
    """Say whether a version meets a constraint, in the standard syntax or in Poetry's."""
    with contextlib.suppress(InvalidSpecifier):
        return SpecifierSet(constraint).contains(version, prereleases=True)

    from poetry.core.constraints.version import Version, parse_constraint

    with _as_value_error():
        return parse_constraint(constraint).allows(Version.parse(version))


def dependency_groups(file: Path, data: Mapping[str, Any]) -> dict[str, list[PoetryDependency]]:
    """Return the dependencies of each group in a ``pyproject.toml``. One group is "main"."""
    from poetry.core.factory import Factory
    from poetry.core.pyproject.toml import PyProjectTOML

    # The other keys are left out, because they may name files that a Docker build lacks.
    tables = {
        "project": _only(data.get("project", {}), _STANDARD_KEYS),
        "dependency-groups": data.get("dependency-groups", {}),
        "tool": {"poetry": _only(data.get("tool", {}).get("poetry", {}), _POETRY_KEYS)},
    }

    class DependencyTables(PyProjectTOML):
        @property
        def data(self) -> dict[str, Any]:
            return tables

    groups: dict[str, list[PoetryDependency]] = {}
    with _as_value_error():
        package = Factory.get_package("project", "0")
        Factory.configure_package(package, DependencyTables(file), file.absolute().parent)
        for name in package.dependency_group_names(include_optional=True):
            dependencies = package.dependency_group(name).dependencies_for_locking
            groups[name] = [
                _convert(dependency)
                for dependency in dependencies
                if not dependency.marker.is_empty()
            ]
    return groups


def locked_requirements(table: Mapping[str, Any]) -> list[str]:
    """Return the ``[package.dependencies]`` of a ``poetry.lock`` as requirements."""
    from poetry.core.factory import Factory

    lines = []
    for name, value in table.items():
        # A package may have several entries, each for other systems or versions of Python.
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            constraint = entry if isinstance(entry, str) else _only(entry, _LOCKED_KEYS)
            with _as_value_error():
                dependency = Factory.create_dependency(name, constraint)
            if not dependency.marker.is_empty():
                lines.append(_requirement(dependency))
    return lines


@contextlib.contextmanager
def _as_value_error() -> Iterator[None]:
    """Give one type to poetry-core's errors, which include those of the parser that it vendors."""
    try:
        yield
    except RecursionError:
        raise ValueError("some groups include each other") from None
    except Exception as error:
        raise ValueError(str(error).strip()) from None


def _only(table: Mapping[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}


def _convert(dependency: Dependency) -> PoetryDependency:
    # poetry-core calls a dependency with ``extra != "gpu"`` optional, but only its marker decides.
    tests_extras = dependency.marker != dependency.marker.without_extras()
    is_left_to_marker = tests_extras and not dependency.in_extras
    return PoetryDependency(
        requirement=_requirement(dependency),
        source=dependency.source_name,
        is_optional=dependency.is_optional() and not is_left_to_marker,
        in_extras=frozenset(dependency.in_extras),
    )


def _requirement(dependency: Dependency) -> str:
    """Return a dependency in the standard syntax. ``to_pep_508`` does not, for ``^1 || ^2``."""
    if dependency.is_direct_origin():
        line = dependency.base_pep_508_name
    else:
        clauses = _clauses(dependency.constraint)
        if dependency.allows_prereleases():
            # An installer takes pre-releases of a package if one of its bounds is a pre-release.
            clauses.append(">=0.dev0")
        line = dependency.complete_name + ",".join(clauses)

    if dependency.marker.is_any():
        return line
    return f"{line} ; {dependency.marker}"


def _clauses(constraint: VersionConstraint) -> list[str]:
    """Return the standard clauses for a constraint.

    The standard syntax can exclude a release or a series, but has no alternatives. Of ranges with
    any other gap between them, the highest is taken.
    """
    from poetry.core.constraints.version import Version, VersionRange, VersionUnion

    if constraint.is_empty():
        raise ValueError("a constraint allows no version at all")
    ranges = constraint.flatten()
    first = ranges[0]
    last = ranges[-1]
    exclusions = []
    for lower, upper in itertools.pairwise(ranges):
        around_gap = VersionUnion(
            VersionRange(max=lower.max, include_max=lower.include_max),
            VersionRange(min=upper.min, include_min=upper.include_min),
        )
        if around_gap.excludes_single_version or around_gap.excludes_single_wildcard_range:
            exclusions.append(str(around_gap))
        else:
            first = upper
            exclusions = []

    if first is last and isinstance(last, Version):
        return [f"=={last}"]
    span = VersionRange(first.min, last.max, first.include_min, last.include_max)
    if span.is_any():
        return exclusions
    return [str(span), *exclusions]
