"""List the dependencies that a ``pyproject.toml`` declares, as requirements in pip's syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.install.projects.locations import location
from wheelguard.install.projects.markers import ProjectParts, decide_parts, join_markers, normalized
from wheelguard.install.projects.poetry_syntax import PoetryDependency
from wheelguard.install.projects.pyproject import Pyproject

#: An editable requirement, as PDM writes it.
_EDITABLE = re.compile(r"-e (?P<url>\S+?)[#&]egg=(?P<name>[^&\s]+)(?P<subdirectory>&\S+)?")
#: The keys of a source in ``[tool.uv.sources]`` that only uv's own resolver can follow.
_KEYS_ONLY_FOR_UV = frozenset({"workspace", "extra", "group"})


@dataclass
class RequirementList:
    """The lines of a requirements file, with the indexes that some requirements are tied to."""

    lines: list[str] = field(default_factory=list)
    #: For a requirement that must come from one index, that index's table with "name" and "url".
    indexes: dict[str, dict[str, str]] = field(default_factory=dict)
    #: For the pins of a lock file, the version of each package.
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class DeclaredDependency:
    """A requirement, with the table of the index that it must come from."""

    line: str
    index: dict[str, str] | None = None

    @property
    def requirement(self) -> Requirement:
        """The parsed line."""
        return Requirement(self.line)


def declared_requirements(pyproject: Pyproject, parts: ProjectParts) -> RequirementList:
    """List a project's dependencies, with those of the chosen extras and groups."""
    parts.require_known(pyproject.file, pyproject.extras, pyproject.groups)

    requirements = RequirementList()
    for declared in declared_dependencies(pyproject, parts):
        name = declared.requirement.name
        if any(source.keys() & _KEYS_ONLY_FOR_UV for source in uv_sources(pyproject, name)):
            raise only_uv_can_tell(name, pyproject)
        for dependency in with_uv_sources(declared, pyproject):
            requirements.lines.append(dependency.line)
            if dependency.index:
                requirements.indexes[dependency.line] = dependency.index
    for file in pyproject.requirement_files:
        requirements.lines.append(f"-r {(pyproject.folder / file).as_uri()}")
    return requirements


def declared_dependencies(pyproject: Pyproject, parts: ProjectParts) -> list[DeclaredDependency]:
    """List the dependencies that some parts of a project need, without ``[tool.uv.sources]``."""
    dependencies = _main_dependencies(pyproject)
    for group in sorted(normalized(parts.groups)):
        dependencies += _group_dependencies(pyproject, group)
    for extra in sorted(normalized(parts.extras)):
        dependencies += _extra_dependencies(pyproject, extra)

    decided = []
    for dependency in _resolve_self_references(pyproject, dependencies, frozenset()):
        requirement = dependency.requirement
        if requirement.marker:
            # To an installer, no extra is chosen in a requirements file.
            requirement.marker = Marker(decide_parts(str(requirement.marker), parts.extras))
        decided.append(DeclaredDependency(str(requirement), dependency.index))
    return decided


def only_uv_can_tell(name: str, pyproject: Pyproject) -> WheelguardError:
    """Return the error for a package whose source only uv's own resolver can follow."""
    return WheelguardError(
        f"only uv can tell where {name} in {pyproject.file} comes from. Run this first:\n  uv lock"
    )


def standard_line(line: str) -> str:
    """Return a requirement in the standard syntax, even if PDM has written it as editable."""
    editable = _EDITABLE.fullmatch(line)
    if editable is None:
        return line.removeprefix("-e ")
    fragment = (editable["subdirectory"] or "").replace("&", "#", 1)
    return f"{editable['name']} @ {editable['url']}{fragment}"


def _main_dependencies(pyproject: Pyproject) -> list[DeclaredDependency]:
    if not pyproject.poetry_dependencies:
        return _from_lines(pyproject, pyproject.project.get("dependencies", []))
    entries = pyproject.poetry_dependencies.get("main", [])
    return [_from_poetry(pyproject, entry) for entry in entries if not entry.is_optional]


def _extra_dependencies(pyproject: Pyproject, extra: str) -> list[DeclaredDependency]:
    if not pyproject.poetry_dependencies:
        return _from_lines(pyproject, pyproject.extra_requirements.get(extra, []))
    entries = pyproject.poetry_dependencies.get("main", [])
    return [_from_poetry(pyproject, entry) for entry in entries if extra in entry.in_extras]


