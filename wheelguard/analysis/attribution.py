"""Decide which hazard each failure is reported under, once the experiments have spoken."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.execution.records import Failure
from wheelguard.rules.finding_ids import identifier
from wheelguard.rules.hazard import Hazard


@dataclass(frozen=True, eq=False)
class Attribution:
    """A failure and the hazard that it is put down to. An unexplained failure has no hazard."""

    case: Case
    ranked: RankedFailure
    hazard: Hazard | None = None
    cause: Cause | None = None

    @property
    def modules(self) -> tuple[str, ...]:
        """The modules that had been imported when it failed."""
        step, order = self.ranked.failure.step, self.ranked.record.order
        end = order.index(str(step.target)) + 1 if step.kind == "import" else None
        return tuple(sorted(order[:end]))

    @property
    def id(self) -> str:
        """The id of its finding. It has neither lines nor numbers, which change."""
        failure = self.ranked.failure
        if self.hazard:
            return self.hazard.id
        traits: Sequence[str] = self.modules
        if self.ranked.record.is_command:  # enough that a baseline excuses no other failure
            site, said = failure.site, failure.symptom[1].partition("\n")[0]
            kind, colon, words = said.partition(":")
            said = kind.rpartition(".")[2] + colon + words if failure.classes else said
            owners = {each.name for each in site.native.values() if each.kind == "distribution"}
            traits = [site.location.file if site.location else "", said, *owners]
        return identifier("unexplained-failure", f"{failure.step.name} {failure.outcome}", traits)

    def failures(self) -> list[Failure]:
        """List the failures that this attribution is about. Others may have the same step."""
        if self.cause:
            return self.cause.left_in.failures
        caused = {f.key for cause in self.case.causes for f in cause.left_in.failures}
        return [
            each.failure for each in self.case.ranked_failures if each.failure.key not in caused
        ]


def attributions(cases: Sequence[Case]) -> list[list[Attribution]]:
    """Group the attributions by finding. The most telling comes first in each group."""
    groups: dict[str, list[Attribution]] = {}
    for attribution in (each for case in _reported(cases) for each in _attributions(case)):
        earlier = (key for key, group in groups.items() if _repeats(attribution, group[0]))
        groups.setdefault(next(earlier, attribution.id), []).append(attribution)

    def key(attribution: Attribution) -> tuple[bool, int, bool]:
        # A built-in probe says more about what broke than the user's script does.
        ranked = attribution.ranked
        return not attribution.cause, len(ranked.record.order), ranked.failure.step.kind == "script"

    return [sorted(group, key=key) if group[0].hazard else group for group in groups.values()]


def _reported(cases: Sequence[Case]) -> Sequence[Case]:
    """Choose between the user's command and the import orders that stand in for it."""
    command = next((case for case in cases if case.record.is_command), None)
    if command is None:
        return cases
    suspects = {hazard.id for hazard in command.suspects}
    stand_ins = [
        case
        for case in cases
        if case.is_same_failure or (case.command and suspects & {b.id for b in _attributions(case)})
    ]
    has_run = command.tally.failed > 1
    is_decided = command.causes or command.is_no_conflict(command.ranked_failures[0].failure)
    if is_decided or (has_run and not any(case.causes for case in stand_ins)):
        return [command]
    return stand_ins or [command]


def _attributions(case: Case) -> Iterator[Attribution]:
    for ranked in case.ranked_failures:
        if case.passing and ranked.failure.key not in case.passing.ignored:
            for cause in case.causes:
                failure = (
                    cause.failure
                    if case.causes[1:] and not case.record.is_command
                    else ranked.failure
                )
                shown = dataclasses.replace(ranked, failure=failure)
                yield Attribution(case, shown, cause.hazard, cause)
            continue
        kept = tuple(each for each in ranked.suspects if _is_left(case, ranked, each))
        revised = dataclasses.replace(ranked, suspects=kept)
        yield from (Attribution(case, revised, case.hazards.get(each.id, each)) for each in kept)
        if not kept:
            yield Attribution(case, revised)


def _is_left(case: Case, ranked: RankedFailure, suspect: Hazard) -> bool:
    """Say whether a suspect has outlasted the experiments. An undo can be incomplete."""
    if case.is_flaky:  # a command gets no input when it is run again, so it may well pass then
        return bool(case.record.is_command) or case.tally.failed > 1
    if not (suspect.undo and case.stays(ranked.failure)):
        return True
    return not (case.is_undone_whole or ranked.is_indirect or case.tally.passed)


def _repeats(attribution: Attribution, earlier: Attribution) -> bool:
    """Say whether an unexplained failure belongs to the finding of an earlier one."""
    if attribution.hazard or earlier.hazard:
        return False
    is_same_step = attribution.ranked.failure.step.name == earlier.ranked.failure.step.name
    is_within = set(earlier.modules) <= set(attribution.modules)
    return earlier.modules == attribution.modules or (is_same_step and is_within)
