"""Mark the findings of a scan that an installed guard removes. A scan runs no guard."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard import guard
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import installed_fixes
from wheelguard.model import Finding, Note
from wheelguard.reporting.acceptance import BY_GUARD
from wheelguard.text.escapes import one_line


def accept_guarded(findings: Sequence[Finding], site: Site) -> tuple[list[Finding], list[Note]]:
    """Return the findings, and notes that say where the guard is out of date."""
    try:
        fixes = installed_fixes(site)
    except WheelguardError as error:
        return list(findings), [Note(f"{error}. Run wheelguard fix again.")]
    changes = dict.fromkeys(change for fix in fixes for change in fix.changes(site))
    current = [fix for fix in fixes if not fix.changes(site)]

    def marked(finding: Finding) -> Finding:
        if not (fix := next((each for each in current if each.covers(finding)), None)):
            return finding
        version = site.distributions[guard.NAME].version
        reason = f"{BY_GUARD}{version} is installed, with the fix: {one_line(fix.advice)}."
        return dataclasses.replace(finding, accepted=reason)

    stale = (f"{guard.NAME} was verified on {each}. Run wheelguard fix again." for each in changes)
    return list(map(marked, findings)), list(map(Note, stale))
