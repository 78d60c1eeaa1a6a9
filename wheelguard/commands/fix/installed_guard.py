"""Decide which fixes of the environment's guard go into the next guard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.commands.check.workspace import Workspace
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix, installed_fixes


@dataclass(frozen=True)
class InstalledGuard:
    """The guard that the environment has already, if any."""

    #: The fixes that go into a new guard unchanged. They may be for other targets or probes.
    kept: Sequence[GuardFix] = ()
    #: The fixes whose packages have other releases now, and are all checked. They are found anew.
    retried: Sequence[GuardFix] = ()
    is_damaged: bool = False

    @classmethod
    def of(cls, workspace: Workspace) -> InstalledGuard:
        """Read a workspace's guard."""
        site = workspace.environment.site
        try:
            fixes = installed_fixes(site)
        except WheelguardError:
            return cls(is_damaged=True)
        unchecked = _unchecked_distributions(workspace)
        kept = []
        retried = []
        for installed in fixes:
            if installed.changes(site) and unchecked.isdisjoint(installed.releases):
                retried.append(installed)
            else:
                kept.append(installed)
        return cls(kept=kept, retried=retried)

    @property
    def is_current(self) -> bool:
        """Whether the environment has just the fixes that are kept."""
        return not self.retried and not self.is_damaged


def _unchecked_distributions(workspace: Workspace) -> set[str]:
    """Name the distributions with native code that no target needs.

    A pure-Python package that opens a library is checked even without being a target.
    """
    site = workspace.environment.site
    names = {name for name, dist in site.distributions.items() if dist.native_files}
    for target in workspace.targets:
        if target.dist:
            names.discard(target.dist.name)
            names -= {dependency.name for dependency in site.dependencies(target.dist)[0]}
    return names
