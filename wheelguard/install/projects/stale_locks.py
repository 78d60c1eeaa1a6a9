"""Find what a project declares, and what its lock file does not give.

Each part of the project is compared with the releases that the lock has for that part. The tools'
own checks are no substitute: they need the tool and its indexes, and may build packages.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelguard.environment.interpreter import Interpreter
from wheelguard.install.projects import content_hashes, locked_releases, poetry_syntax
from wheelguard.install.projects.declared import (
    DeclaredDependency,
    declared_dependencies,
    with_uv_sources,
)
from wheelguard.install.projects.file_kinds import FileKind
from wheelguard.install.projects.locked_releases import LockedRelease, UvLock
from wheelguard.install.projects.markers import ProjectParts, applies, normalized
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.requirement_files import read_requirements
from wheelguard.install.projects.resolver_settings import REPLACING_KEYS, names_in, requirements_in
from wheelguard.install.projects.tool_locks import ToolLock
from wheelguard.text import toml


def missing_from_lock(file: Path, kind: FileKind, interpreter: Interpreter) -> list[str]:
    """Return the requirements that apply to an interpreter, and that a lock file does not meet."""
    # Any tool may have written a pylock.toml.
    pyproject = Pyproject.in_folder(file.parent, only_tool=None if kind == "pylock" else kind)
    if pyproject is None:
        return []
    compare = {
        "uv": _missing_from_uv,
        "poetry": _missing_from_poetry,
        "pdm": _missing_from_pdm,
        "pylock": _missing_from_pylock,
    }[kind]
    with reading(file):
        return list(dict.fromkeys(compare(file, pyproject, interpreter)))


def _missing_from_poetry(
    file: Path, pyproject: Pyproject, interpreter: Interpreter
) -> Iterator[str]:
    lock = ToolLock(file, "poetry")
    if lock.data["metadata"].get("content-hash") == content_hashes.of_poetry(pyproject):
        return
    for parts in _each_part(pyproject.extras, pyproject.groups):
        declared = _declared(pyproject, parts)
        releases = locked_releases.of_poetry(lock, parts, interpreter)
        yield from _unmet(declared, releases, interpreter)


def _missing_from_pdm(file: Path, pyproject: Pyproject, interpreter: Interpreter) -> Iterator[str]:
    lock = ToolLock(file, "pdm")
    metadata = lock.data["metadata"]
    extras = pyproject.extras
    groups = pyproject.groups
    locked_groups = normalized(metadata.get("groups") or ())
    left_out = _replaced_by_pdm(pyproject)
    if locked_groups:
        # PDM locks an extra only on request, and the user may have left out groups too.
        extras &= locked_groups
        if not content_hashes.pdm_has_changed(pyproject, metadata.get("content_hash")):
            groups &= locked_groups
            if "default" not in locked_groups:
                main = _declared(pyproject, ProjectParts())
                left_out |= normalized(dependency.requirement.name for dependency in main)

    for parts in _each_part(extras, groups):
        declared = _declared(pyproject, parts, without=left_out)
        releases = locked_releases.of_pdm(lock, parts, interpreter)
        yield from _unmet(declared, releases, interpreter)

    for name, version in pyproject.pdm.get("resolution", {}).get("overrides", {}).items():
        if ":" in version:
            # The override is a URL.
            continue
        specifier = f"=={version}" if version[:1].isdigit() else version
        releases = [LockedRelease(package.name, package.version) for package in lock.packages]
        yield from _broken_bounds([Requirement(f"{name}{specifier}")], releases, interpreter)


def _missing_from_pylock(
    file: Path, pyproject: Pyproject, interpreter: Interpreter
) -> Iterator[str]:
    if file.name.lower() != "pylock.toml":
        # A lock with a name, such as pylock.docs.toml, may be for any part of the project.
        return
    lock = toml.load(file)
    extras = pyproject.extras & normalized(lock.get("extras", ()))
    groups = pyproject.groups & normalized(lock.get("dependency-groups", ()))
    replaced = _replaced_by_uv(pyproject) | _replaced_by_pdm(pyproject)
    for parts in _each_part(extras, groups):
        declared = _declared(pyproject, parts, without=replaced)
        releases = locked_releases.of_pylock(lock, parts, interpreter)
        yield from _unmet(declared, releases, interpreter)


def _missing_from_uv(file: Path, root: Pyproject, interpreter: Interpreter) -> Iterator[str]:
    lock = UvLock(file)
    replaced = _replaced_by_uv(root)
    # A local folder that is no member feeds the lock too, but only with its main dependencies.
    members = {root.folder.resolve(), *root.workspace_members()}
    for folder in sorted(members | lock.local_folders()):
        project = Pyproject.in_folder(folder, only_tool="uv")
        if project is None:
            continue
        all_parts = [ProjectParts()]
        if folder in members:
            all_parts = _each_part(project.extras, _uv_groups(project, interpreter))
        for parts in all_parts:
            declared = _declared(project, parts, without=replaced)
            if folder in members:
                declared = _with_sources(declared, project)
            releases = lock.dependencies_of(project.name, parts, interpreter)
            yield from _unmet(declared, releases, interpreter)

    with reading(root.file):
        bounds = requirements_in(root.uv.get("override-dependencies", ()))
        bounds += requirements_in(root.uv.get("constraint-dependencies", ()))
    yield from _broken_bounds(bounds, lock.all_releases(), interpreter)
    # An exclusion or an override that is gone may still keep a package out of the lock.
    yield from sorted(lock.replaced_names() - replaced)


def _uv_groups(project: Pyproject, interpreter: Interpreter) -> set[str]:
    """Return a project's groups, except those that are only for other versions of Python."""
    groups = project.groups
    for name, table in project.uv.get("dependency-groups", {}).items():
        python = interpreter.version.rstrip("+")
        if not poetry_syntax.allows(table.get("requires-python", ""), python):
            groups.discard(canonicalize_name(name))
    return groups


