"""Mark the findings that the user already knows of, so that only the others fail."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace

from wheelguard import guard
from wheelguard.analysis import promises
from wheelguard.inventory.signature import stem
from wheelguard.model import SEVERITIES, Distribution, Finding, Report
from wheelguard.reporting.changes import changes, counterparts
from wheelguard.reporting.recorded_failures import failures_in
from wheelguard.reporting.settings import Ignore
from wheelguard.rules.finding_ids import identifier
from wheelguard.text.prose import listing

IN_BASELINE = "It is in the baseline."
#: How the reason starts for a finding that the installed guard removes.
BY_GUARD = f"{guard.NAME} "
_UNEXPLAINED = "unexplained-failure"
_MOST_PROBES_NAMED = 4


def accept(report: Report, ignores: Sequence[Ignore], baseline: Report | None) -> Report:
    """Mark the findings that an ignore or the baseline accepts, and decide the verdict again."""
    known = None
    if baseline is not None:
        report = replace(report, changes=tuple(changes(baseline, report)))
        known = _KnownFindings(baseline, report)

    findings = tuple(
        replace(finding, accepted=_reason(finding, ignores, known)) for finding in report.findings
    )
    has_error = any(finding.severity == "error" and not finding.accepted for finding in findings)
    if report.unreached and not has_error:
        report = _as_incomplete(report)
    verdict = promises.verdict(findings, is_complete=report.is_complete)
    return replace(report, verdict=verdict, findings=findings)


def _as_incomplete(report: Report) -> Report:
    """Keep a job from passing whose probes have not run. Accepting a failure does not run them."""
    note = (
        f"{listing(report.unreached, _MOST_PROBES_NAMED)} did NOT run, because an earlier step "
        "failed. Leave out the target that fails, or choose an order that works."
    )
    if note in report.notes:  # a saved report has been here before
        return report
    return replace(
        report, is_complete=False, notes=(*report.notes, note), untested=(*report.untested, note)
    )


def _reason(finding: Finding, ignores: Sequence[Ignore], known: _KnownFindings | None) -> str:
    """Return why a finding is accepted, or an empty string if the finding counts."""
    if reason := _own_reason(finding, ignores, known):
        return reason
    # To learn the cause of failures that the user has accepted does not make them new.
    reasons = [_own_reason(replaced, ignores, known) for replaced in _replaced_by(finding)]
    return reasons[0] if reasons and all(reasons) else ""


def _replaced_by(finding: Finding) -> list[Finding]:
    """Return the findings that a check which tries no other release has in place of one."""
    return [
        replace(finding, **asdict(replaced), accepted="", replaces=())
        for replaced in finding.replaces
    ]


def _own_reason(finding: Finding, ignores: Sequence[Ignore], known: _KnownFindings | None) -> str:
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
        recorded = [old for old in baseline.findings if not _is_guarded(old)]
        self._by_id = {_lasting_id(old): old for old in recorded}
        for old in recorded:
            for replaced in _replaced_by(old):
                self._by_id.setdefault(_lasting_id(replaced), replaced)
        self._failures = list(failures_in(baseline.runs))

    def includes(self, finding: Finding) -> bool:
        """Tell whether the baseline has a finding, and the finding has not become worse."""
        if not self._by_id:
            return False
        for form in _with_earlier_names(finding):
            old = self._by_id.get(form.id)
            if old is not None and not self._has_become_worse(form, old):
                return not self._fails_in_a_new_way(finding, old)
        return False

    def _fails_in_a_new_way(self, finding: Finding, old: Finding) -> bool:
        """Tell whether the runs of a finding have a failure that the baseline has not recorded."""
        # A scan runs nothing, so it has predicted whatever failure the hazard gives.
        if not _is_failure(finding) or not self._baseline.runs:
            return False

        # A new failure that has a finding of its own says nothing about this finding.
        orders = set(finding.orders)
        for other in self._report.findings:
            if any(replaced.id == finding.id for replaced in other.replaces):
                continue  # its failures are the very ones that are in question
            if other.severity == "error" and not self._has_id_of(other):
                orders.difference_update(other.orders)

        has_known_cause = old.rule != _UNEXPLAINED
        for failure in failures_in(run for run in self._report.runs if run.order in orders):
            if not any(
                failure.is_same_as(known, has_known_cause=has_known_cause)
                for known in self._failures
            ):
                return True
        return False

    def _has_id_of(self, finding: Finding) -> bool:
        return any(form.id in self._by_id for form in _with_earlier_names(finding))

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


def _is_failure(finding: Finding) -> bool:
    """Tell whether a finding stands for the failures of its orders, and not just for a hazard."""
    if finding.severity == "error" or finding.evidence == "proven":
        return True
    return finding.rule == _UNEXPLAINED


def _lasting_id(finding: Finding) -> str:
    """Return the id by which a baseline knows a finding. The failures are compared separately."""
    if finding.rule == _UNEXPLAINED and finding.cause:
        return finding.cause
    return finding.id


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
    """Return a finding, and its forms with the ids that earlier releases gave it.

    Release 0.1.0 gave an unexplained failure the id that is now its ``cause``.

    A library with no signature is named after its file, and the name is part of the finding's id.
    An ignore or a baseline with that name must still apply when wheelguard gains the signature.
    """
    own_copies = [copy for copy in finding.copies if copy.library == finding.library]
    forms = [finding, replace(finding, id=_lasting_id(finding))]
    for name in sorted({stem(copy.file) for copy in own_copies}):
        copies = tuple(
            replace(copy, library=name) if copy in own_copies else copy for copy in finding.copies
        )
        earlier_id = identifier(finding.rule, name, finding.distributions)
        forms.append(replace(finding, id=earlier_id, library=name, copies=copies))
    return forms


def _library_names(finding: Finding) -> set[str]:
    return {copy.library for copy in finding.copies if copy.library}
