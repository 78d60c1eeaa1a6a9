"""Complete the options that a user gave, from the project's settings and the working folder."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.commands.selection import AnySelection, Selection, doubts, select, sort_targets
from wheelguard.environment import wheels
from wheelguard.reporting.finish import Provenance
from wheelguard.reporting.settings import OrdersSetting, Settings, as_shown, find, nearest_pyproject

if TYPE_CHECKING:
    from wheelguard.commands.check.command import CheckOptions
    from wheelguard.commands.scan.command import ScanOptions


def settings_for(given: Selection, *, has_requirements: bool = False) -> Settings:
    """Return the settings of the project that the user has named, or else the working folder's."""
    folder = _named_project(given, has_requirements=has_requirements)
    if folder is None:
        return find()
    return dataclasses.replace(find(folder), home=as_shown(folder))


def _named_project(given: Selection, *, has_requirements: bool) -> Path | None:
    """Return the folder of the project that a target or ``-r`` belongs to.

    The result is None for the project around the working folder, and where no project is named.
    """
    own_file = nearest_pyproject(Path.cwd())
    targets = sort_targets(given, has_requirements=has_requirements)
    if targets.folders:
        folder = Path(targets.folders[0]).resolve()
        if folder == Path.cwd():
            return None
        file = nearest_pyproject(folder)
        return file.parent if file else folder

    # A project's folder is sorted with the wheels if it has any.
    folders = [name for name in targets.names if wheels.is_wheels(name) and _has_pyproject(name)]
    files = []
    for name in [*folders, *targets.files, *given.requirement_files, *targets.environments]:
        # A .venv may be a link, and belongs to the project that has the link.
        file = nearest_pyproject(Path(os.path.abspath(name)))
        if file:
            files.append(file.parent.resolve() / file.name)
    if not files or own_file in files:
        return None
    return files[0].parent


def _has_pyproject(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "pyproject.toml"))


def for_check(
    given: CheckOptions, settings: Settings, *, orders: OrdersSetting | None
) -> tuple[CheckOptions, Provenance]:
    """Return the options for ``check`` or ``fix``, and where their packages come from.

    ``orders`` is None if the user has not chosen any.
    """
    uses_configured_targets = _leaves_targets_open(given, settings)
    targets = settings.targets if uses_configured_targets else given.targets

    # Requirements from the settings would replace a named environment with a scratch environment.
    is_own_project = uses_configured_targets or any(wheels.is_wheels(name) for name in targets)
    requirements = given.requirements
    if is_own_project and not requirements:
        requirements = settings.requirements

    if orders is None:
        # With no targets there is no order of the user's, and the alphabet's would test too little.
        orders = settings.orders if targets else "auto"

    if uses_configured_targets:
        targets = _with_named_folder(targets, given, has_requirements=bool(requirements))

    # The project's own probes open files by paths from the project's folder.
    workdir = given.workdir
    if settings.home and not given.probes:
        workdir = settings.home.resolve()

    options = dataclasses.replace(
        given,
        targets=targets,
        workdir=workdir,
        requirements=requirements,
        probes=given.probes or settings.probes,
        require=given.require or settings.require,
        orders=orders,
        given=given,
    )
    return _select_with_provenance(
        options,
        settings,
        has_requirements=bool(requirements),
        uses_configured_targets=uses_configured_targets,
    )


def for_scan(given: ScanOptions, settings: Settings) -> tuple[ScanOptions, Provenance]:
    """Return the options for ``scan``, and where their packages come from."""
    uses_configured_targets = _leaves_targets_open(given, settings)
    targets = settings.targets if uses_configured_targets else given.targets
    if uses_configured_targets and settings.requirements:
        # Only check installs the requirements, so scan would not find a target that they supply.
        paths = [name for name in targets if wheels.is_path(name)]
        if paths:
            targets = paths
    if uses_configured_targets:
        targets = _with_named_folder(targets, given, has_requirements=False)

    options = dataclasses.replace(given, targets=targets, require=given.require or settings.require)
    source = ""
    if options.root is not None:
        from wheelguard.commands.scan.image_source import select_in_image
        from wheelguard.commands.scan.request import system_of

        root = system_of(options)
        options, source = select_in_image(dataclasses.replace(options, opened_root=root), root)
        if options.image_python:
            return options, Provenance(
                source=source,
                has_configured_targets=uses_configured_targets and bool(options.targets),
                settings_source=_describe_source(settings),
            )
    options, provenance = _select_with_provenance(
        options, settings, has_requirements=False, uses_configured_targets=uses_configured_targets
    )
    return options, dataclasses.replace(provenance, source=f"{source} {provenance.source}".strip())


def _leaves_targets_open(given: Selection, settings: Settings) -> bool:
    """Tell whether the user has named nothing, or only a project whose settings say what to do."""
    if given.requirement_files:
        return False
    if not given.targets:
        return True
    if not settings.targets or len(given.targets) > 1:
        return False
    # A folder inside the project, with packages of its own, is not what the targets are about.
    if not _has_pyproject(given.targets[0]):
        return False
    targets = sort_targets(given, has_requirements=False)
    return bool(targets.folders) or wheels.is_wheels(given.targets[0])


def _with_named_folder(
    configured: Sequence[str], given: Selection, *, has_requirements: bool
) -> Sequence[str]:
    """Add the named project to the targets of its settings, if it has to supply their packages."""
    if not given.targets:
        return configured
    from wheelguard.install.projects.project import Project  # slow to import

    selection = Selection(configured, given.python, root=given.root)
    targets = sort_targets(selection, has_requirements=has_requirements)
    if targets.folders or targets.files or targets.environments:
        return configured
    if targets.has_own_packages and not (given.extras or given.groups):
        return configured
    if Project.at(Path(given.targets[0])) is None:
        return configured
    # With the separator, the folder cannot be taken for a package of the same name.
    return [*configured, os.path.join(given.targets[0], "")]


def _select_with_provenance(
    options: AnySelection,
    settings: Settings,
    *,
    has_requirements: bool,
    uses_configured_targets: bool,
) -> tuple[AnySelection, Provenance]:
    options = dataclasses.replace(options, home=settings.home)
    chosen, source = select(options, has_requirements=has_requirements)
    provenance = Provenance(
        inputs=tuple(chosen.requirement_files),
        source=source,
        doubts=tuple(doubts(chosen)),
        has_configured_targets=uses_configured_targets and bool(options.targets),
        settings_source=_describe_source(settings),
    )
    return chosen, provenance


def _describe_source(settings: Settings) -> str:
    """Say whose settings apply, where the reader may expect those of the working folder."""
    if settings.home is None:
        return ""
    own_file = nearest_pyproject(Path.cwd())
    if own_file is None or own_file.parent == settings.home.resolve():
        return ""
    return f"The settings are those of the project in {settings.home}, not the working folder's."
