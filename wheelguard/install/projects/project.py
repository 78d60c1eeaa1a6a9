"""Find a project's environment, the file that lists its packages, and a Python that fits it."""

from __future__ import annotations

import importlib.metadata
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from wheelguard.environment.distribution import required_names
from wheelguard.environment.interpreter import Interpreter, find_interpreter, is_environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.declared import declared_requirements
from wheelguard.install.projects.file_kinds import find_ignoring_case
from wheelguard.install.projects.markers import ProjectParts, normalized
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.required_python import RequiredPython
from wheelguard.install.pythons import installed_pythons
from wheelguard.text import toml

#: In the order in which a project's folder is searched.
_LOCK_NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
#: Where an environment has its packages. A shared folder may hold the .venv of another system.
_SITE_PACKAGES = ("lib*/*/site-packages", "Lib/site-packages")
#: A new environment may have these packages, before anything is installed.
SEED_PACKAGES = ("pip", "setuptools", "wheel")
#: What may follow a requirement on its line: a comment, an option or a backslash.
_END_OF_REQUIREMENT = re.compile(r"(?:^|\s)(?:#|--|\\)")


@dataclass(frozen=True)
class Project:
    """A folder with a ``.venv``, a lock file or declared dependencies."""

    folder: Path
    #: The project's name, if the project is a member of a uv workspace.
    member: str | None
    #: Where the ``.venv`` and the lock file are: the workspace's folder, or else ``folder``.
    root: Path

    @classmethod
    def at(cls, folder: Path) -> Project | None:
        """Return the project in a folder, if there is one."""
        project = cls(folder=folder, member=None, root=folder)
        if project.venv or project.lock:
            return project

        pyproject = Pyproject.in_folder(folder)
        if pyproject:
            workspace = _find_workspace(folder, pyproject.name)
            if workspace:
                return cls(folder=folder, member=pyproject.name, root=workspace)
        return project if project.file() else None

    @classmethod
    def around(cls, folder: Path) -> Project | None:
        """Return the project in a folder, or else that of the nearest ``pyproject.toml`` above."""
        project = cls.at(folder)
        if project:
            return project
        if find_ignoring_case(folder, "pyproject.toml"):
            # The folder is a project of its own, though with nothing to check.
            return None
        for parent in folder.resolve().parents:
            if os.path.isfile(parent / "pyproject.toml"):
                return cls.at(Path(os.path.relpath(parent)))
        return None

    @property
    def venv(self) -> Path | None:
        """The project's ``.venv``, even if that is empty."""
        venv = self.root / ".venv"
        return venv if is_environment(venv) else None

    @property
    def lock(self) -> Path | None:
        """The project's lock file."""
        for name in _LOCK_NAMES:
            file = find_ignoring_case(self.root, name)
            if file:
                return file
        return None

    def has_packages(self) -> bool:
        """Say whether anything is installed in the ``.venv``. Some tools make an empty one."""
        venv = self.venv
        if venv is None:
            return False
        for site_packages in _SITE_PACKAGES:
            for info in venv.glob(f"{site_packages}/*-info"):
                name, _, _ = info.name.partition("-")
                if name not in SEED_PACKAGES:
                    return True
        return False

    def file(self) -> Path | None:
        """Return the lock file, or else the file that declares the project's dependencies."""
        lock = self.lock
        if lock:
            return lock

        requirements_file = find_ignoring_case(self.folder, "requirements.txt")
        pyproject = Pyproject.in_folder(self.folder)
        if pyproject is None:
            return requirements_file

        with reading(pyproject.file):
            if pyproject.has_dependencies:
                return pyproject.file
            if requirements_file:
                return requirements_file
            if pyproject.is_dynamic:
                # The install then stops with a message that says what to run instead.
                return pyproject.file
            if pyproject.extras or pyproject.groups:
                return pyproject.file
        return None

    def is_installed_here(self) -> bool:
        """Say whether the project has dependencies, and the running interpreter has them all."""
        if self.venv and self.venv.resolve() == Path(sys.prefix).resolve():
            # Both answers lead to the same environment, and the report should name the .venv.
            return False
        try:
            requirements = self._direct_requirements()
            if not all(_is_installed(requirement) for requirement in requirements):
                return False
        except (KeyError, OSError, ValueError, WheelguardError):
            # The file is broken, or has lines that only an installer can follow.
            return False

        names = normalized(requirement.name for requirement in requirements)
        if self.lock or self.has_packages():
            # wheelguard's own dependencies are here in any case, so they prove nothing.
            names -= _wheelguard_dependencies()
        return bool(names)

    def _direct_requirements(self) -> list[Requirement]:
        """Return the direct dependencies that apply to the running interpreter.

        Raises ``ValueError`` for a line that is no requirement, such as an include.
        """
        requirements = []
        for line in self._requirement_lines():
            text = _END_OF_REQUIREMENT.split(line)[0].strip()
            if not text:
                continue
            requirement = Requirement(text)
            if requirement.marker is None or requirement.marker.evaluate():
                requirements.append(requirement)
        return requirements

    def _requirement_lines(self) -> list[str]:
        """Return the dependencies in ``pyproject.toml``, or else those in ``requirements.txt``."""
        pyproject = Pyproject.in_folder(self.folder)
        if pyproject:
            with reading(pyproject.file):
                lines = declared_requirements(pyproject, ProjectParts()).lines
            if lines:
                return lines

        requirements_file = find_ignoring_case(self.folder, "requirements.txt")
        if requirements_file:
            return requirements_file.read_text("utf-8-sig").splitlines()
        return []


