"""Turn a change of releases that ends a failure into the failure's proven cause.

This does not search. The caller has the releases: from an index, or from an earlier lock file.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence

from wheelguard.actions.earlier_releases import HoldBack
from wheelguard.actions.packages import Pin
from wheelguard.analysis.attribution import attributions
from wheelguard.analysis.cases import Case
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.release_suspects import failing_code, native_dependencies
from wheelguard.environment.distribution import Dist
from wheelguard.install.other_releases import requirement_name
from wheelguard.rules.hazard import Hazard, Risk, Scope
from wheelguard.text.prose import listing, versioned


def prove_release(
    case: Case,
    judge: Judge,
    pin: Pin,
    remark: str = "",
    ignored: frozenset[Hashable] = frozenset(),
    *,
    partner: str = "",
) -> bool:
    """Test whether the releases that a pin replaces cause a failure, and if so, record that.

    Each of the pin's requirements has to be needed, which is for the caller to find out. The cause
    gets the pin as a fix, and ``remark`` in its explanation. A cause that is proven already stays,
    and then only gets the fix. ``ignored`` are the keys of the failures that have another reason.
    ``partner`` names a distribution with another release of which the job has passed too.
    """
    if case.causes:
        for cause in case.causes:
            cause.hazard = _with_pin(cause.hazard, pin, remark)
        return False

    hazard = _explaining_suspect(case, pin) or _mismatch(case, pin, partner)
    hazard = dataclasses.replace(_with_pin(hazard, pin, remark), undo=pin.experiment())
    return judge.prove_release(case, hazard, pin, ignored)


def share_cause(proven: Case, cases: Sequence[Case], judge: Judge) -> None:
    """Put the same failure in other orders down to a proven release, if its pin ends it there."""
    if not proven.causes or proven.passing is None:
        return
    hazard = proven.causes[0].hazard
    pinned = proven.passing.variant
    keys = {failure.key for failure in proven.failures} - proven.ignored
    for case in cases:
        if case.causes or keys.isdisjoint(failure.key for failure in case.failures):
            continue
        if any(suspect.id == hazard.id for suspect in case.suspects):
            continue
        series = judge.series(case, pinned.title, pinned.experiment, proven.ignored)
        if not judge.seems_to_pass(proven, series):
            continue
        case.hazards[hazard.id] = hazard
        case.ranked_failures = [
            dataclasses.replace(ranked, suspects=(hazard,))
            if ranked.failure.key in keys
            else ranked
            for ranked in case.ranked_failures
        ]


def _with_pin(hazard: Hazard, pin: Pin, remark: str) -> Hazard:
    """Put a pin in place of a hazard's vaguer advice to change a release."""
    fixes = [action for action in hazard.fixes if action.kind != "pin"]
    explanation = f"{hazard.explanation} {remark}".strip()
    return dataclasses.replace(hazard, fixes=(pin, *fixes), explanation=explanation)


def _explaining_suspect(case: Case, pin: Pin) -> Hazard | None:
    """Return the hazard under which a rule reports the failure, if the pin bears on it."""
    moved = {requirement_name(wheel) for wheel in (*pin.requirements, *pin.along)}
    for error, *_ in attributions([case]):
        hazard = error.hazard
        if hazard is None:
            continue
        if hazard.undo and case.stays(error.ranked.failure):
            continue  # to undo it did not help
        if hazard.signs.is_decisive or not moved.isdisjoint(hazard.distributions):
            return hazard
    return None


def _mismatch(case: Case, pin: Pin, partner: str) -> Hazard:
    """Describe releases that do not fit, where only the experiment is known."""
    assert case.holder.environment is not None
    installed = case.holder.environment.site.distributions
    names = [requirement_name(requirement) for requirement in pin.requirements]
    moved = [installed[name] for name in names if name in installed]
    if isinstance(pin, HoldBack):
        names += pin.dropped
        moved += [installed[name] for name in pin.dropped]
    running = failing_code(case.ranked_failures[0])
    failing = running[:1]
    if failing and moved == failing:
        # The failing package itself has moved, so the other party is one that it uses or that
        # has called it.
        callers = [dist for dist in running if failing[0].name in dist.requires]
        parties = [*failing, installed[partner]] if partner else [*failing, *callers[:1]]
    else:
        parties = list(dict.fromkeys([*moved, *failing]))

    explanation = f"The failure comes and goes with the release of {listing(names, len(names))}."
    if len(parties) > 1:
        summary = f"{_releases(parties)} do not work together"
    elif parties:
        summary = f"{_releases(parties)} does not work in this environment"
        if used := native_dependencies(parties[0], case):
            explanation += f" {parties[0].name} uses the native code of {_releases(used)}."
            parties += used[:1]
    else:
        summary = f"the environment lacks {listing(names)}"
    return Hazard(
        rule="version-mismatch",
        risk=Risk.LIKELY,
        summary=summary,
        explanation=explanation,
        distributions=tuple(dist.name for dist in parties) or tuple(names),
        scope=Scope.PROCESS,
    )


def _releases(dists: Sequence[Dist]) -> str:
    return listing([versioned(dist.name, dist.version) for dist in dists])
