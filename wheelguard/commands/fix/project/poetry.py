"""The edits and the lock of a project that Poetry manages."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from poetry.core.constraints.version import Version, parse_constraint

from wheelguard import guard
from wheelguard.commands.fix.project import locks
from wheelguard.commands.fix.project.change import Change, is_exact, take_marker, with_version
from wheelguard.commands.fix.project.edit import Edit
from wheelguard.commands.fix.project.local_wheel import LocalWheel
from wheelguard.commands.fix.project.locked_project import LockedProject
from wheelguard.commands.fix.project.pyproject_tables import (
    DEPENDENCIES,
    declarations_at,
    new_dependencies,
    set_entries,
    standard_declarations,
    table_at,
)
from wheelguard.commands.fix.project.toml_edits import (
    AddRequirements,
    Entry,
    Keys,
    RemoveEntry,
    ReplaceRequirement,
)
from wheelguard.commands.fix.project.tool import Declaration
from wheelguard.errors import WheelguardError
from wheelguard.host.disk import scratch_folder
from wheelguard.host.tools import run_tool
from wheelguard.install import scratch
from wheelguard.install.origins import entries_for, poetry_tables
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.tool_locks import ToolLock, from_poetry
from wheelguard.text.shells import host_command

_POETRY = ("tool", "poetry")
_MAIN = (*_POETRY, "dependencies")

#: The new entries of each of Poetry's tables, by the table's keys and the package's name.
_NewEntries = dict[Keys, dict[str, list[Entry]]]


class PoetryProject(LockedProject):
    """A project with Poetry's own tables of dependencies, with the standard ones, or with both."""

    lock_name = "poetry.lock"

    @property
    def _tables(self) -> dict[Keys, dict[str, Any]]:
        tables = poetry_tables(self.pyproject.poetry)
        return {(*_POETRY, *keys): table for keys, table in tables.items()}

    def require_tool(self) -> None:
        if not shutil.which("poetry"):
            raise WheelguardError(
                "--apply needs Poetry to update poetry.lock, and there is no poetry on PATH. "
                "Install it, or use --wheel-dir without --apply to get the lines."
            )

    def declarations(self) -> list[Declaration]:
        return standard_declarations(self.pyproject)

    def is_installed_as(self, releases: Mapping[str, str]) -> bool:
        # For its first lock, Poetry takes the newest releases, whatever is installed.
        return self.lock_file.exists() and super().is_installed_as(releases)

    def objection_to(self, pins: Mapping[str, str]) -> str:
        for name, version in pins.items():
            for table in self._tables.values():
                for entry in _entries(name, table):
                    if self._entry_holds_here(entry) and not _can_move(entry, version):
                        wanted = entry.get("version", "from a file or a repository")
                        file = self.pyproject.file
                        return f"{file} requires {name} {wanted}, which is left as it is"
        return super().objection_to(pins)

    def _entry_holds_here(self, entry: Entry) -> bool:
        python = Version.parse(self.interpreter.version.rstrip("+"))
        if not parse_constraint(entry.get("python", "*")).allows(python):
            return False
        if "platform" in entry and not applies(
            f"sys_platform == '{entry['platform']}'", self.interpreter
        ):
            return False
        return applies(entry.get("markers", ""), self.interpreter, self.chosen.extras)

    def edits(self, change: Change) -> list[Edit]:
        entries: _NewEntries = {}
        edits: list[Edit] = []
        for name in change.pins:
            edits += self._pin_edits(name, change, entries)
        edits += self._wheel_edits(self.local_wheels(change), entries)
        edits += [set_entries(self.pyproject, keys, new) for keys, new in entries.items()]
        if change.removes_guard:
            edits += self._guard_removal()
        return edits

    def _pin_edits(self, name: str, change: Change, entries: _NewEntries) -> Iterator[Edit]:
        """Narrow a package's requirements. Poetry has no constraints, so a pin is a dependency."""
        version = change.pins[name]
        declared = self.declarations_of(name)
        for old in declared:
            if change.is_for_one_python and not is_exact(old.requirement):
                yield AddRequirements(old.file, old.keys, [change.pin_line(name)])
            else:
                new_line = with_version(old.line, version)
                yield ReplaceRequirement(old.file, old.keys, old.line, [new_line])

        is_in_tables = False
        for keys, table in self._tables.items():
            old_entries = _entries(name, table)
            new_entries = []
            for entry in old_entries:
                if "version" in entry and self._entry_holds_here(entry):
                    new_entries += _pinned_entries(entry, version, change)
                    is_in_tables = True
                else:
                    new_entries.append(entry)
            if new_entries != old_entries:
                entries.setdefault(keys, {})[name] = new_entries
        if declared or is_in_tables:
            return

        keys = self._home_of(name)
        if keys[: len(_POETRY)] != _POETRY:
            yield AddRequirements(self.pyproject.file, keys, [change.pin_line(name)])
            return
        pinned = {"version": version}
        if change.is_for_one_python:
            pinned["markers"] = f"python_version == '{change.python_version}'"
        entries.setdefault(keys, {})[name] = [*_entries(name, self._tables[keys]), pinned]

    def _home_of(self, name: str) -> Keys:
        """Choose the place for an indirect dependency, so that no further group installs it."""
        groups: set[str] = set()
        if self.lock_file.exists():
            for package in ToolLock(self.lock_file, "poetry").packages:
                if package.name == name:
                    groups.update(package.group_markers)
        if "main" not in groups:
            for keys, table in self._tables.items():
                if table and "group" in keys and canonicalize_name(keys[-2]) in groups:
                    return keys
            for group in table_at(self.pyproject, ("dependency-groups",)):
                if canonicalize_name(group) in groups:
                    return ("dependency-groups", group)
        return DEPENDENCIES if "dependencies" in self.pyproject.project else _MAIN

    def _wheel_edits(self, wheels: Sequence[LocalWheel], entries: _NewEntries) -> Iterator[Edit]:
        tables = self._tables
        in_project = {old.name for old in declarations_at(self.pyproject, DEPENDENCIES)}
        in_main = []
        for wheel in wheels:
            own = [old for old in self.declarations() if old.name == wheel.name]
            with_urls = [old for old in own if old.requirement.url and old.keys[0] == "project"]
            if wheel.marker and with_urls:
                # Poetry refuses a path for a requirement that has a URL, so that is split.
                for declared in with_urls:
                    yield from _split_requirement(declared, wheel)
                entries.setdefault(_MAIN, {})[wheel.name] = _wheel_entries(wheel, old=[])
                continue
            homes = [keys for keys, table in tables.items() if entries_for(wheel.name, table)]
            for keys in homes or [_MAIN]:
                old = _entries(wheel.name, tables[keys])
                if not old:
                    # A constraint in [project] still applies beside this entry.
                    old = [{"version": "*" if wheel.name in in_project else wheel.version}]
                entries.setdefault(keys, {})[wheel.name] = _wheel_entries(wheel, old)
            if not homes or (wheel.name == guard.NAME and (own or _MAIN in homes)):
                in_main.append(wheel)

        if "dependencies" in self.pyproject.project:
            yield from new_dependencies(in_main, self.pyproject, DEPENDENCIES, with_markers=False)

    def _guard_removal(self) -> Iterator[Edit]:
        for declared in self.declarations():
            if declared.name == guard.NAME:
                yield ReplaceRequirement(declared.file, declared.keys, declared.line)
        for keys, table in self._tables.items():
            if entries_for(guard.NAME, table):
                yield RemoveEntry(self.pyproject.file, keys, guard.NAME)

    def releases_here(self) -> dict[str, str]:
        versions = from_poetry(self.lock_file, self.chosen.parts, self.interpreter).versions
        return {name: version for name, version in versions.items() if version}

    def lock(self, change: Change, verified: Mapping[str, str]) -> None:
        old = locks.read_entries(self.lock_file)
        command = [shutil.which("poetry") or "poetry", "--no-interaction", "--no-ansi"]
        with scratch_folder() as folder:
            # Without an active environment, Poetry would make one for the project.
            scratch.create(folder / "env", self.interpreter.executable)
            variables = {**os.environ, "VIRTUAL_ENV": str(folder / "env")}
            variables["POETRY_VIRTUALENVS_CREATE"] = "false"
            variables.pop("CONDA_DEFAULT_ENV", None)
            about = run_tool([*command, "--version"], "Poetry does not start", variables)
            command.append("lock")
            if re.search(r"version 1\.", about):  # it would upgrade every package
                command.append("--no-update")
            run_tool(command, "poetry lock failed", variables, cwd=self.folder)
        here = self.releases_here()
        try:
            locks.confirm(self.lock_file, old, change, here=here, verified=verified)
        except WheelguardError as error:
            if old:
                raise
            raise WheelguardError(f"{error} Run poetry lock, and then fix again.") from None

    def commands_after_editing(self) -> list[str]:
        return ["poetry lock", "poetry install"]

    def sync_command(self, change: Change, python: str | None) -> list[str]:
        words = ["poetry"]
        if not Path.cwd().is_relative_to(self.folder.resolve()):
            words += ["--directory", str(self.folder)]
        # Only sync removes a package.
        words.append("sync" if change.removes_guard else "install")
        words += [f"--extras={name}" for name in self.chosen.extras]
        words += [f"--with={name}" for name in self.chosen.groups]
        return [host_command(words)]


