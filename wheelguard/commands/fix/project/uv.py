"""The edits and the lock of a project that uv manages."""

from __future__ import annotations

import dataclasses
import functools
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from uv import find_uv_bin

from wheelguard import guard
from wheelguard.commands.fix.project import locks
from wheelguard.commands.fix.project.change import Change, is_exact, with_version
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
    RemoveEntry,
    ReplaceRequirement,
)
from wheelguard.commands.fix.project.tool import Declaration
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheels import requirement_name
from wheelguard.errors import WheelguardError
from wheelguard.host.disk import scratch_folder
from wheelguard.host.tools import run_tool
from wheelguard.install.origins import entries_for
from wheelguard.install.projects.pylock import from_uv_lock
from wheelguard.install.projects.pyproject import Pyproject
from wheelguard.text.shells import host_command

_SOURCES = ("tool", "uv", "sources")
_CONSTRAINTS = ("tool", "uv", "constraint-dependencies")
_OVERRIDES = ("tool", "uv", "override-dependencies")
_OLD_DEV_GROUP = ("tool", "uv", "dev-dependencies")
#: These variables would keep ``uv lock`` from writing, or make it upgrade every package.
_LOCK_MODE_VARIABLES = ("UV_FROZEN", "UV_LOCKED", "UV_UPGRADE", "UV_PROJECT", "UV_WORKING_DIR")


