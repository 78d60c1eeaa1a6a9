"""Mark the findings that the user already knows of, so that only the others fail."""

from __future__ import annotations

from collections.abc import Sequence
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
    """Mark the findings that an ignore or the baseline accepts, and decide the verdict again."""
    known = None
    if baseline is not None:
        report = replace(report, changes=tuple(changes(baseline, report)))
        known = _KnownFindings(baseline, report)

    findings = tuple(
        replace(finding, accepted=_reason(finding, ignores, known)) for finding in report.findings
    )
    verdict = promises.verdict(findings, is_complete=report.is_complete)
    return replace(report, verdict=verdict, findings=findings)


def _reason(finding: Finding, ignores: Sequence[Ignore], known: _KnownFindings | None) -> str:
    """Return why a finding is accepted, or an empty string if the finding counts."""
    for ignore in ignores:
        if any(ignore.fits(form) for form in _with_earlier_names(finding)):
            return ignore.reason

    if known is None or _is_guarded(finding):
        return finding.accepted
    if known.includes(finding):
        return IN_BASELINE
    # A saved report may have been compared with another baseline, which no longer applies.
    if finding.accepted == IN_BASELINE:
        return ""
    return finding.accepted


def _is_guarded(finding: Finding) -> bool:
    """Tell whether a guard removes a finding. A saved report records that only in the reason."""
    return finding.accepted.startswith(BY_GUARD)


class _KnownFindings:
    """Decides which findings of a report its baseline has too."""

    def __init__(self, baseline: Report, report: Report) -> None:
        self._baseline = baseline
        self._report = report
        # A finding that only the guard kept from failing is new again when the guard is lost.
        self._by_id = {old.id: old for old in baseline.findings if not _is_guarded(old)}

    def includes(self, finding: Finding) -> bool:
        """Tell whether the baseline has a finding, and the finding has not become worse."""
        if not self._by_id:
            return False
        for form in _with_earlier_names(finding):
            old = self._by_id.get(form.id)
            if old is not None and not self._has_become_worse(form, old):
                return True
        return False

    def _has_become_worse(self, finding: Finding, old: Finding) -> bool:
        if SEVERITIES.index(finding.severity) < SEVERITIES.index(old.severity):
            return True
        # A global load keeps its id whichever libraries it exposes.
        if not _library_names(finding) <= _library_names(old):
            return True
        # An id is also the same for all wheels of a release.
        if self._has_spread(finding, old):
            return True
        return self._is_about_a_new_need(finding)

    def _has_spread(self, finding: Finding, old: Finding) -> bool:
        """Tell whether a wheel has a finding that its counterpart in the baseline did not have."""
        # A finding that names no wheels was in all of them.
        if not old.wheels:
            return False
        # A finding names only the wheels in which it is most severe, so the lists do not compare.
        if old.severity != finding.severity:
            return False

        affected_before = _affected_wheels(old, self._baseline)
        for dist in _affected_wheels(finding, self._report):
            earlier = counterparts(self._baseline, dist)
            if earlier and not any(wheel in affected_before for wheel in earlier):
                return True
        return False

    def _is_about_a_new_need(self, finding: Finding) -> bool:
        """Tell whether a party has begun to need the finding's library from outside."""
        for change in self._report.changes:
            if change.kind != "system-library" or change.before:
                continue
            if change.name == finding.library and change.distribution in finding.distributions:
                return True
        return False


def _affected_wheels(finding: Finding, report: Report) -> list[Distribution]:
    """Return the wheels that have a finding."""
    affected = []
    for party in finding.distributions:
        wheels = [dist for dist in report.distributions if dist.name == party]
        named = [dist for dist in wheels if dist.wheel in finding.wheels]
        # A finding names a party's wheels only if some of them do not have it.
        affected.extend(named or wheels)
    return affected


def _with_earlier_names(finding: Finding) -> list[Finding]:
    """Return a finding, and its forms from before its library had a signature.

    A library with no signature is named after its file, and the name is part of the finding's id.
    An ignore or a baseline with that name must still apply when wheelguard gains the signature.
    """
    # Imported here because a cached scan does not need the inventory.
    from wheelguard.inventory.signature import stem

    own_copies = [copy for copy in finding.copies if copy.library == finding.library]
    forms = [finding]
    for name in sorted({stem(copy.file) for copy in own_copies}):
        copies = tuple(
            replace(copy, library=name) if copy in own_copies else copy for copy in finding.copies
        )
        earlier_id = identifier(finding.rule, name, finding.distributions)
        forms.append(replace(finding, id=earlier_id, library=name, copies=copies))
    return forms


def _library_names(finding: Finding) -> set[str]:
    return {copy.library for copy in finding.copies if copy.library}
