"""Add the findings on what the distributions bundle. They need only the report's inventory.

They come after the cache and the guard: they depend on the settings and on today's date, and no
guard can remove them.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from wheelguard.analysis import promises
from wheelguard.model import SEVERITIES, Copy, Distribution, Finding, Note, Report, Severity
from wheelguard.reporting import wheel_labels
from wheelguard.reporting.policy import denied_library, outdated_library, unlisted_license
from wheelguard.reporting.policy.denials import Denial
from wheelguard.reporting.policy.violation import Violation
from wheelguard.rules.finding_ids import identifier
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import counted, listing

Rule = Callable[[Distribution], Iterable[Violation]]


def with_policy_notes(report: Report) -> Report:
    """Add the notes on the targets' outdated and unlisted libraries."""
    targets = [dist for dist in report.distributions if dist.target]
    rules = (outdated_library.find, unlisted_license.find)
    return _extended(report, [each for rule in rules for each in _findings(rule, targets)], [])


def with_denied(report: Report, deny: Sequence[Denial]) -> Report:
    """Add the findings for ``deny``, in the targets and in what they load."""
    if not deny:
        return report
    dists = [dist for dist in report.distributions if not dist.is_neighbour]
    found = _findings(lambda dist: denied_library.find(dist, deny), dists)
    return _extended(report, list(found), list(denied_library.limits(dists, deny)))


def _severity(violation: Violation) -> Severity:
    if violation.rule != "denied-library":
        return "note"
    return "error" if violation.is_certain else "warning"


def _findings(rule: Rule, dists: Sequence[Distribution]) -> Iterator[Finding]:
    """Give one finding for each library of a distribution, for all its copies and wheels."""
    found = defaultdict(list)
    for dist in dists:
        for violation in rule(dist):
            found[dist.name, violation.library.name].append((dist, violation))
    for (name, library), every in found.items():
        worst = [pair for pair in every if pair[1].is_certain] or every
        violations, first = [violation for _, violation in worst], worst[0][1]
        libraries = (each.library for each in violations)
        copies = tuple(dict.fromkeys(Copy(name, e.name, e.version, e.file) for e in libraries))
        files = [each.library.file for dist, each in worst if dist is worst[0][0]]
        paragraphs = [
            first.summary,
            f"{first.explanation} The library is in {listing(list(dict.fromkeys(files)))}.",
        ]
        versions = {each.version for each in copies}
        if len(versions) > 1 and any(each.summary != first.summary for each in violations):
            paragraphs[0] += f", and {counted(len(versions) - 1, 'other version')}"
            paragraphs += _each_version(worst, [dist for dist in dists if dist.name == name])
        own_id = identifier(first.rule + ":undecided" * (not first.is_certain), library, [name])
        if not first.is_certain:
            paragraphs.append(
                f'If you know that the version is allowed, add an ignore with id = "{own_id}". '
                "An ignore by rule or library would also hide a later version that is denied."
            )
        finding = Finding(
            own_id,
            first.rule,
            _severity(first),
            promises.evidence(is_observed=False),
            "\n".join(map(one_line, paragraphs)),
            (name,),
            library,
            copies=copies,
            fixes=first.fixes,
            cause=identifier("cause", first.rule, [name]) if first.has_one_cause else own_id,
        )
        yield wheel_labels.with_wheels(finding, {dist.wheel for dist, _ in worst}, dists)


def _each_version(
    found: Sequence[tuple[Distribution, Violation]], wheels: Sequence[Distribution]
) -> Iterator[str]:
    """Tell each version of a library, with its platforms if there are several wheels."""
    for summary in dict.fromkeys(violation.summary for _, violation in found):
        own = wheel_labels.labels([dist for dist, each in found if each.summary == summary], wheels)
        yield f"In {listing(own, len(own))}, {summary}." if len(wheels) > 1 else f"{summary}."


def _extended(report: Report, findings: Sequence[Finding], notes: Sequence[Note]) -> Report:
    """Add findings and notes. A saved report keeps its own findings, unless they got worse."""

    def rank(finding: Finding) -> int:
        return SEVERITIES.index(finding.severity)

    saved = {each.id: each for each in report.findings}
    new = {e.id: e for e in findings if e.id not in saved or rank(e) < rank(saved[e.id])}
    every = sorted(
        [*(each for each in report.findings if each.id not in new), *new.values()], key=rank
    )
    notes = [note for note in notes if note.text not in report.notes]
    return dataclasses.replace(
        report,
        verdict=promises.verdict(every, is_complete=report.is_complete),
        findings=tuple(every),
        notes=(*report.notes, *(note.text for note in notes)),
        untested=(*report.untested, *(note.text for note in notes if note.kind == "untested")),
    )
