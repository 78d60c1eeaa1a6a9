"""Pick the hazards that explain each failure, by comparing the runs that failed and passed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.runner.steps import Execution, Result

#: Exceptions that Python code raises all the time without any help from the loader.
_ORDINARY = frozenset(
    {"ArithmeticError", "FileNotFoundError", "LookupError", "NameError", "PermissionError"}
    | {"SyntaxError", "TypeError", "MemoryError"}
)
_MOST_SUSPECTS = 3


@dataclass(frozen=True, eq=False)
class Observation:
    """One process, and the hazards in it."""

    execution: Execution
    hazards: tuple[Hazard, ...]

    def result_of(self, like: Result) -> Result | None:
        """How the same step ended here, if it ran."""
        results = self.execution.results
        return next((each for each in results if each.step.name == like.step.name), None)


@dataclass(frozen=True, eq=False)
class Failure:
    """A step that failed, and its likely causes: several when the runs cannot tell them apart."""

    order: tuple[str, ...]
    result: Result
    #: The same step passed in another run.
    passes_elsewhere: bool
    suspects: tuple[Hazard, ...]


def find_failures(observations: Sequence[Observation]) -> list[Failure]:
    """Each failure, the shortest orders first. What fails alone is reported for that run only."""
    failed = [
        (observation, result)
        for observation in sorted(observations, key=lambda each: len(each.execution.order))
        for result in observation.execution.failures
        if not _fails_alone(observation, result, observations)
    ]
    candidates = [_candidates(*each, observations) for each in failed]
    # A hazard that one failure points at is also the simplest account of that order's others.
    implicated = {
        (observation.execution.order, _identity(hazard))
        for (observation, result), hazards in zip(failed, candidates, strict=True)
        for hazard in hazards
        if _is_named(hazard, result) or _is_exercised(hazard, result)
    }
    failures = []
    for (observation, result), hazards in zip(failed, candidates, strict=True):
        order = observation.execution.order
        scores = [
            (
                result.step.target is None or result.step.target in hazard.affects,
                _is_named(hazard, result),
                _is_exercised(hazard, result),
                (order, _identity(hazard)) in implicated,
                hazard.risk,
            )
            for hazard in hazards
        ]
        best = [h for h, score in zip(hazards, scores, strict=True) if score == max(scores)]
        best.sort(key=lambda hazard: (not hazard.formats, -len(hazard.symbols)))
        passes = bool(_passing(result, observations))
        failures.append(Failure(order, result, passes, tuple(best[:_MOST_SUSPECTS])))
    return failures


def _fails_alone(observation: Observation, result: Result, others: Sequence[Observation]) -> bool:
    order = observation.execution.order
    return len(order) > 1 and any(
        len(other.execution.order) == 1
        and other.execution.order[0] in order
        and any(
            alone.step.name == result.step.name
            or (
                result.step.kind == "script" and alone.error and _symptom(alone) == _symptom(result)
            )
            for alone in other.execution.failures
        )
        for other in others
    )


def _passing(result: Result, observations: Sequence[Observation]) -> list[Observation]:
    return [o for o in observations if (same := o.result_of(result)) and same.outcome == "ok"]


def _candidates(
    observation: Observation, result: Result, observations: Sequence[Observation]
) -> list[Hazard]:
    passing = _passing(result, observations)
    permuted = [
        (other, _symptom(same) == _symptom(result))
        for other in observations
        if set(other.execution.order) == set(observation.execution.order)
        if (same := other.result_of(result))
    ]
    alike = [other for other, is_alike in permuted if is_alike]
    depends_on_order = bool(passing) or len(alike) < len(permuted)

    def is_innocent(hazard: Hazard) -> bool:
        """The step passes with it, or fails in just the same way without it."""
        return any(
            (other.rule, other.library, other.distributions)
            == (hazard.rule, hazard.library, hazard.distributions)
            and set(other.symbols) >= set(hazard.symbols)
            for each in passing
            for other in each.hazards
        ) or any(_identity(hazard) not in map(_identity, each.hazards) for each in alike)

    def is_plausible(hazard: Hazard) -> bool:
        if result.missing is not None:
            return False
        is_named = _is_named(hazard, result)
        if hazard.for_publisher:
            return is_named
        if depends_on_order:
            return is_named or _is_exercised(hazard, result) or hazard.risk >= Risk.POSSIBLE
        # Nothing to compare with. A script can name a library for any reason.
        is_scripts_own = (
            result.step.kind == "script" and result.error and "ImportError" not in result.error
        )
        if not is_scripts_own and (is_named or _is_exercised(hazard, result)):
            return True
        return hazard.risk is Risk.LIKELY and _ORDINARY.isdisjoint(result.error)

    return [
        hazard
        for hazard in observation.hazards
        if is_plausible(hazard) and (hazard.for_publisher or not is_innocent(hazard))
    ]


def _symptom(result: Result) -> tuple[str, str]:
    """A failure without the folders, times and addresses that differ from run to run."""
    return result.outcome, re.sub(r"/\S*/|0x[0-9a-f]+|\d+", "", result.detail)


def _identity(hazard: Hazard) -> tuple[str | None, frozenset[str]]:
    """The same for a hazard and its mirror image in the opposite order."""
    return hazard.library, frozenset(hazard.distributions)


def _is_named(hazard: Hazard, result: Result) -> bool:
    text = f"{result.detail}\n{result.output}"
    return any(
        re.search(rf"(?<![a-z0-9]){re.escape(clue)}(?![a-z])", text, re.IGNORECASE)
        for clue in hazard.clues
    )


def _is_exercised(hazard: Hazard, result: Result) -> bool:
    step = result.step
    if step.sample is None or step.sample.format not in hazard.formats:
        return False
    # The probe that belongs to no target is the standard library's.
    return step.target in hazard.affects if step.target else hazard.through_stdlib
