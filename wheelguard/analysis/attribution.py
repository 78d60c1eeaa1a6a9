"""Decide which hazard each failure is reported under, after the experiments have run."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.analysis import failure_gist
from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.execution.records import Failure
from wheelguard.rules.finding_ids import identifier
from wheelguard.rules.hazard import Hazard


@dataclass(frozen=True, eq=False)
class Attribution:
    """A failure and the hazard that it is reported under. An unexplained failure has no hazard."""

    case: Case
    ranked: RankedFailure
    hazard: Hazard | None = None
    #: The proof, if the experiments showed that the hazard causes the failure.
    cause: Cause | None = None
    #: The further unexplained failures that the same finding stands for.
    alongside: tuple[Failure, ...] = ()

    @property
    def modules(self) -> tuple[str, ...]:
        """The modules that had been imported at the time of the failure, sorted by name."""
        step = self.ranked.failure.step
        imported = self.ranked.record.order
        if step.kind == "import":
            assert step.target is not None
            imported = imported[: imported.index(step.target) + 1]
        return tuple(sorted(imported))

    @property
    def id(self) -> str:
        """The id of the finding. It depends on no line or number, since those change.

        An unexplained failure's id has its message, so that an ``ignore`` accepts no other failure.
        """
        if self.hazard or self.ranked.record.is_command:
            return self.cause_id
        gists = {_gist(failure) for failure in (self.ranked.failure, *self.alongside)}
        return identifier("unexplained-failure", self.cause_id, gists)

    @property
    def cause_id(self) -> str:
        """The id of the hazard, or else of the failing step with its imports."""
        if self.hazard:
            return self.hazard.id

        failure = self.ranked.failure
        subjects = _command_subjects(failure) if self.ranked.record.is_command else self.modules
        return identifier("unexplained-failure", f"{failure.step.name} {failure.outcome}", subjects)

    def failures(self) -> list[Failure]:
        """List the failures that this attribution is about. Others may have the same step."""
        if self.cause:
            return self.cause.left_in.failures

        explained: set[Hashable] = set()
        for cause in self.case.causes:
            explained.update(failure.key for failure in cause.left_in.failures)
        return [failure for failure in self.case.failures if failure.key not in explained]


def _gist(failure: Failure) -> str:
    parts = [failure.step.name, failure.outcome]
    if failure.outcome != "timeout":
        parts += [failure_gist.words(failure.summary), failure_gist.of_stack(failure.stack)]
    return "\n".join(parts)


def _command_subjects(failure: Failure) -> tuple[str, ...]:
    """Describe a command's failure closely enough that a baseline excuses no other failure."""
    site = failure.site
    file = site.location.file if site.location else ""

    _, detail = failure.symptom
    message = detail.partition("\n")[0]
    if failure.classes:
        # Keep the name of the exception's class, without its module.
        class_path, colon, words = message.partition(":")
        message = class_path.rpartition(".")[2] + colon + words

    owners = {owner.name for owner in site.native.values() if owner.kind == "distribution"}
    return (file, message, *owners)


def attributions(cases: Sequence[Case]) -> list[list[Attribution]]:
    """Group the attributions by finding. The most informative comes first in each group."""
    groups: dict[str, list[Attribution]] = {}
    for case in _cases_to_report(cases):
        for attribution in _attributions_of(case):
            groups.setdefault(_finding_id(attribution, groups), []).append(attribution)

    for group in groups.values():
        if group[0].hazard:
            group.sort(key=_most_informative_first)
        else:
            # The first gives the finding its id, and must stay.
            others = tuple(attribution.ranked.failure for attribution in group[1:])
            group[0] = dataclasses.replace(group[0], alongside=others)
    return list(groups.values())


def _most_informative_first(attribution: Attribution) -> tuple[bool, int, bool]:
    is_unproven = attribution.cause is None
    import_count = len(attribution.ranked.record.order)
    # A built-in probe says more about what broke than the user's script does.
    is_script = attribution.ranked.failure.step.kind == "script"
    return is_unproven, import_count, is_script


