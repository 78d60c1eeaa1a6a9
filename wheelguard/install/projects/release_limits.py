"""Read which releases a project's own requirements allow. The pins of a lock limit nothing."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelguard.environment.environment import Environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.declared import declared_dependencies
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.markers import ProjectParts, applies
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.resolver_settings import requirements_in
from wheelguard.install.projects.written_lines import read_lines, split_line


@dataclass(frozen=True)
class ProjectFiles:
    """Where the packages of an environment were chosen."""

    #: The folder of the project.
    home: Path = field(default_factory=Path)
    #: The lock files and requirements files that were installed.
    files: Sequence[str] = ()
    #: The requirements that the user has typed.
    typed: Sequence[str] = ()


class ReleaseLimits:
    """The requirements of a project that apply to one environment, by package."""

    def __init__(self, project: ProjectFiles, environment: Environment) -> None:
        #: The packages for which the project's word replaces the requirements of all others.
        self.overridden: set[str] = set()
        #: The packages that someone has pinned by hand in a requirements file.
        self.chosen: set[str] = set()
        self._environment = environment
        self._specifiers: dict[str, SpecifierSet] = defaultdict(SpecifierSet)

        # Wheels and typed requirements alone make an environment that belongs to no project.
        if project.files or not project.typed:
            # What cannot be read limits nothing. An install from it reports the fault.
            with contextlib.suppress(WheelguardError):
                self._read_pyproject(project.home)
            for file in _requirement_files(project):
                with contextlib.suppress(WheelguardError):
                    self._read_requirements(file)
        for line in project.typed:
            requirement, _ = split_line(line)
            if requirement:
                self._replace([requirement])

    def allowed(self, name: str) -> SpecifierSet:
        """Return the bounds within which the project takes a package."""
        return self._specifiers.get(name, SpecifierSet())

    def _read_pyproject(self, home: Path) -> None:
        pyproject = Pyproject.in_folder(home)
        if pyproject is None:
            return
        with reading(pyproject.file):
            root = pyproject.workspace_root
            members = [Pyproject.in_folder(folder) for folder in root.workspace_members()]
            for member in (pyproject, root, *members):
                if member:
                    self._add_declared(member)
            self._add(requirements_in(root.uv.get("constraint-dependencies", ())))
            overrides = self._applicable(requirements_in(root.uv.get("override-dependencies", ())))
        self._replace(overrides)
        self.overridden.update(canonicalize_name(override.name) for override in overrides)

    def _add_declared(self, pyproject: Pyproject) -> None:
        main = declared_dependencies(pyproject, ProjectParts())
        self._add(dependency.requirement for dependency in main)
        parts = ProjectParts(tuple(pyproject.extras), tuple(pyproject.groups))
        for dependency in declared_dependencies(pyproject, parts):
            # Two extras can exclude each other. Only those that fit can be the installed ones.
            if self._is_met(dependency.requirement):
                self._add([dependency.requirement])
        for file in pyproject.requirement_files:
            self._add(self._lines_of(pyproject.folder / file))

    def _read_requirements(self, file: Path) -> None:
        requirements = self._lines_of(file)
        if file.suffix == ".in":  # the input of a lock, in which each line is meant
            self._add(requirements)
            return
        self._add(requirement for requirement in requirements if not _is_exact(requirement))

        listed = {canonicalize_name(requirement.name) for requirement in requirements}
        installed = self._environment.site.distributions
        # A frozen file lists the dependencies too.
        for name in listed & installed.keys():
            if not (installed[name].requires & installed.keys()) <= listed:
                self.chosen.update(
                    canonicalize_name(line.name) for line in requirements if _is_exact(line)
                )
                return

    def _lines_of(self, file: Path) -> list[Requirement]:
        requirements = []
        for lines in read_lines([file], self._environment.interpreter).values():
            for line in lines:
                requirement, _ = split_line(line)
                if requirement:
                    requirements.append(requirement)
        return self._applicable(requirements)

    def _add(self, requirements: Iterable[Requirement]) -> None:
        for requirement in self._applicable(requirements):
            self._specifiers[canonicalize_name(requirement.name)] &= requirement.specifier

    def _replace(self, requirements: Sequence[Requirement]) -> None:
        for requirement in self._applicable(requirements):
            self._specifiers.pop(canonicalize_name(requirement.name), None)
        self._add(requirements)

    def _applicable(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        interpreter = self._environment.interpreter
        return [line for line in requirements if applies(str(line.marker or ""), interpreter)]

    def _is_met(self, requirement: Requirement) -> bool:
        dist = self._environment.site.distributions.get(canonicalize_name(requirement.name))
        return dist is None or requirement.specifier.contains(dist.version, prereleases=True)


def _requirement_files(project: ProjectFiles) -> list[Path]:
    """List the requirements files, each with the file that it was compiled from."""
    files = [Path(file) for file in project.files if kind_of(file) == "requirements"]
    if not project.files:
        files.append(project.home / "requirements.txt")
    files += [file.with_suffix(".in") for file in files]
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def _is_exact(requirement: Requirement) -> bool:
    return any(
        bound.operator in ("==", "===") and not bound.version.endswith(".*")
        for bound in requirement.specifier
    )
