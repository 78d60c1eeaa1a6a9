"""Decide whether ``fix --apply`` can change a project, and what it has to check."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from wheelguard.commands.check.command import CheckOptions
from wheelguard.commands.fix.project.finding import has_project_files, other_tools_file
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.fix.wheel_sets import FixPlan
from wheelguard.commands.selection import doubts
from wheelguard.environment import wheels
from wheelguard.environment.installed import installed
from wheelguard.errors import WheelguardError
from wheelguard.reporting.finish import Provenance
from wheelguard.text.prose import listing

#: Not "wheels", which the usual .gitignore of a Python project lists.
_DEFAULT_FOLDER = "wheelguard-wheels"
_WITHOUT_APPLY = "Use --wheel-dir without --apply to get the wheels and the lines."


def refuse_unusable(project: ManagedProject, options: CheckOptions) -> None:
    """Raise if the packages under test are not those of a project that can be changed."""
    if options.requirements or any(wheels.is_wheels(target) for target in options.targets):
        raise WheelguardError(
            "--apply changes a project, and wheels or --with requirements are no part of one. "
            + _WITHOUT_APPLY
        )
    other_file = None if project.lock_file else other_tools_file(options)
    if other_file:
        raise WheelguardError(
            f"--apply can change a project of uv, Poetry or pip, but not {other_file}. "
            + _WITHOUT_APPLY
        )
    if not project.source_files():
        raise WheelguardError(
            "--apply needs a project, and there is no pyproject.toml with dependencies and no "
            f"requirements.txt here. Name the project's folder or file. {_WITHOUT_APPLY}"
        )
    if project.lock_file and len(options.requirement_files) > 1:
        raise WheelguardError(
            f"--apply changes one project, but {listing(options.requirement_files)} were given."
        )
    is_named = bool(options.home or options.requirement_files)
    is_here = Path.cwd().is_relative_to(project.folder.resolve())
    if not is_named and not is_here and has_project_files(Path()):
        raise WheelguardError(
            f"the environment belongs to the project in {project.folder}, and the working folder "
            "has another project. Name the folder of the project that --apply is to change."
        )
    project.require_tool()


def refuse_foreign_packages(
    project: ManagedProject, plan: FixPlan, releases: Mapping[str, str]
) -> None:
    """Raise if a fix is for a package that the environment has, and the project's lock lacks."""
    locked = project.locked_names()
    if not locked:
        return
    for errors in plan.values():
        for error in errors:
            foreign = [name for name in error.distributions if name in releases.keys() - locked]
            if foreign:
                raise WheelguardError(
                    f"nothing was changed, because an error comes from {listing(foreign)}, which "
                    f"your environment has and {project.lock_file} lacks. Add what you need to the "
                    "project, sync the environment, and run fix again."
                )


def wheel_folder(project: ManagedProject, given: Path | None) -> Path:
    """Return the folder for the wheels, which has to move with the project."""
    if given is None:
        guards = project.guard_files()
        if guards and _is_in_project(guards[0].parent, project):
            return guards[0].parent
        return project.folder / _DEFAULT_FOLDER
    if not _is_in_project(given, project):
        raise WheelguardError(
            f"with --apply, --wheel-dir must be in the project's folder, "
            f"{project.folder.resolve()}. A clone of the project would not find {given}."
        )
    return given


def _is_in_project(folder: Path, project: ManagedProject) -> bool:
    return folder.resolve().is_relative_to(project.folder.resolve())


def packages_to_check(
    project: ManagedProject, options: CheckOptions, provenance: Provenance
) -> tuple[CheckOptions, Provenance]:
    """Take the packages from the project's files, unless the environment has just those.

    A fix that was verified beside other releases says nothing about the files that it goes into.
    """
    files = project.source_files()
    from_files = dataclasses.replace(options, requirement_files=files)
    if reasons := doubts(from_files):
        raise WheelguardError(f"--apply needs a lock that is up to date. {reasons[0]}")
    if list(options.requirement_files) == files:
        return options, provenance

    source = f"The packages are those of {listing(files)}"
    if not options.requirement_files:
        dists = installed(project.interpreter).distributions
        if project.is_installed_as({name: dist.version for name, dist in dists.items()}):
            return options, provenance
        source += ", because the environment has other packages"
    return from_files, dataclasses.replace(provenance, inputs=tuple(files), source=f"{source}.")
