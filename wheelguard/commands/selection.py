"""Work out what ``check`` and ``scan`` are to take, from their targets and the working folder."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.environment import wheels
from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import active_environment, find_interpreter, is_environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import is_well_known, kind_of, named
from wheelguard.install.projects.markers import Parts
from wheelguard.text.prose import listing

if TYPE_CHECKING:
    from wheelguard.install.projects.project import Project

_OWN_ENVIRONMENT = "No environment is active, so wheelguard's own was used. --python names another."


@dataclass(frozen=True)
class Selection:
    """Targets, and where their packages come from."""

    targets: Sequence[str] = ()
    python: str | None = None
    requirement_files: Sequence[str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()
    #: The member of a uv workspace whose packages are wanted.
    member: str | None = None
    #: For ``scan``, the machine and the Python that the wheels are to be chosen for.
    platform: str | None = None
    python_version: str | None = None

    @property
    def destination(self) -> Destination:
        """Where the packages are to be installed. Raises for a bad tag or version."""
        return Destination(self.platform, self.python_version)

    @property
    def parts(self) -> Parts:
        """The parts of the project that the files are to give."""
        return Parts(tuple(self.extras), tuple(self.groups), self.member)


def select(typed: Selection, *, has_requirements: bool) -> tuple[Selection, str]:
    """Replace the folders and files among the targets. A sentence says what was taken."""
    names, files, environments, folders = [], list(typed.requirement_files), [], []
    is_supplied = has_requirements or bool(files) or any(map(wheels.is_wheels, typed.targets))
    for target in typed.targets:
        if wheels.is_wheels(target):
            names.append(target)
        elif is_environment(Path(target)) or _is_interpreter(target):
            environments.append(target)
        elif not os.path.isdir(target):
            is_file = os.path.exists(target) or is_well_known(target)
            (files if is_file else names).append(target)
        elif wheels.is_path(target) or not (is_supplied or _is_installed(target, typed.python)):
            folders.append(target)
        else:
            names.append(target)
    if len(places := [*filter(None, [typed.python]), *environments]) > 1:
        raise WheelguardError(f"only one environment can be checked at a time: {listing(places)}")
    if len(folders) > 1:
        raise WheelguardError(f"only one project can be checked at a time: {listing(folders)}")
    chosen = dataclasses.replace(
        typed, targets=names, python=next(iter(places), None), requirement_files=files
    )
    has_environment = active_environment() and not typed.destination
    is_open = not (files or is_supplied or places or has_environment)
    project = None
    if folders or is_open or ((typed.extras or typed.groups) and not files):
        from wheelguard.install.projects.project import Project  # slow to import

        # A project that cannot be read does not stop a command that names its targets.
        with contextlib.suppress(*[WheelguardError] * bool(names and not folders)):
            project = Project.at(Path(folders[0])) if folders else Project.around(Path())
    if folders and not project:
        if wheels.is_path(folders[0]):
            raise WheelguardError(
                f"there are no wheels in {folders[0]}, and it has no .venv, lock file or "
                "declared dependencies"
            )
        chosen = dataclasses.replace(chosen, targets=typed.targets)  # the error names the target
    is_asked = folders or typed.extras or typed.groups or typed.destination
    if project and (is_asked or _is_meant(project, names)):
        return _from_project(project, chosen)
    if files:
        return _from_files(chosen, [])
    _refuse_parts(chosen)
    if typed.destination:
        if places or not names or not all(map(wheels.is_wheels, names)):
            raise _needs_files(typed)
        return chosen, f"The wheels are those for {typed.destination.describe()}."
    if environments:
        return chosen, f"The packages are those of the environment {environments[0]}."
    if is_open:
        return chosen, _OWN_ENVIRONMENT * bool(project or not names)
    is_active = not (names or places or is_supplied)
    return (
        chosen,
        f"The packages are those of the active environment, {active_environment()}." * is_active,
    )


def doubts(chosen: Selection) -> list[str]:
    """Say where the chosen files differ from what the project's own installer would take."""
    if not chosen.requirement_files:
        return []
    from wheelguard.install.projects.caveats import caveats

    return [text for file in chosen.requirement_files for text in caveats(Path(file))]


def project_folder(chosen: Selection) -> Path:
    """Find the nearest folder with a pyproject.toml, from the files or else the environment."""
    places = [*chosen.requirement_files, *filter(None, [chosen.python])]
    starts = [Path(os.path.abspath(each)).parent for each in places[:1]]
    above = (each for start in (*starts, Path.cwd()) for each in (start, *start.parents))
    found = next((each for each in above if named(each, "pyproject.toml")), Path())
    return Path(os.path.relpath(found))


def _is_interpreter(target: str) -> bool:
    return bool(re.search(r"/(python|pypy)[\d.t]*$", target)) and os.path.isfile(target)


def _is_installed(name: str, python: str | None) -> bool:
    """Say whether the environment under test has a module or a distribution of a name."""
    from importlib.metadata import distributions

    interpreter = find_interpreter(python, inert=True)
    found = distributions(name=name, path=list(interpreter.path))
    return bool(next(iter(found), None) or interpreter.locate([name.partition(".")[0]]))


def _is_meant(project: Project, names: Sequence[str]) -> bool:
    """Say whether a command that names no environment is about the project around it."""
    if project.is_installed_here():
        return False
    return not names or project.has_packages() or not all(_is_installed(n, None) for n in names)


def _from_project(project: Project, chosen: Selection) -> tuple[Selection, str]:
    file = project.file() if chosen.extras or chosen.groups or not project.has_packages() else None
    if chosen.python or chosen.requirement_files or chosen.destination:
        file = project.file()
    if file:
        files = [str(file), *chosen.requirement_files]
        chosen = dataclasses.replace(chosen, requirement_files=files, member=project.member)
        return _from_files(chosen, [str(project.venv)] if project.venv else [])
    _refuse_parts(chosen)
    if chosen.destination:
        raise _needs_files(chosen)
    if chosen.python or chosen.requirement_files:
        raise WheelguardError(f"{project.folder} has only a .venv, so name that as the only source")
    chosen = dataclasses.replace(chosen, python=str(project.venv))
    return chosen, f"The packages are those of the project's environment, {project.venv}."


def _from_files(chosen: Selection, preferred: list[str]) -> tuple[Selection, str]:
    from wheelguard.install.projects.project import python_for

    files = chosen.requirement_files
    if set(map(kind_of, files)) == {"requirements"}:
        _refuse_parts(chosen)
    preferred = [*preferred, *filter(None, [active_environment()])]
    python = python_for(files, chosen.python, preferred, chosen.python_version)
    parts = [*(f"the extra {x}" for x in chosen.extras), *(f"the group {x}" for x in chosen.groups)]
    where = listing(files, 4) + (f" with {listing(parts, 6)}" if parts else "")
    sentence = (
        f"The packages are those of {where}, for {chosen.destination.describe(python.version)}."
    )
    return dataclasses.replace(chosen, python=python.executable), sentence


def _needs_files(chosen: Selection) -> WheelguardError:
    return WheelguardError(
        f"{'--platform' if chosen.platform else '--python-version'} needs a lock file, a "
        "requirements file or wheels to choose from. An environment has only its own wheels."
    )


def _refuse_parts(chosen: Selection) -> None:
    if chosen.extras or chosen.groups:
        option = "--extra" if chosen.extras else "--group"
        raise WheelguardError(f"{option} needs a lock file or a pyproject.toml to choose from")
