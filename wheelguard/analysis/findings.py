"""Turn hazards and failures into findings. ``fixes.py`` then sorts and adds their fixes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.imports import AroundImport, ImportFirst
from wheelguard.actions.packages import PinAnotherRelease, PinWithinBound
from wheelguard.analysis import messages, promises
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.fixes import Conclusion, ProposedFix, repairs
from wheelguard.analysis.reorder import put_right
from wheelguard.analysis.severity import (
    FoundHazard,
    Readers,
    failure_severity,
    hazard_severity,
    why_the_loader_must_fix,
)
from wheelguard.execution.records import Order
from wheelguard.model import SEVERITIES, Evidence, Finding, ReplacedFinding, Severity
from wheelguard.rules.hazard import Hazard, Risk, SharedStateHazard
from wheelguard.text.prose import listing

#: A summary that starts with any other word starts with a name, which keeps its case.
_ORDINARY_FIRST_WORDS = ("the", "two", "importing", "static")


def hazard_finding(occurrences: Sequence[FoundHazard], readers: Readers) -> Conclusion:
    """Make the finding for a hazard that no failure is put down to, from all its occurrences."""
    severities = [hazard_severity(found, readers) for found in occurrences]
    rated = list(zip(occurrences, severities, strict=True))
    worst, severity = max(rated, key=lambda pair: _weight(*pair))
    alike = [found for found, other in rated if worst.is_observed or other == severity]

    hazard = worst.hazard
    headline = hazard.summary
    if not worst.is_observed:
        parties = list(hazard.distributions)
        for found in alike:
            parties += found.hazard.distributions
        hazard = dataclasses.replace(hazard, distributions=tuple(dict.fromkeys(parties)))
        if hazard.reorder:
            headline += f" when {hazard.reorder[1]} is imported first"

    closing = ""
    if severity != "note" and _needs_unknown_release(hazard):
        closing = readers.fix_hint.pins_text_without_failure()

    is_seen = worst.is_observed and not worst.is_from_files and not worst.is_modelled
    return _conclusion(
        hazard,
        severity=severity,
        evidence=promises.evidence(is_observed=is_seen),
        paragraphs=[headline, _explanation(worst, alike), closing],
        orders=[found.order for found in alike if found.order],
        fixes=[ProposedFix(action) for action in _untested_actions(worst, alike)],
    )


def _needs_unknown_release(hazard: Hazard) -> bool:
    """Say whether two releases do not fit, and no bound is known for either."""
    if hazard.rule != "version-mismatch":
        return False
    if any(isinstance(action, PinWithinBound) for action in hazard.fixes):
        return False
    return any(isinstance(action, PinAnotherRelease) for action in hazard.fixes)


def _weight(found: FoundHazard, severity: Severity) -> tuple[int, Risk, bool, bool, int]:
    hazard = found.hazard
    return (
        -SEVERITIES.index(severity),
        hazard.risk,
        found.is_reached,
        not hazard.is_mild,
        len(hazard.distributions),
    )


def _explanation(worst: FoundHazard, alike: Sequence[FoundHazard]) -> str:
    explanation = worst.hazard.explanation
    at_risk: list[str] = []
    for found in alike:
        at_risk += _at_risk(found.hazard)
    if at_risk:
        explanation += f" That puts {listing(list(dict.fromkeys(at_risk)))} at risk."
    if not worst.is_reached:
        explanation += " This needs code that a plain import does not seem to run."
    return explanation


def _untested_actions(worst: FoundHazard, alike: Sequence[FoundHazard]) -> list[FixAction]:
    actions = list(worst.hazard.fixes)
    if not worst.is_reached:  # code around the import does nothing for a later call
        actions = [action for action in actions if not isinstance(action, AroundImport)]
    if pair := worst.hazard.reorder:
        # Advice to swap two imports is no use when the other order has the same hazard.
        swapped = pair[1], pair[0]
        if all(found.hazard.reorder != swapped for found in alike):
            actions.append(put_right(pair, worst.order))
    return actions


def failure_finding(
    group: Sequence[Attribution], fixes: Sequence[ProposedFix], readers: Readers, closing: str
) -> Conclusion:
    """Make the finding for some failures with one cause. ``closing`` ends its message."""
    error = group[0]
    case = error.case
    orders = [attribution.ranked.record.order for attribution in group]
    if case.command:
        orders.insert(0, case.command.record.order)
    hazard = error.hazard
    if hazard is None or hazard.reorder is None:
        fixes = [fix for fix in fixes if not _is_unconfirmed_order(fix)]
    if hazard is None:
        return _unexplained(error, orders, fixes, readers, closing)

    # A proof on the imports alone holds for the user's command only if both fail alike.
    is_proven = error.cause is not None and (case.command is None or case.is_same_failure)
    paragraphs = _failure_paragraphs(error, hazard, readers, is_proven=is_proven)
    if error.cause and error.cause.symbols:
        hazard = dataclasses.replace(hazard, symbols=tuple(sorted(error.cause.symbols)))
    hazard = _with_victims(hazard, group)
    severity = failure_severity(case, hazard.distributions, readers)
    if severity == "error" and (reason := why_the_loader_must_fix(hazard, fixes, readers)):
        severity = "warning"
        paragraphs.append(reason)
    return _conclusion(
        hazard,
        severity=severity,
        evidence=promises.evidence(is_observed=True, is_proven=is_proven),
        paragraphs=[*paragraphs, closing],
        orders=orders,
        fixes=fixes,
        reproduction=case.reproduction,
    )


def with_replaced(conclusion: Conclusion, groups: Sequence[Sequence[Attribution]]) -> Conclusion:
    """Record which findings some earlier groups of the same failures would have given."""
    replaced = tuple(_as_replaced(group) for group in groups)
    if all(earlier.id == conclusion.finding.id for earlier in replaced):
        return conclusion
    finding = dataclasses.replace(conclusion.finding, replaces=replaced)
    return dataclasses.replace(conclusion, finding=finding)


def _as_replaced(group: Sequence[Attribution]) -> ReplacedFinding:
    error = group[0]
    if error.hazard is None:
        parties = _unexplained_parties(error)
        return ReplacedFinding(error.id, "unexplained-failure", parties, cause=error.cause_id)
    hazard = _with_victims(error.hazard, group)
    return ReplacedFinding(
        hazard.id, hazard.rule, hazard.distributions, hazard.library, hazard.cause
    )


def _with_victims(hazard: Hazard, group: Sequence[Attribution]) -> Hazard:
    if hazard.identity.subjects or hazard.signs.is_decisive:
        # Such a hazard does not always know whom it hurts.
        return dataclasses.replace(hazard, distributions=_parties(hazard, group))
    return hazard


def _is_unconfirmed_order(fix: ProposedFix) -> bool:
    """An order that no rule advises is only a guess, and is shown only if it works."""
    return isinstance(fix.action, ImportFirst) and not fix.ruling.is_verified


def _failure_paragraphs(
    error: Attribution, hazard: Hazard, readers: Readers, *, is_proven: bool
) -> list[str]:
    case = error.case
    shown = error.ranked
    if case.command and not case.is_same_failure:
        shown = case.command
    headline = messages.headline(shown, hazard, is_proven=is_proven)
    ending = messages.ending(case)
    cause = hazard.explanation
    if hazard.summary not in headline:
        cause = f"{_as_sentence(hazard.summary)} {cause}"
    if error.cause:
        certainty = messages.proof(case, error.cause)
    else:
        certainty = messages.doubts(case, error.ranked, can_test=not readers.has_coped)

    if case.command and hazard.signs.is_decisive and not shown.record.is_command:
        return [headline, cause, ending, certainty]
    return [headline, ending, cause, certainty]


def _as_sentence(summary: str) -> str:
    if summary.partition(" ")[0] in _ORDINARY_FIRST_WORDS:
        summary = summary[0].upper() + summary[1:]
    return f"{summary}."


def _at_risk(hazard: Hazard) -> tuple[str, ...]:
    return hazard.at_risk if isinstance(hazard, SharedStateHazard) else ()


def _parties(hazard: Hazard, group: Sequence[Attribution]) -> tuple[str, ...]:
    """Name a hazard's parties and the packages that failed, but none that was only at risk."""
    victims = []
    running: set[str] = set()
    for attribution in group:
        failure = attribution.ranked.failure
        if victim := attribution.ranked.record.targets.get(failure.step.target or ""):
            victims.append(victim.name)
        site = failure.site
        running.update(owner.name for owner in (*site.called, *site.used, *site.native.values()))

    at_risk = set(_at_risk(hazard))
    spared = at_risk - running - set(victims)
    if not victims and spared == at_risk:  # the failure does not tell whose it is
        spared = set()
    names = dict.fromkeys([*hazard.distributions, *victims])
    return tuple(name for name in names if name not in spared)


