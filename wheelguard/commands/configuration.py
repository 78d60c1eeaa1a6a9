"""Complete the options that a user gave, from the project's settings and the working folder."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from wheelguard.commands.selection import AnySelection, Selection, doubts, select
from wheelguard.environment import wheels
from wheelguard.reporting.finish import Provenance
from wheelguard.reporting.settings import OrdersSetting, Settings

if TYPE_CHECKING:
    from wheelguard.commands.check.command import CheckOptions
    from wheelguard.commands.scan.command import ScanOptions


def for_check(
    given: CheckOptions, settings: Settings, *, orders: OrdersSetting | None
) -> tuple[CheckOptions, Provenance]:
    """Return the options for ``check`` or ``fix``, and where their packages come from.

    ``orders`` is None if the user has not chosen any.
    """
    uses_configured_targets = _names_nothing(given)
    targets = settings.targets if uses_configured_targets else given.targets

    # Requirements from the settings would replace a named environment with a scratch environment.
    is_own_project = uses_configured_targets or any(wheels.is_wheels(name) for name in targets)
    requirements = given.requirements
    if is_own_project and not requirements:
        requirements = settings.requirements

    if orders is None:
        # With no targets there is no order of the user's, and the alphabet's would test too little.
        orders = settings.orders if targets else "auto"

    options = dataclasses.replace(
        given,
        targets=targets,
        requirements=requirements,
        probes=given.probes or settings.probes,
        require=given.require or settings.require,
        orders=orders,
    )
    return _select_with_provenance(
        options,
        has_requirements=bool(requirements),
        uses_configured_targets=uses_configured_targets,
    )


def for_scan(given: ScanOptions, settings: Settings) -> tuple[ScanOptions, Provenance]:
    """Return the options for ``scan``, and where their packages come from."""
    uses_configured_targets = _names_nothing(given)
    targets = settings.targets if uses_configured_targets else given.targets
    if uses_configured_targets and settings.requirements:
        # Only check installs the requirements, so scan would not find a target that they supply.
        paths = [name for name in targets if wheels.is_path(name)]
        if paths:
            targets = paths

    options = dataclasses.replace(given, targets=targets, require=given.require or settings.require)
    return _select_with_provenance(
        options, has_requirements=False, uses_configured_targets=uses_configured_targets
    )


def _names_nothing(given: Selection) -> bool:
    """Tell whether the user gave neither a target nor a file of requirements."""
    return not given.targets and not given.requirement_files


def _select_with_provenance(
    options: AnySelection, *, has_requirements: bool, uses_configured_targets: bool
) -> tuple[AnySelection, Provenance]:
    chosen, source = select(options, has_requirements=has_requirements)
    provenance = Provenance(
        inputs=tuple(chosen.requirement_files),
        source=source,
        doubts=tuple(doubts(chosen)),
        has_configured_targets=uses_configured_targets and bool(options.targets),
    )
    return chosen, provenance
