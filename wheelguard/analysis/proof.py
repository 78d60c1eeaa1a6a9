"""Find the hazards that cause a failure, by undoing them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.difference_search import DifferenceSearch, FindDifferences
from wheelguard.analysis.experiments import Arm, Trial
from wheelguard.analysis.promises import RandomizedTest, keeps_passing, passes_needed
from wheelguard.analysis.symptoms import is_past
from wheelguard.execution.records import Failure
from wheelguard.rules.hazard import Hazard, undo_of
from wheelguard.text.prose import counted, listing

_MOST_SEARCHES, _MOST_ROUNDS = 3, 4
#: A failure is given up after so many runs without it, and three more for each earlier run.
_LEAST_REPEATS = 9


@dataclass
class CauseSearch:
    """The search for the causes of one case."""

    case: Case
    test: RandomizedTest
    #: Gives the hazards of a traced run, by their ids.
    find_hazards: Callable[[Trial], Mapping[str, Hazard]]
    find_differences: FindDifferences
    #: The keys of failures that have another reason, and would hide that the case's own is gone.
    _ignored: frozenset[Hashable] = frozenset()

    def run(self) -> None:
        """Repeat the failure, find the fewest hazards whose undoing ends it, and test those."""
        case, unchanged = self.case, self.case.unchanged
        repeats = range(_LEAST_REPEATS + 3 * unchanged.tally.runs)
        if not any(unchanged.run() for _ in repeats):
            case.is_flaky = True
            return
        # A failure that comes only sometimes can mislead a search. The next one knows more.
        for _ in range(_MOST_SEARCHES):
            if not (undone := self._cure_by_rules() or self._cure_by_differences()):
                return
            causes = self._needed([], undone)
            self._ignored &= {f.key for f in case.arm(self._arm(causes).variant).failures}
            passing = self._arm(causes)
            left_in = [self._arm([h for h in causes if h is not cause]) for cause in causes]
            is_minimal = self._passes(passing) and not any(map(self._passes, left_in))
            # Corrupt memory can come and go with any change, such as one more import.
            placebo = case.undoing("Undoing nothing, in the same way", undo_of(causes).placebo)
            if is_minimal and self._passes(dataclasses.replace(placebo, ignored=self._ignored)):
                return
            if is_minimal and case.passes_test(self.test, left_in, passing):
                case.causes = list(map(Cause, causes, left_in))
                case.passing = passing
            if case.causes or case.is_rare:
                return

    @property
    def _suspects(self) -> list[Hazard]:
        own = (self.case.hazards.get(each.id, each) for each in self.case.suspects)
        return list(dict.fromkeys(hazard for hazard in own if hazard.undo))

    def _cure_by_rules(self) -> list[Hazard]:
        """Find hazards whose undoing makes the job pass. Empty if the failure stays."""
        case = self.case
        # Undoing what is harmless can do harm, so the suspects are tried by themselves first.
        suspects = self._suspects
        if suspects and self._passes(self._arm(suspects)):
            return suspects
        for _ in range(_MOST_ROUNDS):
            others = (each for each in case.hazards.values() if each.undo)
            known = list(dict.fromkeys([*self._suspects, *others]))
            if not known or self._passes(arm := self._arm(known)):
                return known
            # One failure may have hidden another, and with it the hazards of what loads later.
            # A trace cannot show who owns a scratch copy, so it takes a run that has none.
            traced = () if arm.variant.edits else arm.runner.run(arm.variant, traced=True)
            left = self.find_hazards(traced)
            if new := {key: hazard for key, hazard in left.items() if key not in case.hazards}:
                case.hazards.update([_merged(case.hazards.values(), each) for each in new.values()])
                continue
            serious = [h for h in case.hazards.values() if h.is_serious and not h.for_publisher]
            loaded = {dist.name for record in traced for dist in record.loaded}
            case.undone = case.arm(arm.variant)
            case.is_undone_whole = (
                bool(traced)
                and case.holder.trace_level != "model"  # it cannot show what an undo has done
                and not any(h.id in left or not h.undo for h in (*serious, *case.suspects))
                and loaded >= {dist.name for dist in case.holder.loaded}
            )
            break
        return []

    def _cure_by_differences(self) -> list[Hazard]:
        """Find differences whose undoing makes the job pass, or ends one of its failures."""
        case, known = self.case, [each for each in self.case.hazards.values() if each.undo]
        search = DifferenceSearch(case, self.find_differences, self._arm, self._passes)
        if cure := search.run(known):
            case.undone = None
            return cure
        for undone in (known, *search.partial_cures):
            if undone and self._ignore_others(arm := case.arm(self._arm(undone).variant)):
                case.undone, case.is_undone_whole = arm, case.is_undone_whole and undone is known
                return undone
        return []

    def _ignore_others(self, undone: Arm) -> bool:
        """Say whether some failure is cured, and all that is left has another reason.

        Such a failure was there beside the cured one, or comes after it, or comes only sometimes.
        """
        first = self.case.unchanged.trials[0]
        beside = {failure.key for record in first for failure in record.failures}
        own = {failure.key for failure in self.case.unchanged.failures}
        stayed = {failure.key for failure in undone.failures}
        cured = [each.failure for each in self.case.suspicions if each.failure.key not in stayed]

        def is_other(failure: Failure, trial: Trial) -> bool:
            if failure.key in own:
                return failure.key in beside
            return bool(undone.tally.passed) or all(is_past(f, failure, trial) for f in cured)

        left = [(f, trial) for trial in undone.trials for record in trial for f in record.failures]
        if cured and all(f.key in undone.excused or is_other(f, trial) for f, trial in left):
            self._ignored = frozenset(failure.key for failure, _ in left)
            return True
        return False

    def _needed(self, kept: list[Hazard], rest: list[Hazard]) -> list[Hazard]:
        """Find the fewest of ``rest`` that must be undone beside ``kept``, by halving."""
        if kept and self._passes(self._arm(kept)):
            return []
        if len(rest) == 1:
            return rest
        first, second = rest[: len(rest) // 2], rest[len(rest) // 2 :]
        of_second = self._needed([*kept, *first], second)
        return [*self._needed([*kept, *of_second], first), *of_second]

    def _passes(self, arm: Arm) -> bool:
        return keeps_passing(arm, passes_needed(self.case.unchanged.tally, is_final=False))

    def _arm(self, undone: Sequence[Hazard]) -> Arm:
        if not undone:
            return self.case.arm(self.case.unchanged.variant, self._ignored)
        hazards = sorted(undone, key=lambda hazard: hazard.id)
        what = (
            counted(len(hazards), "hazard")
            if hazards[2:]
            else listing([h.summary for h in hazards])
        )
        return self.case.undoing(f"Undoing: {what}", undo_of(hazards), self._ignored)


def _merged(known: Iterable[Hazard], new: Hazard) -> tuple[str, Hazard]:
    """Add what is left of a partly undone hazard to its undo. The rest is no hazard of its own."""
    for each in known:
        is_same = (each.library, each.distributions) == (new.library, new.distributions)
        if is_same and each.undo and each.undo.hides_symbols and new.undo:
            return each.id, dataclasses.replace(each, undo=undo_of([each, new]))
    return new.id, new
