"""Search for the hazards that cause a failure, by undoing them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.analysis.cases import Case
from wheelguard.analysis.difference_search import DifferenceSearch
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.series import RunSeries, Trial, failures_in
from wheelguard.analysis.symptoms import got_past
from wheelguard.execution.records import Failure
from wheelguard.rules.hazard import Hazard, undo_of

_MOST_SEARCHES = 3
_MOST_ROUNDS = 4

#: Gives the hazards of a traced run, by their ids.
FindHazards = Callable[[Trial], Mapping[str, Hazard]]


@dataclass
class CauseSearch:
    """The search for the causes of one case. The judge decides whether they are proven."""

    case: Case
    judge: Judge
    find_hazards: FindHazards
    #: The keys of failures that have another reason, and would hide that the case's own is gone.
    _ignored: frozenset[Hashable] = frozenset()

    def run(self) -> None:
        """Repeat the failure, find the fewest hazards whose undoing ends it, and test those."""
        if not self.judge.fails_again(self.case):
            return
        # A failure that comes only sometimes can mislead a search. The next search knows more.
        for _ in range(_MOST_SEARCHES):
            cure = self._cure_by_rules() or self._cure_by_differences()
            if not cure:
                return
            causes = self._needed([], cure)
            self._ignored &= self.judge.undoing(self.case, causes).failure_keys
            if self.judge.prove(self.case, causes, self._ignored):
                return

    def _passes_without(self, hazards: Sequence[Hazard]) -> bool:
        series = self.judge.undoing(self.case, hazards, self._ignored)
        return self.judge.seems_to_pass(self.case, series)

    def _undoable_suspects(self) -> list[Hazard]:
        # The case may have a later form of a suspect, whose undo is more complete.
        current = [self.case.hazards.get(suspect.id, suspect) for suspect in self.case.suspects]
        return [hazard for hazard in dict.fromkeys(current) if hazard.undo]

    def _undoable_hazards(self) -> list[Hazard]:
        return [hazard for hazard in self.case.hazards.values() if hazard.undo]

    def _cure_by_rules(self) -> list[Hazard]:
        """Find hazards whose undoing makes the job pass. Empty if the failure stays."""
        # Undoing what is harmless can do harm, so the suspects are tried by themselves first.
        suspects = self._undoable_suspects()
        if suspects and self._passes_without(suspects):
            return suspects

        for _ in range(_MOST_ROUNDS):
            known = list(dict.fromkeys(self._undoable_suspects() + self._undoable_hazards()))
            if not known or self._passes_without(known):
                return known
            # One failure may have hidden another, and with it the hazards of what loads later.
            undone = self.judge.undoing(self.case, known)
            trial = self._traced(undone)
            left = self.find_hazards(trial)
            new = [hazard for hazard in left.values() if hazard.id not in self.case.hazards]
            if not new:
                self.case.undone = undone
                self.case.is_undone_whole = self._shows_all_undone(trial, left)
                break
            merged = [self._merged(hazard) for hazard in new]
            self.case.hazards.update({hazard.id: hazard for hazard in merged})
        return []

    def _traced(self, series: RunSeries) -> Trial:
        variant = series.variant
        if variant.experiment.loads_scratch_files():
            return ()
        return self.judge.trace(variant.title, variant.job, variant.experiment)

    def _merged(self, new: Hazard) -> Hazard:
        """Add what is left of a partly undone hazard to its undo, as it is no hazard of its own."""
        for known in self.case.hazards.values():
            if (known.library, known.distributions) != (new.library, new.distributions):
                continue
            if known.undo and known.undo.hides_symbols() and new.undo:
                return dataclasses.replace(known, undo=undo_of([known, new]))
        return new

    def _shows_all_undone(self, trial: Trial, left: Mapping[str, Hazard]) -> bool:
        """Say whether a traced run shows that no hazard which matters is still there."""
        holder = self.case.holder
        if not trial or holder.trace_level == "model":  # a model cannot show what an undo has done
            return False
        serious = [
            hazard
            for hazard in self.case.hazards.values()
            if hazard.is_serious and not hazard.for_publisher
        ]
        if any(hazard.id in left or not hazard.undo for hazard in serious + self.case.suspects):
            return False
        # A run that ended sooner lacks hazards only because it has loaded less.
        loaded: set[str] = set()
        for record in trial:
            loaded.update(dist.name for dist in record.loaded)
        return all(dist.name in loaded for dist in holder.loaded)

    def _cure_by_differences(self) -> list[Hazard]:
        """Find differences whose undoing makes the job pass, or ends one of its failures."""
        case = self.case
        known = self._undoable_hazards()
        search = DifferenceSearch(case, self.judge, self._ignored)
        if cure := search.run(known):
            case.undone = None
            return cure
        for hazards in (known, *search.partial_cures):
            undone = self.judge.undoing(case, hazards)
            if hazards and self._leaves_only_other_failures(undone):
                self._ignored = frozenset(_all_failure_keys(undone))
                case.undone = undone
                if hazards is not known:
                    case.is_undone_whole = False
                return hazards
        return []

    def _leaves_only_other_failures(self, undone: RunSeries) -> bool:
        """Say whether some failure is cured, and all that is left has another reason."""
        cured = [
            failure for failure in self.case.failures if failure.key not in undone.failure_keys
        ]
        if not cured:
            return False
        for trial in undone.trials:
            for failure in failures_in(trial):
                if not self._has_other_reason(failure, trial, cured, undone):
                    return False
        return True

    def _has_other_reason(
        self, failure: Failure, trial: Trial, cured: Sequence[Failure], undone: RunSeries
    ) -> bool:
        if failure.key in undone.excused:
            return True
        unchanged = self.judge.unchanged(self.case)
        if failure.key in unchanged.failure_keys:
            # The failure counts as another one only if it came beside the cured one in one run.
            return any(failure.key == other.key for other in failures_in(unchanged.trials[0]))
        if undone.tally.passed:  # it comes only sometimes
            return True
        return all(got_past(earlier, failure, trial) for earlier in cured)

    def _needed(self, kept: list[Hazard], rest: list[Hazard]) -> list[Hazard]:
        """Find the fewest of ``rest`` that must be undone beside ``kept``, by halving."""
        if kept and self._passes_without(kept):
            return []
        if len(rest) == 1:
            return rest
        middle = len(rest) // 2
        first, second = rest[:middle], rest[middle:]
        of_second = self._needed(kept + first, second)
        of_first = self._needed(kept + of_second, first)
        return of_first + of_second


def _all_failure_keys(series: RunSeries) -> set[Hashable]:
    """Return the keys of all failures in some runs, also of the excused ones."""
    keys = set()
    for trial in series.trials:
        keys.update({failure.key for failure in failures_in(trial)})
    return keys