def _unexplained_parties(error: Attribution) -> tuple[str, ...]:
    record = error.ranked.record
    if record.is_command:
        site = (error.case.command or error.ranked).failure.site
        involved = set(site.native.values()) or site.called | site.used
        owners = [dist for dist in record.targets.values() if dist in involved]
    else:
        owners = [record.targets[name] for name in error.modules]
    return tuple(dict.fromkeys(owner.name for owner in owners if owner))


def _unexplained(
    error: Attribution,
    orders: Sequence[Order],
    fixes: Sequence[ProposedFix],
    readers: Readers,
    closing: str,
) -> Conclusion:
    case = error.case
    site = (case.command or error.ranked).failure.site
    parties = _unexplained_parties(error)

    known = messages.unexplained(case, error.ranked, can_test=not readers.has_coped)
    text = f"{messages.ending(case)} {known}".strip()
    # The closing words after a verified fix are about ``fix``, which needs to know the cause.
    if closing and not any(fix.ruling.is_verified for fix in fixes):
        text += f"\n{closing}"
    finding = Finding(
        id=error.id,
        rule="unexplained-failure",
        severity=failure_severity(case, parties, readers),
        evidence=promises.evidence(is_observed=True),
        message=f"{messages.headline(error.ranked)}\n{text}",
        distributions=parties,
        location=site.location if case.is_about_a_command else None,
        orders=tuple(dict.fromkeys(orders)),
        reproduction=case.reproduction,
        cause=error.cause_id,
    )
    return Conclusion(finding, fixes)


def _conclusion(
    hazard: Hazard,
    *,
    severity: Severity,
    evidence: Evidence,
    paragraphs: Iterable[str],
    orders: Iterable[Order],
    fixes: Sequence[ProposedFix],
    reproduction: str = "",
) -> Conclusion:
    finding = Finding(
        id=hazard.id,
        rule=hazard.rule,
        severity=severity,
        evidence=evidence,
        message="\n".join(paragraph for paragraph in paragraphs if paragraph),
        distributions=hazard.distributions,
        library=hazard.library,
        symbols=hazard.symbols,
        copies=hazard.copies,
        location=hazard.location,
        orders=tuple(dict.fromkeys(orders)),
        reproduction=reproduction,
        cause=hazard.cause,
    )
    return Conclusion(finding, fixes, repairs(hazard))
