"""The interface of a project, as one installer manages it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelguard.commands.fix.project.change import Change, allows, is_exact
from wheelguard.commands.fix.project.edit import Edit, Instruction
from wheelguard.commands.fix.project.local_wheel import LocalWheel
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import Interpreter
from wheelguard.host.process_log import mask_credentials
from wheelguard.install.projects.markers import applies


@dataclass(frozen=True)
class Declaration:
    """A requirement that the user has written into one of the project's files."""

    file: Path
    #: The requirement as it is written, and as it is parsed.
    line: str
    requirement: Requirement
    #: In a ``pyproject.toml``, the keys that lead to its array or its table.
    keys: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        """The normalized name of the distribution."""
        return canonicalize_name(self.requirement.name)


class ManagedProject(ABC):
    """The files of a project, and what its installer needs in them."""

    def __init__(self, folder: Path, chosen: Selection, interpreter: Interpreter) -> None:
        #: The folder in which the installer runs, and from which the paths of wheels start.
        self.folder = folder
        self.chosen = chosen
        self.interpreter = interpreter

    @property
    def lock_file(self) -> Path | None:
        """Where the project's tool writes its lock, if it has one."""
        return None

    @abstractmethod
    def source_files(self) -> list[str]:
        """Return the files from which a new environment is installed."""

    @abstractmethod
    def declarations(self) -> list[Declaration]:
        """Return the requirements that the user has written."""

    @abstractmethod
    def is_installed_as(self, releases: Mapping[str, str]) -> bool:
        """Say whether an environment with some releases is in step with the project's files."""

    @abstractmethod
    def edits(self, change: Change) -> list[Edit]:
        """Return the edits that make the installer take a change."""

    @abstractmethod
    def instructions(self, change: Change, python: str | None) -> list[Instruction]:
        """Say how to make a change by hand, and how to install it for ``python``."""

    @abstractmethod
    def lock(self, change: Change, verified: Mapping[str, str]) -> None:
        """Update the lock for the edited files. Raise unless they give the verified releases."""

    @abstractmethod
    def sync_command(self, change: Change, python: str | None) -> list[str]:
        """Return the commands that bring the user's environment in step with the files."""

    @abstractmethod
    def guard_files(self) -> list[Path]:
        """Return the guards that the project's files refer to."""

    def start_lock(self, change: Change, verified: Mapping[str, str]) -> None:  # noqa: B027
        """Write a first lock before the edits, so that their effect on other machines shows."""

    def require_tool(self) -> None:  # noqa: B027 (uv is installed with wheelguard)
        """Raise if the program that writes the lock is missing."""

    def remarks(self, change: Change) -> list[str]:
        """Say what the user may not expect of an applied change."""
        return []

    def objection_to(self, pins: Mapping[str, str]) -> str:
        """Say which requirement of the user's rules out one of some pins. Empty if none does."""
        for name, version in pins.items():
            for declared in self.declarations_of(name):
                requirement = declared.requirement
                if requirement.url or not (is_exact(requirement) or allows(requirement, version)):
                    wanted = mask_credentials(str(requirement))
                    return f"{declared.file} requires {wanted}, which is left as it is"
        return ""

    def locked_names(self) -> set[str]:
        """Name the packages of the lock, for all machines and groups. Empty without a lock."""
        return set()

    def own_names(self) -> set[str]:
        """Name the distributions that are built from the project's own files."""
        return set()

    def accepts(self, line: str, version: str) -> bool:
        """Say whether an installer can take a release beside a dependency's requirement for it."""
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            return True
        is_needed = applies(str(requirement.marker or ""), self.interpreter)
        return not is_needed or allows(requirement, version)

    def declarations_of(self, name: str) -> list[Declaration]:
        """Return the requirements for a distribution that hold on the checked Python."""
        found = []
        for declared in self.declarations():
            if declared.name == name and self.holds_here(declared.requirement):
                found.append(declared)
        return found

    def holds_here(self, requirement: Requirement) -> bool:
        """Say whether a requirement's marker holds on the checked Python."""
        return applies(str(requirement.marker or ""), self.interpreter, self.chosen.extras)

    def local_wheels(self, change: Change) -> Sequence[LocalWheel]:
        """Describe the wheels of a change as they are seen from the project's folder."""
        return [LocalWheel.at(path, self.folder, change.host) for path in change.wheels]