def _find_workspace(folder: Path, member: str) -> Path | None:
    """Return the nearest folder above whose ``uv.lock`` lists a project as a member."""
    for parent in folder.resolve().parents:
        root = Path(os.path.relpath(parent))
        lock_file = root / "uv.lock"
        if not os.path.isfile(lock_file):
            continue
        manifest = toml.read_table(lock_file).table("manifest")
        if member in manifest.texts("members"):
            return root
    return None


def _is_installed(requirement: Requirement) -> bool:
    """Say whether the running interpreter has a release that meets a requirement."""
    try:
        version = importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return requirement.specifier.contains(version, prereleases=True)


def _wheelguard_dependencies() -> set[str]:
    """Return the names of wheelguard and of all that it depends on, directly or not."""
    names = {"wheelguard"}
    pending = ["wheelguard"]
    while pending:
        try:
            requirements = importlib.metadata.requires(pending.pop())
        except importlib.metadata.PackageNotFoundError:
            continue
        new_names = required_names(requirements or ()) - names
        names.update(new_names)
        pending.extend(new_names)
    return names


def python_for(
    files: Sequence[str], given: str | None, preferred: Iterable[str], imagined: str | None = None
) -> Interpreter:
    """Return a Python that fits what the files require: the ``given`` one, or the first found.

    If the wheels are chosen for an ``imagined`` version, that has to fit, and any Python will do.
    """
    required = RequiredPython(files)
    if imagined:
        if not required.allows_any_patch(imagined):
            raise WheelguardError(f"{required.describe()}, but --python-version is {imagined}")
        return find_interpreter(given or sys.executable, inert=True)

    if given:
        interpreter = find_interpreter(given, inert=True)
        if not required.allows(interpreter.version):
            raise WheelguardError(
                f"{required.describe()}, but {given} is Python {interpreter.version}"
            )
        return interpreter

    for candidate in _candidate_pythons(required, preferred):
        try:
            interpreter = find_interpreter(candidate, inert=True)
        except WheelguardError:
            # pyenv has a shim for every version, and most shims refuse to start.
            continue
        if required.allows(interpreter.version):
            return interpreter
    raise WheelguardError(
        f"{required.describe()}, and no such Python was found. Install one, as with "
        "'uv python install', or name one with --python."
    )


def _candidate_pythons(required: RequiredPython, preferred: Iterable[str]) -> Iterator[str]:
    """Yield the interpreters to try, the best first. Each search runs only if it is needed."""
    yield from preferred
    for version in required.pinned_versions():
        yield from installed_pythons(version)
    yield sys.executable
    for version in required.allowed_versions():
        yield from installed_pythons(version)
