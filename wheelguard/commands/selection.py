"""Work out what ``check`` and ``scan`` are to take, from their targets and the working folder."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from wheelguard.environment import layout, wheels
from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import active_environment, find_interpreter, is_environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import find_ignoring_case, is_well_known, kind_of
from wheelguard.install.projects.markers import ProjectParts
from wheelguard.text.prose import listing
from wheelguard.text.shells import host_command

if TYPE_CHECKING:
    from wheelguard.install.projects.earlier_file import EarlierFile
    from wheelguard.install.projects.project import Project

_OWN_ENVIRONMENT = "No environment is active, so wheelguard's own was used. --python names another."
_MOST_FILES_LISTED = 4
_MOST_PARTS_LISTED = 6


@dataclass(frozen=True)
class Selection:
    """Targets, and where their packages come from."""

    targets: Sequence[str] = ()
    python: str | None = None
    requirement_files: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    #: Whether the project's default dependency groups are taken.
    dev: bool = True
    #: The member of a uv workspace whose packages are wanted.
    member: str | None = None
    #: For ``scan``, the machine and the Python that the wheels are to be chosen for.
    platform: str | None = None
    python_version: str | None = None
    #: For ``scan``, the folder or the archive with the system on which the packages will run.
    root: str | None = None
    #: The folder of the project that the user has named, unless the working folder is in it.
    home: Path | None = None
    #: The target that ``pip install --target`` has filled. It takes the place of an environment.
    package_folder: str | None = None
    #: The baseline among the ``requirement_files``, in the job that is made for the comparison.
    earlier_file: EarlierFile | None = None

    @property
    def destination(self) -> Destination:
        """Where the packages are to be installed. Raises for a bad tag or version."""
        return Destination(self.platform, self.python_version)

    @property
    def parts(self) -> ProjectParts:
        """The parts of the project that the files are to give."""
        return ProjectParts(tuple(self.extras), tuple(self.groups), self.member, self.dev)

    @property
    def has_parts(self) -> bool:
        """Whether an extra or a dependency group is asked for, or left out."""
        return bool(self.extras or self.groups) or not self.dev


#: A selection, or the options of a command that extend it.
AnySelection = TypeVar("AnySelection", bound=Selection)


@dataclass
class SortedTargets:
    """The targets as the user gave them, sorted by what they are."""

    #: Wheels, requirements or files of requirements say which packages to install.
    has_own_packages: bool
    #: Distributions, modules and wheels. Only these stay targets.
    names: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    environments: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    package_folders: list[str] = field(default_factory=list)


def select(given: AnySelection, *, has_requirements: bool) -> tuple[AnySelection, str]:
    """Replace the folders and files among the targets.

    The second result is a sentence that says what was taken. It is empty if the user has said so.
    """
    targets = sort_targets(given, has_requirements=has_requirements)
    python = _only_environment(given.python, targets.environments)
    if python:
        _refuse_foreign_environment(Path(python))
    if len(targets.folders) > 1:
        raise WheelguardError(
            f"only one project can be checked at a time: {listing(targets.folders)}"
        )
    chosen = dataclasses.replace(
        given,
        targets=targets.names,
        python=python,
        requirement_files=[*given.requirement_files, *targets.files],
    )

    names_project = chosen.requirement_files or targets.folders or chosen.extras or chosen.groups
    if targets.has_own_packages and not names_project:
        # Wheels have no groups to leave out, and --no-dev alone does not add a project to them.
        chosen = dataclasses.replace(chosen, dev=True)

    if targets.package_folders:
        return _from_package_folder(chosen, targets)

    lacks_source = _lacks_source(chosen, targets)
    project = None
    if targets.folders:
        project = _project_at(targets.folders[0])
        if project:
            return _from_project(project, chosen)
        # The word is neither a project nor installed. The later error about that names it.
        chosen = dataclasses.replace(chosen, targets=given.targets)
    elif lacks_source or (chosen.has_parts and not chosen.requirement_files):
        project = _project_around_working_folder(has_names=bool(targets.names))
        if project and _is_about_project(chosen, project):
            return _from_project(project, chosen)

    if chosen.requirement_files:
        return _from_files(chosen)
    _refuse_parts(chosen)
    if chosen.destination:
        are_all_wheels = all(wheels.is_wheels(name) for name in targets.names)
        if python or not targets.names or not are_all_wheels:
            raise _destination_needs_files(chosen)
        return chosen, f"The wheels are those for {chosen.destination.describe()}."
    if targets.environments:
        return chosen, f"The packages are those of the environment {targets.environments[0]}."
    if lacks_source:
        if chosen.root is not None and not (project or targets.names):
            # A gate must not pass on the packages of wheelguard itself.
            raise WheelguardError(
                f"no Python packages were found in {chosen.root}, and there is no project or "
                "active environment here. Name an environment, a lock file or wheels."
            )
        if project or not targets.names:
            return chosen, _OWN_ENVIRONMENT
        return chosen, ""
    if targets.names or python or targets.has_own_packages:
        return chosen, ""
    return chosen, f"The packages are those of the active environment, {active_environment()}."


def doubts(chosen: Selection) -> list[str]:
    """Say where the chosen files differ from what the project's own installer would take."""
    if all(kind_of(file) == "requirements" for file in chosen.requirement_files):
        return []
    from wheelguard.install.projects.caveats import caveats  # slow to import

    interpreter = chosen.destination.as_interpreter(find_interpreter(chosen.python, inert=True))
    sentences: list[str] = []
    for file in chosen.requirement_files:
        sentences += caveats(Path(file), interpreter)
    return sentences