def _with_sources(
    dependencies: Iterable[DeclaredDependency], project: Pyproject
) -> list[DeclaredDependency]:
    with_sources = []
    with reading(project.file):
        for dependency in dependencies:
            with_sources += with_uv_sources(dependency, project)
    return with_sources


def _replaced_by_uv(pyproject: Pyproject) -> set[str]:
    """Return the packages whose declared requirements uv overrides or excludes."""
    names: set[str] = set()
    with reading(pyproject.file):
        for key in REPLACING_KEYS:
            names |= names_in(pyproject.uv.get(key, ()))
    return names


def _replaced_by_pdm(pyproject: Pyproject) -> set[str]:
    resolution: dict[str, Any] = pyproject.pdm.get("resolution", {})
    return normalized([*resolution.get("overrides", {}), *resolution.get("excludes", ())])


def _each_part(extras: Iterable[str], groups: Iterable[str]) -> list[ProjectParts]:
    """Return the main part, and each extra and group by itself, since some exclude each other."""
    parts = [ProjectParts()]
    parts += [ProjectParts(extras=(extra,)) for extra in sorted(extras)]
    parts += [ProjectParts(groups=(group,)) for group in sorted(groups)]
    return parts


def _declared(
    pyproject: Pyproject, parts: ProjectParts, without: Collection[str] = ()
) -> list[DeclaredDependency]:
    with reading(pyproject.file):
        dependencies = declared_dependencies(pyproject, parts) + _in_requirement_files(pyproject)
    return [
        dependency
        for dependency in dependencies
        if canonicalize_name(dependency.requirement.name) not in without
    ]


def _in_requirement_files(pyproject: Pyproject) -> list[DeclaredDependency]:
    """Return the dependencies that setuptools reads from files, which have one on each line."""
    dependencies = []
    for name in pyproject.requirement_files:
        file = pyproject.folder / name
        # A Docker build may have copied only the lock file and the pyproject.toml.
        if not os.access(file, os.R_OK):
            continue
        for line in read_requirements(file).splitlines():
            with contextlib.suppress(InvalidRequirement):
                requirement = Requirement(line.partition(" #")[0].strip())
                dependencies.append(DeclaredDependency(str(requirement)))
    return dependencies


def _unmet(
    dependencies: Iterable[DeclaredDependency],
    releases: Sequence[LockedRelease],
    interpreter: Interpreter,
) -> Iterator[str]:
    """Yield the dependencies that apply to an interpreter, and that no release meets."""
    for dependency in dependencies:
        requirement = dependency.requirement
        if not applies(str(requirement.marker or ""), interpreter):
            continue
        name = canonicalize_name(requirement.name)
        if not any(release.name == name and _meets(release, dependency) for release in releases):
            yield _describe(requirement)


def _broken_bounds(
    bounds: Iterable[Requirement], releases: Sequence[LockedRelease], interpreter: Interpreter
) -> Iterator[str]:
    """Yield the unmet constraints or overrides. One for a package that is not needed is met."""
    names = {release.name for release in releases}
    for bound in bounds:
        if canonicalize_name(bound.name) in names:
            yield from _unmet([DeclaredDependency(str(bound))], releases, interpreter)


def _meets(release: LockedRelease, dependency: DeclaredDependency) -> bool:
    """Say whether a release has the version, the extras and the source that are declared."""
    requirement = dependency.requirement
    # A source tree may be locked without a version.
    if release.version and not requirement.specifier.contains(release.version, prereleases=True):
        return False
    if not release.has_extras(normalized(requirement.extras)):
        return False
    if requirement.url and requirement.url.endswith(".whl") and release.location:
        return _file_name(requirement.url) == _file_name(release.location)
    if release.index is None:
        return True
    if requirement.url:
        return False
    # An index in a local folder has many spellings, so only the others are compared.
    if dependency.index and dependency.index["url"].startswith("http"):
        return _address(dependency.index["url"]) == _address(release.index)
    return True


def _file_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def _address(url: str) -> tuple[str | None, str]:
    """Return the host and the path of an index. A lock file leaves out the password."""
    parts = urlsplit(url)
    return parts.hostname, parts.path.rstrip("/")


def _describe(requirement: Requirement) -> str:
    """Return a requirement without its marker, and without a URL, which may hold a password."""
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}{requirement.specifier}"