def _finding_id(attribution: Attribution, groups: Mapping[str, Sequence[Attribution]]) -> str:
    """Return the id of the earlier finding that an attribution repeats, or else its own id."""
    for finding_id, group in groups.items():
        if _repeats(attribution, group[0]):
            return finding_id
    return attribution.cause_id


def _repeats(attribution: Attribution, earlier: Attribution) -> bool:
    """Say whether an unexplained failure belongs to the finding of an earlier failure."""
    if attribution.hazard or earlier.hazard:
        return False
    if attribution.modules == earlier.modules:
        return True
    # With further imports, only a failure of the same step is the same problem.
    if attribution.ranked.failure.step.name != earlier.ranked.failure.step.name:
        return False
    return set(earlier.modules) <= set(attribution.modules)


def _cases_to_report(cases: Sequence[Case]) -> Sequence[Case]:
    """Choose between the user's command and the import orders that stand in for the command."""
    command = next((case for case in cases if case.record.is_command), None)
    if command is None:
        return cases

    # What the experiments showed on the command itself outweighs any import order.
    if command.causes or command.is_no_conflict(command.failures[0]):
        return [command]

    stand_ins = [case for case in cases if _stands_in_for(case, command)]
    if not stand_ins:
        return [command]
    if any(case.causes for case in stand_ins):
        return stand_ins
    if command.tally.failed > 1:
        # Nothing is proven on either, and the command was run again and failed again.
        return [command]
    return stand_ins


def _stands_in_for(case: Case, command: Case) -> bool:
    """Say whether an import order fails as the command does, or because of one of its suspects."""
    if case.is_same_failure:
        return True
    if case.command is None:
        return False
    suspect_ids = {hazard.id for hazard in command.suspects}
    return any(attribution.id in suspect_ids for attribution in _attributions_of(case))


def _attributions_of(case: Case) -> list[Attribution]:
    found = []
    for ranked in case.ranked_failures:
        if case.passing and ranked.failure.key not in case.ignored:
            found += _to_proven_causes(case, ranked)
        else:
            found += _to_suspects(case, ranked)
    return found


def _to_proven_causes(case: Case, ranked: RankedFailure) -> list[Attribution]:
    """Attribute a failure that went away when the causes were undone."""
    found = []
    for cause in case.causes:
        shown = ranked
        if len(case.causes) > 1 and not case.record.is_command:
            # One cause can hide another, so each is shown with the failure that it gives alone.
            shown = dataclasses.replace(ranked, failure=cause.failure)
        found.append(Attribution(case, shown, hazard=cause.hazard, cause=cause))
    return found


def _to_suspects(case: Case, ranked: RankedFailure) -> list[Attribution]:
    """Attribute a failure to each suspect that was not cleared, or else leave it unexplained."""
    suspects = tuple(hazard for hazard in ranked.suspects if not _is_cleared(hazard, ranked, case))
    if not suspects:
        suspects = tuple(
            hazard for hazard in ranked.last_resorts if not _is_cleared(hazard, ranked, case)
        )
    revised = dataclasses.replace(ranked, suspects=suspects)
    if not suspects:
        return [Attribution(case, revised)]
    return [
        Attribution(case, revised, hazard=case.hazards.get(suspect.id, suspect))
        for suspect in suspects
    ]


def _is_cleared(suspect: Hazard, ranked: RankedFailure, case: Case) -> bool:
    """Say whether the experiments have taken away the reason to suspect a hazard."""
    if case.is_flaky:
        if case.record.is_command:
            # A command gets no input when it is run again, so it may well pass then.
            return False
        # A failure that came only once may have been chance.
        return case.tally.failed <= 1

    if suspect.signs.doubt and case.hazards.get(suspect.id, suspect).undo:
        # Only its place and time spoke for the suspect, and the failure came with the library too.
        return case.stays(ranked.failure)
    if not suspect.undo or not case.stays(ranked.failure):
        # No run has failed in the same way with the suspect undone.
        return False
    if case.is_undone_whole:
        return True
    # The undo may have been incomplete. That excuses only a suspect with a direct link to a
    # failure that comes every time.
    return ranked.is_indirect or case.tally.passed > 0
