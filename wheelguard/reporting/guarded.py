"""Mark the findings of a scan that an installed guard removes. A scan runs no guard."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard import guard
from wheelguard.analysis.fixes import Conclusion
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix, installed_fixes
from wheelguard.model import Note
from wheelguard.reporting.acceptance import BY_GUARD
from wheelguard.text.escapes import one_line


class SiteGuard:
    """The guard of one site. It counts only with the releases on which it was verified."""

    def __init__(self, site: Site) -> None:
        #: Says where the guard is damaged or out of date.
        self.notes: list[Note] = []
        self._site = site
        self._current: list[GuardFix] = []
        try:
            fixes = installed_fixes(site)
        except WheelguardError as error:
            self.notes.append(Note(f"{error}. Run wheelguard fix again."))
            return
        for fix in fixes:
            changes = fix.changes(site)
            if not changes:
                self._current.append(fix)
            for change in changes:
                text = f"{guard.NAME} was verified on {change}. Run wheelguard fix again."
                self.notes.append(Note(text))

    def reason_to_accept(self, conclusion: Conclusion) -> str:
        """Say which fix of the guard removes a finding. Empty if none does."""
        actions = [fix.action for fix in conclusion.fixes]
        for fix in self._current:
            if fix.covers(conclusion.finding, actions):
                version = self._site.distributions[guard.NAME].version
                return f"{BY_GUARD}{version} is installed, with the fix: {one_line(fix.advice)}."
        return ""


def accepted_by_all(conclusion: Conclusion, guards: Sequence[SiteGuard]) -> str:
    """Give the reason to accept a finding that stands for several sites. Each has to remove it."""
    reasons = [site_guard.reason_to_accept(conclusion) for site_guard in guards]
    if not reasons or not all(reasons):
        return ""
    return reasons[0]
