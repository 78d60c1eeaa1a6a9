"""Mark the findings of a scan that an installed guard removes. A scan runs no guard."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard import guard
from wheelguard.analysis.fixes import Conclusion
from wheelguard.environment.distribution import MARKERS
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard.installed import installed_record
from wheelguard.guard.record import GuardFix
from wheelguard.guard.start_up import obstacle_to_start
from wheelguard.model import Note
from wheelguard.reporting.acceptance import BY_GUARD
from wheelguard.text.escapes import one_line

_FIX_AGAIN = "Run wheelguard fix again."


def notes_on_guard(site: Site) -> list[Note]:
    """Say if a site's guard is damaged, or comes from an earlier release of wheelguard."""
    try:
        record = installed_record(site)
    except WheelguardError as error:
        return [Note(f"{error}. {_FIX_AGAIN}")]
    if not record.is_outdated:
        return []
    text = (
        f"An earlier release of wheelguard wrote {guard.NAME}. Such a guard can break pip's "
        f"builds, and misses some imports. {_FIX_AGAIN}"
    )
    return [Note(text)]


class SiteGuard:
    """The guard of one site. It counts only if it will run, and only where it was verified."""

    def __init__(self, site: Site, interpreter: Interpreter | None) -> None:
        #: Says where the guard is damaged, out of date or unable to run.
        self.notes = notes_on_guard(site)
        self._site = site
        self._current: list[GuardFix] = []
        try:
            fixes = installed_record(site).fixes
        except WheelguardError:
            return
        if not fixes:
            return
        if obstacle := obstacle_to_start(site, interpreter, fixes):
            self.notes.append(Note(f"{guard.NAME} will not act: {obstacle}."))
            return
        for fix in fixes:
            if not _runs_on_system_of(site, fix):
                continue
            changes = fix.changes(site)
            if not changes:
                self._current.append(fix)
            for change in changes:
                text = f"{guard.NAME} was verified on {change}. {_FIX_AGAIN}"
                self.notes.append(Note(text))

    def reason_to_accept(self, conclusion: Conclusion) -> str:
        """Say which fix of the guard removes a finding. Empty if none does."""
        actions = [fix.action for fix in conclusion.fixes]
        for fix in self._current:
            if fix.covers(conclusion.finding, actions):
                version = self._site.distributions[guard.NAME].version
                return f"{BY_GUARD}{version} is installed, with the fix: {one_line(fix.advice)}."
        return ""


def _runs_on_system_of(site: Site, fix: GuardFix) -> bool:
    """Say whether the fix was verified on the system for which its packages are built here."""
    if not fix.platform:
        return True
    for name in fix.releases:
        dist = site.distributions.get(name)
        if dist and dist.native_files and MARKERS[dist.system]["sys_platform"] != fix.platform:
            return False
    return True


def accepted_by_all(conclusion: Conclusion, guards: Sequence[SiteGuard]) -> str:
    """Give the reason to accept a finding that stands for several sites. Each has to remove it."""
    reasons = [site_guard.reason_to_accept(conclusion) for site_guard in guards]
    if not reasons or not all(reasons):
        return ""
    return reasons[0]