def project_folder(chosen: Selection) -> Path:
    """Find the nearest folder with a pyproject.toml, from the files or else the environment."""
    source = chosen.requirement_files[0] if chosen.requirement_files else chosen.python
    starts = [(chosen.home or Path()).resolve()]
    if source:
        starts.insert(0, Path(os.path.abspath(source)).parent)
    for start in starts:
        for folder in (start, *start.parents):
            if find_ignoring_case(folder, "pyproject.toml"):
                return Path(os.path.relpath(folder))
    return chosen.home or Path()


def sort_targets(given: Selection, *, has_requirements: bool) -> SortedTargets:
    """Tell the names and wheels among the targets from the files, environments and folders."""
    has_wheels = any(wheels.is_wheels(target) for target in given.targets)
    targets = SortedTargets(
        has_own_packages=has_requirements or has_wheels or bool(given.requirement_files)
    )
    # A Python that may be the root's is not started, so it cannot be asked for a name.
    cannot_ask = targets.has_own_packages or bool(given.root and given.python)
    for target in given.targets:
        if wheels.is_wheels(target):
            targets.names.append(target)
        elif is_environment(Path(target)) or _is_interpreter(target):
            targets.environments.append(target)
        elif layout.is_package_folder(target):
            targets.package_folders.append(target)
        elif os.path.isdir(target):
            if _means_folder(target, given.python, cannot_ask=cannot_ask):
                targets.folders.append(target)
            else:
                targets.names.append(target)
        elif os.path.exists(target) or is_well_known(target):
            targets.files.append(target)
        else:
            targets.names.append(target)
    return targets


def _is_interpreter(target: str) -> bool:
    return bool(re.search(r"/(python|pypy)[\d.t]*$", target)) and os.path.isfile(target)


def _means_folder(target: str, python: str | None, *, cannot_ask: bool) -> bool:
    """Tell whether the name of an existing folder means that folder, and not a package."""
    if wheels.is_path(target):
        return True
    if cannot_ask:
        return False  # the name may be that of a package which is yet to be installed
    return not _is_installed(target, python)


def _is_installed(name: str, python: str | None = None) -> bool:
    """Tell whether the environment under test has a module or a distribution of a name."""
    from importlib.metadata import distributions  # slow to import

    interpreter = find_interpreter(python, inert=True)
    if list(distributions(name=name, path=list(interpreter.path))):
        return True
    top_module = name.partition(".")[0]
    return bool(interpreter.locate([top_module]))


def _only_environment(python: str | None, environments: Sequence[str]) -> str | None:
    """Return the environment that ``--python`` or a target names. Raise if there are several."""
    every = [python, *environments] if python else list(environments)
    if len(every) > 1:
        raise WheelguardError(f"only one environment can be checked at a time: {listing(every)}")
    return every[0] if every else None


def _lacks_source(chosen: Selection, targets: SortedTargets) -> bool:
    """Tell whether neither the options nor an active environment say where the packages are."""
    # An active environment has no wheels for another machine or another Python.
    if active_environment() and not chosen.destination:
        return False
    return not (chosen.requirement_files or chosen.python or targets.has_own_packages)


def _project_at(folder: str) -> Project | None:
    """Return the project in a folder. Raise if there is none, and the name can only be a path."""
    from wheelguard.install.projects.project import Project  # slow to import

    project = Project.at(Path(folder))
    if project is None and wheels.is_path(folder):
        raise WheelguardError(
            f"there are no wheels in {folder}, and it has no .venv, lock file or "
            "declared dependencies"
        )
    return project


def _project_around_working_folder(*, has_names: bool) -> Project | None:
    from wheelguard.install.projects.project import Project  # slow to import

    try:
        return Project.around(Path())
    except WheelguardError:
        # A project that cannot be read does not stop a command that names its targets.
        if has_names:
            return None
        raise


def _is_about_project(chosen: Selection, project: Project) -> bool:
    """Tell whether a command that names no project is about the project around it."""
    if chosen.has_parts or chosen.destination:
        return True  # an environment cannot answer these options
    if project.is_installed_here():
        return False  # wheelguard's own environment is the project's
    if not chosen.targets or project.has_packages():
        return True
    return not all(_is_installed(name) for name in chosen.targets)