def _entries(name: str, table: dict[str, Any]) -> list[Entry]:
    """Return a package's entries in a table, each in its long form."""
    written = entries_for(name, table)
    return [entry if isinstance(entry, dict) else {"version": entry} for entry in written]


def _can_move(entry: Entry, version: str) -> bool:
    """Say whether an entry allows a release, or names one exact release, which a pin moves."""
    if entry.keys() & {"git", "path", "url", "file"}:
        return False
    constraint = parse_constraint(entry.get("version", "*"))
    return isinstance(constraint, Version) or constraint.allows(Version.parse(version))


def _pinned_entries(entry: Entry, version: str, change: Change) -> list[Entry]:
    """Return an entry with an exact version, and the old range for the Pythons that keep it."""
    pinned = {**entry, "version": version}
    if not change.is_for_one_python or isinstance(parse_constraint(entry["version"]), Version):
        return [pinned]
    start = f"({entry['markers']}) and " if "markers" in entry else ""
    return [
        {**pinned, "markers": f"{start}python_version == '{change.python_version}'"},
        {**entry, "markers": f"{start}python_version != '{change.python_version}'"},
    ]


def _split_requirement(declared: Declaration, wheel: LocalWheel) -> Iterator[Edit]:
    """Keep a requirement's URL for only the machines that cannot install a wheel."""
    requirement = Requirement(declared.line)
    old_marker = take_marker(requirement)
    marker = wheel.rest_of(old_marker)
    if marker == old_marker:
        return
    lines = [f"{requirement} ; {marker}"] if marker else []
    requirement.url = None
    lines.append(f"{requirement}; {wheel.marker}")
    yield ReplaceRequirement(declared.file, declared.keys, declared.line, lines)


def _wheel_entries(wheel: LocalWheel, old: Sequence[Entry]) -> list[Entry]:
    """Return a package's constraints: the wheel, and the old ones for all other machines."""
    own: Entry = {"path": wheel.path}
    if not wheel.marker:
        return [own]
    own["markers"] = wheel.marker
    entries = [own]
    for entry in old:
        for key in ("extras", "optional"):
            if key in entry:
                own[key] = entry[key]
        marker = wheel.rest_of(entry.get("markers", ""))
        if marker:
            entries.append({**entry, "markers": marker})
    return entries