def _group_dependencies(
    pyproject: Pyproject, group: str, outer_groups: tuple[str, ...] = ()
) -> list[DeclaredDependency]:
    """Return the dependencies of a group, and of the groups that it includes."""
    if group in outer_groups:
        raise ValueError(f"the group {group!r} includes itself")
    if group in pyproject.poetry_dependencies:
        return _poetry_group(pyproject, group)
    if outer_groups and group not in pyproject.group_entries:
        raise ValueError(f"the group {outer_groups[-1]!r} includes {group!r}, which does not exist")

    dependencies = []
    for entry in pyproject.group_entries.get(group, ()):
        if isinstance(entry, str):
            dependencies += _from_lines(pyproject, [entry])
        else:
            included = canonicalize_name(entry["include-group"])
            dependencies += _group_dependencies(pyproject, included, (*outer_groups, group))
    return dependencies


def _poetry_group(pyproject: Pyproject, group: str) -> list[DeclaredDependency]:
    """Return a group as Poetry reads it, and what the tables of other tools add to that group."""
    entries = pyproject.poetry_dependencies[group]
    dependencies = [_from_poetry(pyproject, entry) for entry in entries]
    known = {canonicalize_name(dependency.requirement.name) for dependency in dependencies}
    lines = [entry for entry in pyproject.group_entries.get(group, ()) if isinstance(entry, str)]
    for dependency in _from_lines(pyproject, lines):
        if canonicalize_name(dependency.requirement.name) not in known:
            dependencies.append(dependency)
    return dependencies


def _from_lines(pyproject: Pyproject, lines: list[str]) -> list[DeclaredDependency]:
    if not isinstance(lines, list):
        raise TypeError(f"{lines!r} is not a list of requirements")
    return [DeclaredDependency(pyproject.expand(standard_line(line))) for line in lines if line]


def _from_poetry(pyproject: Pyproject, entry: PoetryDependency) -> DeclaredDependency:
    """Return one of Poetry's dependencies, with the source that it names."""
    if entry.source is None or entry.source.lower() == "pypi":
        return DeclaredDependency(entry.requirement)
    for source in pyproject.poetry.get("source", []):
        if source["name"].lower() == entry.source.lower():
            index = {"name": source["name"], "url": source["url"]}
            return DeclaredDependency(entry.requirement, index)
    # Any other index might have a stranger's package of that name.
    raise ValueError(f"there is no [[tool.poetry.source]] named {entry.source!r}")


def _resolve_self_references(
    pyproject: Pyproject, dependencies: Iterable[DeclaredDependency], outer_extras: frozenset[str]
) -> Iterator[DeclaredDependency]:
    """Replace each requirement that names the project with the requirements of its extras."""
    for dependency in dependencies:
        requirement = dependency.requirement
        if canonicalize_name(requirement.name) != pyproject.name:
            yield dependency
            continue
        for extra in sorted(normalized(requirement.extras) - outer_extras):
            included = [
                DeclaredDependency(_with_marker(inner.line, requirement.marker), inner.index)
                for inner in _extra_dependencies(pyproject, extra)
            ]
            yield from _resolve_self_references(pyproject, included, outer_extras | {extra})


def with_uv_sources(declared: DeclaredDependency, pyproject: Pyproject) -> list[DeclaredDependency]:
    """Return a dependency, and again for each index or URL that ``[tool.uv.sources]`` gives it."""
    # The first is for the systems that no source applies to. Beside a URL, it repeats the name.
    dependencies = [declared]
    name = declared.requirement.name
    for source in uv_sources(pyproject, name):
        if source.keys() & _KEYS_ONLY_FOR_UV:
            continue
        line = _with_marker(declared.line, source.get("marker"))
        if "index" in source:
            tables = [*pyproject.workspace_root.uv.get("index", []), *pyproject.uv.get("index", [])]
            indexes = {index.get("name"): index for index in tables}
            dependencies.append(DeclaredDependency(line, indexes[source["index"]]))
            continue
        requirement = Requirement(line)
        requirement.specifier = SpecifierSet()
        requirement.url = location(source, pyproject.folder)
        if requirement.url is None:
            raise ValueError(f"the source of {name} names no index, repository, path or URL")
        dependencies.append(DeclaredDependency(str(requirement)))
    return dependencies


def uv_sources(pyproject: Pyproject, name: str) -> list[dict[str, Any]]:
    """Return a package's entries in ``[tool.uv.sources]``, or else those of the workspace."""
    for owner in (pyproject, pyproject.workspace_root):
        for key, value in owner.uv.get("sources", {}).items():
            if canonicalize_name(key) != canonicalize_name(name):
                continue
            # A package has a list of sources if they differ by platform.
            listed = value if isinstance(value, list) else [value]
            sources = []
            for source in listed:
                entry = dict(source)
                if "path" in entry:
                    entry["path"] = str(owner.folder / entry["path"])
                sources.append(entry)
            return sources
    return []


def _with_marker(line: str, marker: Marker | str | None) -> str:
    """Return a requirement that holds only where a further marker does."""
    requirement = Requirement(line)
    combined = join_markers([requirement.marker, marker])
    if not combined:
        return line
    requirement.marker = None
    return f"{requirement} ; {combined}"
