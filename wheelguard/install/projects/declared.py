"""List the dependencies that a ``pyproject.toml`` declares, as requirements in pip's syntax."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.install.projects import poetry_syntax
from wheelguard.install.projects.markers import ProjectParts, join_markers, normalized
from wheelguard.install.projects.pyproject import Pyproject, merge_by_name

#: An editable requirement, as PDM writes it.
_EDITABLE = re.compile(r"-e (?P<url>\S+?)[#&]egg=(?P<name>\S+)")
#: The keys of a source in ``[tool.uv.sources]`` that only uv's own resolver can follow.
_KEYS_ONLY_FOR_UV = frozenset({"workspace", "extra", "group"})


@dataclass
class RequirementList:
    """The lines of a requirements file, with the indexes that some requirements are tied to."""

    lines: list[str] = field(default_factory=list)
    #: For a requirement that must come from one index, that index's table with "name" and "url".
    indexes: dict[str, dict[str, str]] = field(default_factory=dict)


def declared_requirements(pyproject: Pyproject, parts: ProjectParts) -> RequirementList:
    """List a project's dependencies, with those of the chosen extras and groups."""
    parts.require_known(pyproject.file, pyproject.extras, pyproject.groups)

    lines = list(pyproject.project.get("dependencies", []))
    lines += _group_lines(pyproject, parts.groups)
    if parts.extras:
        # An extra may name the project to include other extras, so the chosen ones start that way.
        lines.append(f"{pyproject.name}[{','.join(parts.extras)}]")

    requirements = RequirementList()
    for requirement in _resolve_self_references(pyproject, lines):
        _add_with_uv_sources(requirements, requirement, pyproject)
    _add_poetry_dependencies(requirements, pyproject, parts)
    for file in pyproject.requirement_files:
        requirements.lines.append(f"-r {(pyproject.folder / file).as_uri()}")
    return requirements


def _group_lines(pyproject: Pyproject, groups: Iterable[str]) -> list[str]:
    """Return the requirements of some groups, and of the groups that those include."""
    lines = []
    seen = normalized(groups)
    pending = deque(sorted(seen))
    while pending:
        for entry in pyproject.group_entries.get(pending.popleft(), ()):
            if isinstance(entry, str):
                lines.append(entry)
                continue
            included = canonicalize_name(entry["include-group"])
            if included not in seen:
                seen.add(included)
                pending.append(included)
    return lines


def _resolve_self_references(pyproject: Pyproject, lines: Iterable[str]) -> Iterator[Requirement]:
    """Parse requirements. A requirement that names the project stands for those of its extras."""
    seen_extras: set[str] = set()
    pending = deque(lines)
    while pending:
        line = pending.popleft()
        if not line:
            continue
        editable = _EDITABLE.fullmatch(line)
        if editable:
            line = f"{editable['name']} @ {editable['url']}"

        requirement = Requirement(pyproject.expand(line))
        if canonicalize_name(requirement.name) != pyproject.name:
            yield requirement
            continue
        for extra in sorted(normalized(requirement.extras) - seen_extras):
            seen_extras.add(extra)
            for extra_line in pyproject.extra_requirements.get(extra, ()):
                pending.append(_with_marker(extra_line, requirement.marker))


def _add_with_uv_sources(
    requirements: RequirementList, requirement: Requirement, pyproject: Pyproject
) -> None:
    """Add a requirement, with the index or the URL that ``[tool.uv.sources]`` gives for it."""
    # This line is for the systems that no source applies to. Beside a URL, it repeats the name.
    requirements.lines.append(str(requirement))

    name = canonicalize_name(requirement.name)
    for source in _uv_sources(pyproject, name):
        if source.keys() & _KEYS_ONLY_FOR_UV:
            raise WheelguardError(
                f"only uv can tell where {name} in {pyproject.file} comes from. Run this first:\n"
                "  uv lock"
            )
        line = _with_marker(str(requirement), source.get("marker"))
        if "index" in source:
            indexes = {index.get("name"): index for index in pyproject.uv.get("index", [])}
            requirements.indexes[line] = indexes[source["index"]]
        else:
            # uv describes a repository, a path or a URL with the same keys as Poetry.
            entry = {**source, "extras": requirement.extras, "markers": Requirement(line).marker}
            requirements.lines.append(poetry_syntax.requirement(name, entry, pyproject.folder))


def _uv_sources(pyproject: Pyproject, name: str) -> list[dict[str, Any]]:
    """Return a package's entries in ``[tool.uv.sources]``."""
    table = pyproject.uv.get("sources", {})
    sources_by_name = {canonicalize_name(key): value for key, value in table.items()}
    sources = sources_by_name.get(canonicalize_name(name), [])
    return sources if isinstance(sources, list) else [sources]


def _add_poetry_dependencies(
    requirements: RequirementList, pyproject: Pyproject, parts: ProjectParts
) -> None:
    """Add the dependencies in Poetry's main table and in the chosen groups of Poetry."""
    in_chosen_extras = _names_in_poetry_extras(pyproject, parts.extras)

    def is_chosen(name: str, entry: dict[str, Any]) -> bool:
        return not entry.get("optional") or canonicalize_name(name) in in_chosen_extras

    standard_names: set[str] = set()
    if pyproject.direct_dependencies:
        standard_names = normalized(Requirement(line).name for line in requirements.lines)

    for name, entry in poetry_syntax.dependencies(pyproject.poetry.get("dependencies", {})):
        if standard_names:
            # Beside the standard table, Poetry's table only adds details to the names there.
            is_wanted = canonicalize_name(name) in standard_names
        else:
            is_wanted = is_chosen(name, entry)
        if is_wanted:
            _add_poetry_entry(requirements, name, entry, pyproject)

    for group_name in sorted(normalized(parts.groups)):
        group = pyproject.poetry_groups.get(group_name, {})
        for name, entry in poetry_syntax.dependencies(group.get("dependencies", {})):
            if is_chosen(name, entry):
                _add_poetry_entry(requirements, name, entry, pyproject)


def _names_in_poetry_extras(pyproject: Pyproject, extras: Iterable[str]) -> set[str]:
    """Return the packages that ``[tool.poetry.extras]`` lists for some extras."""
    names_by_extra = merge_by_name(pyproject.poetry.get("extras", {}))
    names: set[str] = set()
    for extra in normalized(extras):
        names |= normalized(names_by_extra.get(extra, ()))
    return names


def _add_poetry_entry(
    requirements: RequirementList, name: str, entry: dict[str, Any], pyproject: Pyproject
) -> None:
    """Add one dependency in Poetry's syntax, with the source that it names."""
    line = poetry_syntax.requirement(name, entry, pyproject.folder)
    requirements.lines.append(line)

    urls = {source["name"]: source.get("url") for source in pyproject.poetry.get("source", [])}
    url = urls.get(entry.get("source"))
    if url:
        requirements.indexes[line] = {"name": entry["source"], "url": url}


def _with_marker(line: str, marker: Marker | str | None) -> str:
    """Return a requirement that holds only where a further marker does."""
    requirement = Requirement(line)
    combined = join_markers([requirement.marker, marker])
    if not combined:
        return line
    requirement.marker = None
    return f"{requirement} ; {combined}"
