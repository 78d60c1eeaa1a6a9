"""Undo the differences between a failing and a passing process in groups, until the job passes."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence

from wheelguard.analysis.cases import Case
from wheelguard.analysis.comparison import compare
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.series import RunSeries, Trial, failures_in
from wheelguard.analysis.symptoms import got_past
from wheelguard.experiments.experiment import combine
from wheelguard.experiments.process import RecordState
from wheelguard.rules.hazard import Hazard

_MOST_VARIANTS = 24


class DifferenceSearch:
    """Searches for causes that no rule has foreseen.

    Undoing what is harmless can do harm, so a group that brings a new failure is split. A group
    that changes nothing stays undone, because it may hold one of several causes.
    """

    def __init__(self, case: Case, judge: Judge, ignored: frozenset[Hashable]) -> None:
        #: The groups that ended one of the job's failures, while another stayed or came later.
        self.partial_cures: list[list[Hazard]] = []
        self._case = case
        self._judge = judge
        self._ignored = ignored
        self._seen_ids: set[str] = set()
        self._variants_tried = 0

    def run(self, known: Sequence[Hazard]) -> list[Hazard]:
        """Return hazards whose undoing makes the job pass. ``known`` are those of the rules."""
        if not self._case.is_open_to_differences:
            return []
        groups = self._differences([self._case.holder, *self._run_with_state()])
        for group in groups:
            self._seen_ids.update(hazard.id for hazard in group)
        if cure := self._undo_groups(known, groups):
            return cure

        # The harm of one undo can look just like the failure. A passing run shows that one helps.
        if groups and self._case.ranked_failures[0].passes_elsewhere:
            for hazard in groups[0]:
                if self._variants_tried < _MOST_VARIANTS and self._passes_without([hazard]):
                    return [hazard]
        return []

    def _undo_groups(
        self, known: Sequence[Hazard], groups: Sequence[Sequence[Hazard]]
    ) -> list[Hazard]:
        pending = deque(group for group in (known, *groups) if group)
        kept: list[Hazard] = []
        while pending and self._variants_tried < _MOST_VARIANTS:
            group = pending.popleft()
            # A difference has all the symbols of the rule's hazard with the same id, and more.
            ids = {hazard.id for hazard in group}
            replaced = [hazard for hazard in known if hazard.id in ids]
            undone = [hazard for hazard in kept if hazard not in replaced] + list(group)
            if self._passes_without(undone):
                return undone

            series = self._judge.undoing(self._case, undone, self._ignored)
            if self._is_progress(series):
                kept = undone
                self.partial_cures.append(undone)
                if uncovered := self._uncovered(series):
                    pending.appendleft(uncovered)
            elif series.failure_keys <= self._judge.unchanged(self._case).failure_keys:
                kept = undone
            elif len(group) > 1:
                middle = len(group) // 2
                pending.appendleft(group[middle:])
                pending.appendleft(group[:middle])
        return []

    def _differences(self, trial: Trial) -> list[list[Hazard]]:
        return compare(self._judge.history.records, self._case, trial)

    def _run_with_state(self) -> Trial:
        """Run the job with all of its state recorded, unless an earlier search has done that."""
        variant = self._judge.series(self._case, "Recording the state", RecordState()).variant
        earlier = self._judge.trials(variant)
        if earlier and earlier[0]:
            return earlier[0]
        return self._judge.trace(variant.title, variant.job, variant.experiment)

    def _passes_without(self, hazards: Sequence[Hazard]) -> bool:
        self._variants_tried += 1
        series = self._judge.undoing(self._case, hazards, self._ignored)
        return self._judge.seems_to_pass(self._case, series)

    def _is_progress(self, series: RunSeries) -> bool:
        """Say whether the last run got past one of the failures, and did not fail any sooner."""
        if not series.trials:
            return False
        trial = series.trials[-1]
        left = failures_in(trial)
        for failure in self._case.failures:
            if all(got_past(failure, later, trial) for later in left):
                return True
        return False

    def _uncovered(self, series: RunSeries) -> list[Hazard]:
        """Find the likeliest differences in what loads only now that the run gets further."""
        variant = series.variant
        if variant.experiment.loads_scratch_files():
            return []
        experiment = combine([variant.experiment, RecordState()])
        groups = self._differences(self._judge.trace(variant.title, variant.job, experiment))
        if not groups:
            return []
        new = [hazard for hazard in groups[0] if hazard.id not in self._seen_ids]
        self._seen_ids.update(hazard.id for hazard in new)
        return new
