"""Add the findings on what the distributions bundle. They need only the report's inventory.

They come after the cache and the guard: they depend on the settings and on today's date, and no
guard can remove them.
"""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from wheelguard.analysis import promises
from wheelguard.model import SEVERITIES, Copy, Distribution, Finding, Note, Report
from wheelguard.reporting import wheel_labels
from wheelguard.reporting.policy import denied_library, outdated_library, unlisted_license
from wheelguard.reporting.policy.denials import Denial
from wheelguard.reporting.policy.violation import Violation
from wheelguard.rules.finding_ids import identifier
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import counted, listing

_PolicyRule = Callable[[Distribution], Iterable[Violation]]


@dataclass(frozen=True)
class _WheelViolation:
    """A violation, and the wheel or installed distribution that has it."""

    dist: Distribution
    violation: Violation


def with_policy_notes(report: Report) -> Report:
    """Add the notes on the targets' outdated and unlisted libraries."""
    targets = [dist for dist in report.distributions if dist.target]
    outdated = _apply_rule(outdated_library.find, targets)
    unlisted = _apply_rule(unlisted_license.find, targets)
    return _with_findings(report, outdated + unlisted)


def with_denied(report: Report, deny: Sequence[Denial]) -> Report:
    """Add the findings for ``deny``, in the targets and in what they load."""
    if not deny:
        return report
    dists = [dist for dist in report.distributions if not dist.is_neighbour]
    findings = _apply_rule(functools.partial(denied_library.find, deny=deny), dists)
    report = _with_findings(report, findings)
    return _with_notes(report, denied_library.limits(dists, deny))


def _apply_rule(rule: _PolicyRule, dists: Sequence[Distribution]) -> list[Finding]:
    """Return one finding for each library of a distribution, for all its copies and wheels."""
    by_library = defaultdict(list)
    for dist in dists:
        for violation in rule(dist):
            by_library[dist.name, violation.library.name].append(_WheelViolation(dist, violation))

    findings = []
    for cases in by_library.values():
        # Copies of an unknown version matter only while no copy is certain to break the rule.
        certain = [case for case in cases if case.violation.is_certain]
        findings.append(_finding(certain or cases, dists))
    return findings


def _finding(cases: Sequence[_WheelViolation], dists: Sequence[Distribution]) -> Finding:
    """Merge the violations for one library of one distribution."""
    name = cases[0].dist.name
    first = cases[0].violation
    wheels = [dist for dist in dists if dist.name == name]
    paragraphs = _paragraphs(cases, wheels)

    if first.is_certain:
        finding_id = identifier(first.rule, first.library.name, [name])
    else:
        # With an id of its own, an ignore for this finding hides no copy that is denied later.
        finding_id = identifier(f"{first.rule}:undecided", first.library.name, [name])
        paragraphs.append(
            f'If you know that the version is allowed, add an ignore with id = "{finding_id}". '
            "An ignore by rule or library would also hide a later version that is denied."
        )

    finding = Finding(
        id=finding_id,
        rule=first.rule,
        severity=first.severity,
        evidence=promises.evidence(is_observed=False),
        message="\n".join(one_line(paragraph) for paragraph in paragraphs),
        distributions=(name,),
        library=first.library.name,
        copies=tuple(dict.fromkeys(_copy(case) for case in cases)),
        fixes=first.fixes,
        cause=identifier("cause", first.rule, [name]) if first.has_one_cause else finding_id,
    )
    return wheel_labels.with_wheels(finding, {case.dist.wheel for case in cases}, wheels)


def _copy(case: _WheelViolation) -> Copy:
    library = case.violation.library
    return Copy(case.dist.name, library.name, version=library.version, file=library.file)


def _paragraphs(cases: Sequence[_WheelViolation], wheels: Sequence[Distribution]) -> list[str]:
    """Return the headline and the explanation, and a line for each version if there are several."""
    first = cases[0]
    headline = first.violation.summary
    files = dict.fromkeys(case.violation.library.file for case in cases if case.dist is first.dist)
    explanation = f"{first.violation.explanation} The library is in {listing(list(files))}."

    versions = {case.violation.library.version for case in cases}
    wheels_by_summary = defaultdict(list)
    for case in cases:
        wheels_by_summary[case.violation.summary].append(case.dist)
    # A summary that names no version is already true of all versions.
    if len(versions) == 1 or len(wheels_by_summary) == 1:
        return [headline, explanation]

    paragraphs = [f"{headline}, and {counted(len(versions) - 1, 'other version')}", explanation]
    for summary, affected in wheels_by_summary.items():
        if len(wheels) > 1:
            platforms = wheel_labels.labels(affected, wheels)
            paragraphs.append(f"In {listing(platforms, len(platforms))}, {summary}.")
        else:
            paragraphs.append(f"{summary}.")
    return paragraphs


def _with_findings(report: Report, findings: Sequence[Finding]) -> Report:
    """Add findings. A saved report keeps its own version of each, unless the new one is worse."""
    saved = {finding.id: finding for finding in report.findings}
    added = {}
    for finding in findings:
        old = saved.get(finding.id)
        if old is None or _severity_rank(finding) < _severity_rank(old):
            added[finding.id] = finding

    kept = [finding for finding in report.findings if finding.id not in added]
    merged = tuple(sorted([*kept, *added.values()], key=_severity_rank))
    verdict = promises.verdict(merged, is_complete=report.is_complete)
    return dataclasses.replace(report, verdict=verdict, findings=merged)


def _severity_rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)


def _with_notes(report: Report, notes: Iterable[Note]) -> Report:
    """Add the notes that a report does not have yet."""
    added = [note for note in notes if note.text not in report.notes]
    texts = tuple(note.text for note in added)
    untested = tuple(note.text for note in added if note.kind == "untested")
    return dataclasses.replace(
        report, notes=report.notes + texts, untested=report.untested + untested
    )
