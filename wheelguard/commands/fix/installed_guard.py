"""Decide which fixes of the environment's guard go into the next guard."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace

from wheelguard import guard
from wheelguard.actions.action import WheelFix
from wheelguard.commands.check.workspace import Workspace
from wheelguard.errors import WheelguardError
from wheelguard.guard.installed import installed_record
from wheelguard.guard.record import GuardFix
from wheelguard.model import Finding


@dataclass(frozen=True)
class InstalledGuard:
    """The guard that the environment has already, if any."""

    #: The fixes that go into a new guard unchanged. They may be for other targets or probes.
    kept: Sequence[GuardFix] = ()
    #: The fixes that are found anew: their packages are gone, or have other releases now and are
    #: all checked, or an earlier release of wheelguard has verified them.
    retried: Sequence[GuardFix] = ()
    #: Those of the kept fixes that would be found anew, if the user had given probes again.
    untested: Sequence[GuardFix] = ()
    is_damaged: bool = False
    #: An earlier release of wheelguard has written the guard.
    is_outdated: bool = False

    @classmethod
    def of(cls, workspace: Workspace, *, locked: Set[str], has_own_probes: bool) -> InstalledGuard:
        """Read a workspace's guard. ``locked`` names all packages of the project's lock, if any."""
        site = workspace.environment.site
        try:
            record = installed_record(site)
        except WheelguardError:
            return cls(is_damaged=True)
        unchecked = _unchecked_distributions(workspace)
        kept = []
        retried = []
        untested = []
        for installed in record.fixes:
            # Only the lock can tell a package that is gone from one of another group or system.
            is_gone = guard.NAME in locked and any(
                name not in locked and name not in site.distributions for name in installed.releases
            )
            has_changed = is_gone or bool(installed.changes(site))
            if not has_changed or not unchecked.isdisjoint(installed.releases):
                kept.append(installed)
            elif installed.had_own_probes and not has_own_probes:
                kept.append(installed)
                untested.append(installed)
            else:
                retried.append(installed)
        return cls(kept=kept, retried=retried, untested=untested, is_outdated=record.is_outdated)

    def retrying(self, error_ids: Set[str]) -> InstalledGuard:
        """Return the guard with those fixes to be found anew whose errors have all come again."""
        kept = []
        retried = list(self.retried)
        for installed in self.kept:
            if installed.findings and error_ids >= set(installed.findings):
                retried.append(installed)
            else:
                kept.append(installed)
        return replace(self, kept=kept, retried=retried)

    def is_needless(self, plan: Iterable[WheelFix], remaining: Sequence[Finding]) -> bool:
        """Say whether the guard can go, given a plan and the errors that remain."""
        if not self.retried or self.kept or any(fix.hooks for fix in plan):
            return False
        # An error that remains may be one of the guard's under a new id, or may hide one.
        return not remaining

    @property
    def is_current(self) -> bool:
        """Whether the environment has the guard that the kept fixes would give."""
        return not self.retried and not self.is_damaged and not self.is_outdated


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
