"""What the projects of uv and of Poetry have in common: a ``pyproject.toml`` and a lock."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from wheelguard import guard
from wheelguard.commands.fix.project import locks
from wheelguard.commands.fix.project.change import Change, allows
from wheelguard.commands.fix.project.edit import Instruction
from wheelguard.commands.fix.project.pyproject_tables import DEPENDENCIES
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import find_ignoring_case
from wheelguard.install.projects.pyproject import Pyproject


class LockedProject(ManagedProject):
    """A project whose tool writes a lock beside ``pyproject.toml``."""

    lock_name: ClassVar[str]

    def __init__(self, pyproject: Pyproject, chosen: Selection, interpreter: Interpreter) -> None:
        super().__init__(pyproject.file.parent, chosen, interpreter)
        self.pyproject = pyproject

    @property
    def lock_file(self) -> Path:
        return find_ignoring_case(self.folder, self.lock_name) or self.folder / self.lock_name

    @abstractmethod
    def releases_here(self) -> dict[str, str]:
        """Return the releases that the lock gives to the checked Python."""

    @abstractmethod
    def commands_after_editing(self) -> list[str]:
        """Return the commands that lock and install after an edit by hand."""

    def locked_names(self) -> set[str]:
        try:
            return set(locks.read_entries(self.lock_file))
        except WheelguardError:
            return set()  # a check of an environment does not need the lock

    def own_names(self) -> set[str]:
        return {self.pyproject.name}

    def source_files(self) -> list[str]:
        return [str(self.lock_file if self.lock_file.exists() else self.pyproject.file)]

    def is_installed_as(self, releases: Mapping[str, str]) -> bool:
        if not self.lock_file.exists():
            for declared in self.declarations():
                if declared.keys == DEPENDENCIES and self.holds_here(declared.requirement):
                    version = releases.get(declared.name)
                    if version is None or not allows(declared.requirement, version):
                        return False
            return True

        entries = locks.read_entries(self.lock_file)
        if guard.NAME in releases and guard.NAME not in entries:
            return False
        for name in entries.keys() & releases.keys():
            versions = [entry.version for entry in entries[name]]
            if not any(locks.is_same_version(releases[name], other) for other in versions):
                return False
        return entries.keys() & self.releases_here().keys() <= releases.keys()

    def instructions(self, change: Change, python: str | None) -> list[Instruction]:
        steps = [edit.instruction() for edit in self.edits(change)]
        return [*steps, Instruction("Then run", self.commands_after_editing())]

    def guard_files(self) -> list[Path]:
        entries = locks.read_entries(self.lock_file).get(guard.NAME, ())
        return [self.folder / entry.location for entry in entries]

    def remarks(self, change: Change) -> list[str]:
        exported = find_ignoring_case(self.folder, "requirements.txt")
        if exported:
            return [f"{exported} was not changed. If it is made from the project, make it again."]
        return []