def _from_project(project: Project, chosen: AnySelection) -> tuple[AnySelection, str]:
    """Take the packages from a project's lock file or declarations, or else from its .venv."""
    has_other_source = bool(chosen.python or chosen.requirement_files)
    venv_cannot_serve = chosen.has_parts or not project.has_packages()
    if venv_cannot_serve or has_other_source or chosen.destination:
        file = project.file()
        if file:
            files = [str(file), *chosen.requirement_files]
            chosen = dataclasses.replace(chosen, requirement_files=files, member=project.member)
            # No Python of a root is started, not even to ask for its version.
            return _from_files(chosen, None if _is_in_root(project.venv, chosen) else project.venv)

    _refuse_parts(chosen)
    if chosen.destination:
        raise _destination_needs_files(chosen)
    if has_other_source:
        raise WheelguardError(f"{project.folder} has only a .venv, so name that as the only source")
    if project.venv:
        _refuse_foreign_environment(project.venv, project)
    chosen = dataclasses.replace(chosen, python=str(project.venv))
    return chosen, f"The packages are those of the project's environment, {project.venv}."


def _is_in_root(folder: Path | None, chosen: Selection) -> bool:
    if folder is None or chosen.root is None:
        return False
    return folder.parent.resolve().is_relative_to(Path(chosen.root).resolve())


def _from_package_folder(chosen: AnySelection, targets: SortedTargets) -> tuple[AnySelection, str]:
    from wheelguard.environment.package_folder import PackageFolder

    folder, *others = targets.package_folders
    has_other_source = targets.has_own_packages or targets.files or targets.environments
    if others or targets.folders or has_other_source:
        raise WheelguardError(
            f"{folder} holds installed packages, so name it as the only source of packages"
        )
    _refuse_parts(chosen)
    built_for = PackageFolder.at(folder).describe()
    source = f"The packages are those installed in {folder}, which are for {built_for}."
    return dataclasses.replace(chosen, package_folder=folder), source


def _from_files(chosen: AnySelection, venv: Path | None = None) -> tuple[AnySelection, str]:
    """Take the packages from the files, and choose an interpreter that the files allow."""
    from wheelguard.install.projects.project import python_for  # slow to import

    files = chosen.requirement_files
    if all(kind_of(file) == "requirements" for file in files):
        # A requirements file is already what a production install takes.
        chosen = dataclasses.replace(chosen, dev=True)
        _refuse_parts(chosen)
    preferred = [str(folder) for folder in (venv, active_environment()) if folder]
    python = python_for(files, chosen.python, preferred, chosen.python_version)

    source = listing(files, _MOST_FILES_LISTED)
    parts = [f"the extra {extra}" for extra in chosen.extras]
    parts += [f"the group {group}" for group in chosen.groups]
    if parts:
        source += f" with {listing(parts, _MOST_PARTS_LISTED)}"
    if not chosen.dev:
        source += ", without the default groups (--no-dev)"
    destination = chosen.destination.describe(python.version)
    chosen = dataclasses.replace(chosen, python=python.executable)
    return chosen, f"The packages are those of {source}, for {destination}."


def _refuse_foreign_environment(folder: Path, project: Project | None = None) -> None:
    """Raise for an environment that was made on another system, as in a folder shared with WSL."""
    if not is_environment(folder):
        return
    if any(os.path.lexists(folder / python) for python in layout.PYTHONS):
        return
    if os.name == "nt":
        system, is_foreign = "Linux or macOS", os.path.isdir(folder / "bin")
    else:
        system, is_foreign = "Windows", os.path.isdir(folder / "Lib/site-packages")
    if not is_foreign:
        return

    file = project.file() if project else None
    command = host_command(["wheelguard", "scan", str(file or "requirements.txt")])
    raise WheelguardError(
        f"{folder} is an environment for {system}, and its Python cannot run here. Run wheelguard "
        f"on that system, or name a file that lists the packages:\n  {command}\n"
        "With --platform, scan takes the wheels for another system."
    )


def _destination_needs_files(chosen: Selection) -> WheelguardError:
    option = "--platform" if chosen.platform else "--python-version"
    return WheelguardError(
        f"{option} needs a lock file, a requirements file or wheels to choose from. "
        "An environment has only its own wheels."
    )


def _refuse_parts(chosen: Selection) -> None:
    """Raise if extras or groups are chosen. The caller has found no file that has any."""
    if chosen.extras or chosen.groups:
        option = "--extra" if chosen.extras else "--group"
        raise WheelguardError(f"{option} needs a lock file or a pyproject.toml to choose from")
    if not chosen.dev:
        raise WheelguardError(
            "--no-dev needs a lock file or a pyproject.toml to choose from. "
            "An environment does not say which of its packages are for development."
        )
