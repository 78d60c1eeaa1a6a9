"""The parts of a ``pyproject.toml`` that uv and Poetry have in common."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from wheelguard import guard
from wheelguard.commands.fix.project.edit import Edit
from wheelguard.commands.fix.project.local_wheel import LocalWheel
from wheelguard.commands.fix.project.toml_edits import AddRequirements, Entry, Keys, SetEntries
from wheelguard.commands.fix.project.tool import Declaration
from wheelguard.install.projects.pyproject import Pyproject

DEPENDENCIES = ("project", "dependencies")


def table_at(pyproject: Pyproject, keys: Keys) -> dict[str, Any]:
    """Return a nested table, or an empty one if the file has no such table."""
    table = pyproject.data
    for key in keys:
        if not isinstance(table.get(key), dict):
            return {}
        table = table[key]
    return table


def standard_declarations(pyproject: Pyproject) -> list[Declaration]:
    """Return the requirements of the project, of its extras and of its dependency groups."""
    found = declarations_at(pyproject, DEPENDENCIES)
    for keys in (("project", "optional-dependencies"), ("dependency-groups",)):
        for name in table_at(pyproject, keys):
            found += declarations_at(pyproject, (*keys, name))
    return found


def declarations_at(pyproject: Pyproject, keys: Keys) -> list[Declaration]:
    """Return the requirements in one array."""
    found = []
    for line in table_at(pyproject, keys[:-1]).get(keys[-1], []):
        if not isinstance(line, str):
            continue  # it includes another group
        try:
            found.append(Declaration(pyproject.file, line, Requirement(line), keys))
        except InvalidRequirement:
            continue  # the project's tool reports it
    return found


def new_dependencies(
    wheels: Sequence[LocalWheel], pyproject: Pyproject, keys: Keys, *, with_markers: bool
) -> Iterator[Edit]:
    """Declare the wheels that are not declared yet. A source counts only for such a dependency."""
    known = {declared.name for declared in declarations_at(pyproject, keys)}
    old_guards = [old for old in standard_declarations(pyproject) if old.name == guard.NAME]
    requirements: list[str] = []
    for wheel in wheels:
        if wheel.name == guard.NAME:
            # With its version, the guard cannot come from an index, where anyone may take its name.
            line = f"{wheel.name}=={wheel.version}"
            # The user may have moved the guard into a group, or given it a marker.
            for old in old_guards:
                _, separator, marker = old.line.partition(";")
                yield AddRequirements(old.file, old.keys, [line + separator + marker], old.line)
            if not old_guards:
                requirements.insert(0, line)
        elif wheel.name not in known:
            # Other machines may not need the package, or may get it from another place.
            requirements.append(f"{wheel.name}; {wheel.marker}" if with_markers else wheel.name)
    if requirements:
        yield AddRequirements(pyproject.file, keys, requirements)


def set_entries(pyproject: Pyproject, keys: Keys, entries: Mapping[str, Sequence[Entry]]) -> Edit:
    """Return the edit that puts some entries into a table."""
    has_table = keys[-1] in table_at(pyproject, keys[:-1])
    old_names = list(table_at(pyproject, keys)) if has_table else None
    return SetEntries(pyproject.file, keys, entries, old_names)
