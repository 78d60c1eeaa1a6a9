"""Mark the findings that the user already knows of, so that only the others fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wheelguard import guard
from wheelguard.analysis import promises
from wheelguard.model import SEVERITIES, Distribution, Finding, Report
from wheelguard.reporting.changes import changes, counterparts
from wheelguard.reporting.settings import Ignore
from wheelguard.rules.finding_ids import identifier

IN_BASELINE = "It is in the baseline."
#: How the reason starts for a finding that the installed guard removes.
BY_GUARD = f"{guard.NAME} "


def accept(report: Report, ignores: Sequence[Ignore], baseline: Report | None) -> Report:
    """Mark what is known. A finding that got more severe, or is about more libraries, is new.

    So is a finding that has spread to another of a release's wheels.
    """
    # What only the guard kept from failing is new again when the guard is lost.
    earlier = baseline.findings if baseline else ()
    known = {each.id: each for each in earlier if not each.accepted.startswith(BY_GUARD)}
    differences = tuple(changes(baseline, report)) if baseline else report.changes

    def is_known(finding: Finding) -> bool:
        return any(each.id in known and fits(each, known[each.id]) for each in _forms(finding))

    def fits(finding: Finding, old: Finding) -> bool:
        # An id is the same for all of a release's wheels, and whatever a global load exposes.
        needs = (c for c in differences if c.kind == "system-library" and not c.before)
        return (
            SEVERITIES.index(old.severity) <= SEVERITIES.index(finding.severity)
            and _libraries(finding) <= _libraries(old)
            and not (baseline and _has_spread(finding, report, old, baseline))
            and not any(
                c.name == finding.library and c.distribution in finding.distributions for c in needs
            )
        )

    def reason(finding: Finding) -> str:
        if ignore := next((each for each in ignores if any(map(each.fits, _forms(finding)))), None):
            return ignore.reason
        if known and is_known(finding) and not finding.accepted.startswith(BY_GUARD):
            return IN_BASELINE
        # A saved report keeps what it had, except where another baseline now has the say.
        return "" if baseline and finding.accepted == IN_BASELINE else finding.accepted

    findings = tuple(replace(each, accepted=reason(each)) for each in report.findings)
    verdict = promises.verdict(findings, is_complete=report.is_complete)
    return replace(report, verdict=verdict, findings=findings, changes=differences)


def _has_spread(finding: Finding, report: Report, old: Finding, baseline: Report) -> bool:
    """Tell whether a wheel has a finding that its counterpart in the baseline did not have."""
    if not old.wheels or old.severity != finding.severity:  # it names only its worst wheels
        return False
    before = _affected(old, baseline)
    pairs = (counterparts(baseline, dist) for dist in _affected(finding, report))
    return any(earlier and not any(each in before for each in earlier) for earlier in pairs)


def _affected(finding: Finding, report: Report) -> list[Distribution]:
    """Return the wheels that have a finding. If it names none of a party's, all of them have it."""
    found = []
    for party in finding.distributions:
        every = [dist for dist in report.distributions if dist.name == party]
        found += [dist for dist in every if dist.wheel in finding.wheels] or every
    return found


def _forms(finding: Finding) -> Iterator[Finding]:
    """Yield a finding, and what it was when its library had no signature and went by its file."""
    from wheelguard.inventory.signature import stem  # a cached scan needs no inventory

    yield finding
    own = [copy for copy in finding.copies if copy.library == finding.library]
    for name in {stem(copy.file) for copy in own}:
        copies = (replace(each, library=name) if each in own else each for each in finding.copies)
        earlier = identifier(finding.rule, name, finding.distributions)
        yield replace(finding, id=earlier, library=name, copies=tuple(copies))


def _libraries(finding: Finding) -> set[str]:
    return {copy.library for copy in finding.copies if copy.library}
