"""A case: one job that failed, with its suspects and with what the experiments showed."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis import promises
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.analysis.series import RunSeries, Trial, failures_in
from wheelguard.analysis.statistics import Tally, pooled
from wheelguard.execution.records import Failure, Job, ObservedRecord
from wheelguard.rules.hazard import Hazard


@dataclass(eq=False)
class Cause:
    """A proven cause. The job passes with all causes undone, and fails with only this one left."""

    hazard: Hazard
    #: The runs with only this cause left in.
    left_in: RunSeries
    #: The fewest symbols that were seen to be enough. Empty if the cause was not narrowed down.
    symbols: frozenset[str] = frozenset()

    @property
    def failure(self) -> Failure:
        """How the cause shows. A built-in probe says more about that than the user's script."""
        return min(self.left_in.failures, key=lambda failure: failure.step.kind == "script")


@dataclass(eq=False)
class Case:
    """One job that failed.

    The experiments fill the case in as they go, so what is known survives the end of the budget.
    """

    ranked_failures: Sequence[RankedFailure]
    #: By their ids, all hazards of the failing process.
    hazards: dict[str, Hazard]
    job: Job
    #: The keys of the failures that a target has alone, which say nothing about this case.
    excused: frozenset[Hashable] = frozenset()
    #: The runs of the job's script with no imports, or of its one target, if free of hazards.
    bare: Sequence[ObservedRecord] = ()
    #: The failure is an exception, with no suspect, in a run that had other runs beside it.
    may_collide: bool = False

    #: For an import order, the failure of the user's command that the order stands in for.
    command: RankedFailure | None = None
    is_same_failure: bool = False
    #: Python source that was seen to fail in this way.
    reproduction: str = ""

    #: The runs of the job as it is. None until the judge has repeated the job.
    unchanged: RunSeries | None = None
    #: The failure did not come again when the job was repeated.
    is_flaky: bool = False
    #: The failure came so rarely that the randomized test could not decide.
    is_rare: bool = False
    causes: list[Cause] = field(default_factory=list)
    #: Once the randomized test is passed: the variants that fail, and the one that passes.
    failing: Sequence[RunSeries] = ()
    passing: RunSeries | None = None
    #: The runs with every hazard undone, if those failed; and whether a trace showed them gone.
    undone: RunSeries | None = None
    is_undone_whole: bool = False

    @property
    def record(self) -> ObservedRecord:
        """The first process that failed."""
        return self.ranked_failures[0].record

    @property
    def holder(self) -> ObservedRecord:
        """The process that has the suspects."""
        return self.ranked_failures[0].holder

    @property
    def failures(self) -> list[Failure]:
        """The failures that the case is about."""
        return [ranked.failure for ranked in self.ranked_failures]

    @property
    def suspects(self) -> list[Hazard]:
        """The suspects of all the failures."""
        suspects: list[Hazard] = []
        for ranked in self.ranked_failures:
            suspects += ranked.suspects
        return list(dict.fromkeys(suspects))

    @property
    def is_about_a_command(self) -> bool:
        """Whether the user's command failed, in this job or in one that this job stands in for."""
        return self.record.is_command or self.command is not None

    @property
    def is_up_to_the_system(self) -> bool:
        """Whether each failure certainly comes from something that the system lacks."""
        return all(ranked.lacking for ranked in self.ranked_failures)

    @property
    def is_repeated(self) -> bool:
        """Whether the judge has run the job again."""
        return self.unchanged is not None

    @property
    def can_be_tested(self) -> bool:
        """Whether the failure comes often enough for an experiment to mean something."""
        return not self.is_flaky and not self.is_rare

    @property
    def tally(self) -> Tally:
        """How the runs of the job as it is have ended. Empty if the job was not repeated."""
        return self.unchanged.tally if self.unchanged else Tally()

    @property
    def baseline(self) -> Tally | None:
        """All runs that have the failure's cause in them. None until the test is passed."""
        if not self.failing or self.unchanged is None:
            return None
        distinct = {series.variant.key: series for series in (self.unchanged, *self.failing)}
        return pooled(series.tally for series in distinct.values())

    @property
    def ignored(self) -> frozenset[Hashable]:
        """The keys of the failures that stay when the proven causes are undone."""
        return self.passing.ignored if self.passing else frozenset()

    @property
    def is_open_to_differences(self) -> bool:
        """Whether there is a trace to compare, and a failure that does not state its own cause."""
        if self.holder.bindings is None or self.holder.trace_level != "symbols":
            return False
        return not all(_states_its_cause(ranked) for ranked in self.ranked_failures)

    def has_failed_in(self, step_name: str) -> bool:
        """Say whether a step has failed in a run that had no fix."""
        for series in (self.unchanged, *self.failing, self.undone):
            if series and any(failure.step.name == step_name for failure in series.failures):
                return True
        return False

    def has_other_reason(self, failure: Failure) -> bool:
        """Say whether the runs without a fix account for a failure that is left with one.

        Ask only for a failure that is not the one which the fix was meant to remove.
        """
        if failure.key in self.ignored or self.stays(failure):
            return True
        if any(failure.key == known.key for known in self.failures):
            return True
        return any(failure.key in cause.left_in.failure_keys for cause in self.causes)

    def adopt_causes(self, other: Case) -> None:
        """Suspect the causes that no rule foresaw, if another order of these parties has them."""
        causes = tuple(cause.hazard for cause in other.causes)
        if other.unchanged is None or all(cause in other.hazards.values() for cause in causes):
            return
        if any(failure.key not in other.unchanged.failure_keys for failure in self.failures):
            return
        dists = (*self.record.loaded, *self.record.targets.values())
        parties = {dist.name for dist in dists if dist}
        if all(parties.issuperset(cause.distributions) for cause in causes):
            self.ranked_failures = [
                dataclasses.replace(ranked, suspects=causes) for ranked in self.ranked_failures
            ]

    def stays(self, failure: Failure) -> bool:
        """Say whether the very same failure came with every hazard undone."""
        return self.undone is not None and failure.key in self.undone.failure_keys

    def is_no_conflict(self, failure: Failure) -> bool:
        """Say whether an experiment has shown that a failure needs no hazard."""
        trials: Sequence[Trial]
        if self.undone:
            trials = self.undone.trials
            is_whole = self.is_undone_whole
        else:
            trials = [[record] for record in self.bare]
            is_whole = True
        # A program that the step has started got neither the imports nor the undo.
        for result in self.record.results:
            if result.step == failure.step and result.has_children:
                is_whole = False

        failed = 0
        for trial in trials:
            if any(other.key == failure.key for other in failures_in(trial)):
                failed += 1
        without = Tally(failed=failed, passed=len(trials) - failed)
        return promises.is_no_conflict(self.tally, without, is_whole=is_whole)


def _states_its_cause(ranked: RankedFailure) -> bool:
    if ranked.failure.missing is not None:
        return True
    return any(hazard.signs.is_decisive or hazard.for_publisher for hazard in ranked.suspects)