class UvProject(LockedProject):
    """A project or a workspace. ``pyproject`` is the file of the workspace's root."""

    lock_name = "uv.lock"

    def __init__(self, pyproject: Pyproject, chosen: Selection, interpreter: Interpreter) -> None:
        super().__init__(pyproject, chosen, interpreter)
        #: False for a plain ``pyproject.toml``, which may as well be installed with pip.
        self._is_known_to_use_uv = "uv" in table_at(pyproject, ("tool",)) or self.lock_file.exists()

    @functools.cached_property
    def _files(self) -> list[Pyproject]:
        """The files of the root and of all members."""
        files = [self.pyproject]
        for folder in self.pyproject.workspace_members():
            member = Pyproject.in_folder(Path(os.path.relpath(folder)))
            if member and folder != self.folder.resolve():
                files.append(member)
        return files

    @functools.cached_property
    def _member(self) -> Pyproject | None:
        """The file of the workspace's member that the user has named, or works in."""
        member = Pyproject.in_folder(self.chosen.home or Path())
        if member is None or "project" not in member.data:
            return None
        return member if self.folder.resolve() in member.folder.resolve().parents else None

    def declarations(self) -> list[Declaration]:
        found = declarations_at(self.pyproject, _CONSTRAINTS)
        found += declarations_at(self.pyproject, _OVERRIDES)
        for file in self._files:
            found += standard_declarations(file) + declarations_at(file, _OLD_DEV_GROUP)
        return found

    def declarations_of(self, name: str) -> list[Declaration]:
        found = super().declarations_of(name)
        if any(declared.keys == _OVERRIDES for declared in found):
            # An override takes the place of every requirement, but not of a constraint.
            return [declared for declared in found if declared.keys in (_OVERRIDES, _CONSTRAINTS)]
        return found

    def source_files(self) -> list[str]:
        if self._member and not self.lock_file.exists():
            return [str(self._member.file)]
        return super().source_files()

    def own_names(self) -> set[str]:
        return {file.name for file in self._files}

    def accepts(self, line: str, version: str) -> bool:
        overridden = {old.name for old in declarations_at(self.pyproject, _OVERRIDES)}
        return requirement_name(line) in overridden or super().accepts(line, version)

    def edits(self, change: Change) -> list[Edit]:
        edits = [*self._pin_edits(change), *self._wheel_edits(self.local_wheels(change))]
        if change.removes_guard:
            edits += self._guard_removal()
        return edits

    def _pin_edits(self, change: Change) -> Iterator[Edit]:
        """A constraint leaves the user's ranges as they are. Only an exact version has to move."""
        new_lines = []
        for name, version in change.pins.items():
            exact = [old for old in self.declarations_of(name) if is_exact(old.requirement)]
            for old in exact:
                yield ReplaceRequirement(
                    old.file, old.keys, old.line, [with_version(old.line, version)]
                )
            if not exact:
                new_lines.append(change.pin_line(name))
        if new_lines:
            # pip reads no constraint from the file, and both tools read the dependencies.
            is_plain = not self._is_known_to_use_uv and "dependencies" in self.pyproject.project
            keys = DEPENDENCIES if is_plain else _CONSTRAINTS
            yield AddRequirements(self.pyproject.file, keys, new_lines)

    def _wheel_edits(self, wheels: Sequence[LocalWheel]) -> Iterator[Edit]:
        member = self._member
        undeclared = []
        in_root = {}
        in_member = {}
        for wheel in wheels:
            # A member's own source takes the place of the workspace's.
            if member and (old := entries_for(wheel.name, table_at(member, _SOURCES))):
                path = os.path.relpath(self.folder / wheel.path, member.folder)
                seen_from_member = dataclasses.replace(wheel, path=Path(path).as_posix())
                in_member[wheel.name] = _sources(seen_from_member, old, self._scopes_of(wheel, old))
            else:
                old = entries_for(wheel.name, table_at(self.pyproject, _SOURCES))
                in_root[wheel.name] = _sources(wheel, old, self._scopes_of(wheel, old))
            # A package with a source is declared already. A line in [project] would escape a source
            # that is only for an extra or a group.
            if not old or wheel.name == guard.NAME:
                undeclared.append(wheel)

        if undeclared:
            declaring = self._declaring_file()
            keys: tuple[str, ...] = DEPENDENCIES
            if "project" not in declaring.data or "dependencies" in _dynamic_keys(declaring):
                keys = ("dependency-groups", "dev")  # the file can have no [project] dependencies
            yield from new_dependencies(undeclared, declaring, keys, with_markers=True)
        if in_root:
            yield set_entries(self.pyproject, _SOURCES, in_root)
        if member and in_member:
            yield set_entries(member, _SOURCES, in_member)

    def _declaring_file(self) -> Pyproject:
        """Return the file that lists the dependencies. The root of a workspace may have none."""
        if self._member:
            return self._member
        return next((file for file in self._files if "project" in file.data), self.pyproject)

    def _guard_removal(self) -> Iterator[Edit]:
        for declared in self.declarations():
            if declared.name == guard.NAME:
                yield ReplaceRequirement(declared.file, declared.keys, declared.line)
        for file in self._files:
            if entries_for(guard.NAME, table_at(file, _SOURCES)):
                yield RemoveEntry(file.file, _SOURCES, guard.NAME)

    def _scopes_of(self, wheel: LocalWheel, old: Sequence[Entry]) -> list[tuple[str, str]]:
        """Return the extras and groups whose build was repaired, where each has its own source."""
        named = [("extra", name) for name in self.chosen.extras]
        named += [("group", name) for name in self.chosen.groups]
        scopes = [scope for scope in named if any(_has_scope(source, *scope) for source in old)]
        if scopes:
            return scopes

        # An environment does not say which extra it was made for, but the release often does.
        indexes = self._indexes_with_release(wheel)
        for source in old:
            for key in ("extra", "group"):
                is_this_wheel = source.get("path") == wheel.path
                if key in source and (source.get("index") in indexes or is_this_wheel):
                    scopes.append((key, source[key]))
        return list(dict.fromkeys(scopes))

    def _indexes_with_release(self, wheel: LocalWheel) -> set[str]:
        """Name the project's indexes from which the lock takes a wheel's release."""
        try:
            entries = locks.read_entries(self.lock_file).get(wheel.name, ())
        except WheelguardError:
            return set()
        urls = set()
        for entry in entries:
            if entry.index and entry.version == wheel.version:
                urls.add(entry.index.rstrip("/"))
        names = set()
        for index in self.pyproject.uv.get("index", []):
            if "name" in index and index.get("url", "").rstrip("/") in urls:
                names.add(index["name"])
        return names

    def releases_here(self) -> dict[str, str]:
        member = self._member.name if self._member else None
        parts = dataclasses.replace(self.chosen.parts, member=member)
        with scratch_folder() as folder:
            versions = from_uv_lock(self.lock_file, parts, folder).versions(self.interpreter)
        return {name: version for name, version in versions.items() if version}

    def start_lock(self, change: Change, verified: Mapping[str, str]) -> None:
        unpinned = {name: verified[name] for name in verified if name not in change.pins}
        self._run_lock()
        self._hold(unpinned, change)

    def lock(self, change: Change, verified: Mapping[str, str]) -> None:
        old = locks.read_entries(self.lock_file)
        old_data = self.lock_file.read_bytes()
        self._run_lock()

        # A mirror in the user's settings has replaced the project's address in every entry.
        addresses = set(locks.moved_indexes(old, locks.read_entries(self.lock_file)).values())
        options = []
        if len(addresses) == 1 and "://" in min(addresses):
            options.append(f"--default-index={min(addresses)}")
            self.lock_file.write_bytes(old_data)
            self._run_lock(*options)

        here = self._hold(verified, change, *options)
        locks.confirm(self.lock_file, old, change, here=here, verified=verified)

    def _hold(self, verified: Mapping[str, str], change: Change, *options: str) -> dict[str, str]:
        """Lock the verified releases where uv has chosen newer ones. Return the locked releases."""
        here = self.releases_here()
        held = []
        for name, version in verified.items():
            if name in here and not locks.is_same_version(here[name], version):
                marker = f"python_version == '{change.python_version}'"
                held.append(f"--upgrade-package={name}=={version}; {marker}")
        if not held:
            return here
        self._run_lock(*options, *held)
        return self.releases_here()

    def _run_lock(self, *options: str) -> None:
        # The user's own uv writes the lock in the form that this uv can read again.
        program = shutil.which("uv") or find_uv_bin()
        variables = {k: v for k, v in os.environ.items() if k not in _LOCK_MODE_VARIABLES}
        python = f"--python={self.interpreter.executable}"
        command = [program, "--quiet", "--color=never", "lock", python, *options]
        run_tool(command, "uv lock failed", variables, cwd=self.folder)

    def commands_after_editing(self) -> list[str]:
        return ["uv sync"]

    def sync_command(self, change: Change, python: str | None) -> list[str]:
        words = ["uv", "sync"]
        home = self._member.file.parent if self._member else self.folder
        if not Path.cwd().is_relative_to(home.resolve()):
            words += ["--directory", str(home)]
        words += [f"--extra={name}" for name in self.chosen.extras]
        words += [f"--group={name}" for name in self.chosen.groups]
        if not self.chosen.dev:
            words.append("--no-default-groups")
        return [host_command(words)]

    def remarks(self, change: Change) -> list[str]:
        remarks = super().remarks(change)
        if not self._is_known_to_use_uv:
            remarks.append("The project names no tool, so it was locked with uv.")
            if change.wheels:
                remarks.append("pip does not read [tool.uv.sources]. Install the project with uv.")
        return remarks


def _dynamic_keys(pyproject: Pyproject) -> Sequence[str]:
    return list(pyproject.project.get("dynamic", ()))


def _sources(
    wheel: LocalWheel, old: Sequence[Any], scopes: Sequence[tuple[str, str]]
) -> list[Entry]:
    """Return a package's sources: the wheel, and the old sources for all other machines."""
    own: Entry = {"path": wheel.path}
    if not wheel.marker:
        return [own]
    own["marker"] = wheel.marker
    sources = [{**own, key: name} for key, name in scopes] or [own]
    for source in old:
        if scopes and not any(_has_scope(source, *scope) for scope in scopes):
            sources.append(source)
        elif marker := wheel.rest_of(source.get("marker", "")):
            sources.append({**source, "marker": marker})
    return sources


def _has_scope(source: Entry, key: str, name: str) -> bool:
    return canonicalize_name(source.get(key, "")) == canonicalize_name(name)
