"""Run a job with experiments before a deadline, and remember how each run ended."""

from __future__ import annotations

import logging
import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from wheelguard.analysis.statistics import Tally
from wheelguard.execution.executor import CancelledError, Executor
from wheelguard.execution.records import Failure, Job, ObservedRecord
from wheelguard.experiments.experiment import NO_CHANGE, Experiment, prepared
from wheelguard.host import progress
from wheelguard.model import ExperimentRun

logger = logging.getLogger(__name__)

#: The processes of one run. An import order has one, and a command may have several.
Trial = Sequence[ObservedRecord]


def failures_in(trial: Trial) -> list[Failure]:
    """List the failures of all processes of a run."""
    failures = []
    for record in trial:
        failures += record.failures
    return failures


@dataclass(frozen=True)
class JobVariant:
    """A job together with an experiment."""

    title: str
    job: Job
    experiment: Experiment = NO_CHANGE

    @property
    def key(self) -> Hashable:
        """Equal for the variants that run alike, and so share their runs."""
        probes = tuple(step.name for step in self.job.probes)
        return self.job.order, probes, self.experiment.parts()


class ExperimentRunner:
    """Makes the runs of one executor. At the deadline it raises ``CancelledError``."""

    def __init__(self, executor: Executor, deadline: float) -> None:
        self.executor = executor
        #: Each run that was made, for the report.
        self.log: list[ExperimentRun] = []
        self._deadline = deadline
        self._trials: dict[Hashable, list[Trial]] = {}

    def check_time(self) -> None:
        """Raise if nothing more may be started."""
        if time.monotonic() >= self._deadline:
            raise CancelledError

    def trials(self, variant: JobVariant) -> Sequence[Trial]:
        """Return the runs of a variant so far."""
        return self._trials.get(variant.key, ())

    def add(self, variant: JobVariant, trial: Trial) -> None:
        """Count a run for a variant. The run may have been made before the diagnosis."""
        self._trials.setdefault(variant.key, []).append(trial)

    def run(self, variant: JobVariant, *, traced: bool = False) -> Trial:
        """Run a variant once more. Raises ``CannotRunError`` if its experiment is not possible."""
        self.check_time()
        progress.show(variant.title)
        start = time.monotonic()
        with prepared(variant.experiment, self.executor) as overrides:
            trial = self.executor.run(variant.job, overrides, self._deadline, traced=traced)
        self.add(variant, trial)

        summary = _summary(variant, trial)
        self.log.append(summary)
        logger.debug(
            "experiment %r with import %s: %s after %.2f s",
            variant.title,
            ", ".join(variant.job.order),
            f"{summary.outcome} in {summary.step}" if summary.step else summary.outcome,
            time.monotonic() - start,
        )
        return trial


def _summary(variant: JobVariant, trial: Trial) -> ExperimentRun:
    failures = failures_in(trial)
    if not failures:
        return ExperimentRun(variant.title, variant.job.order, "ok")
    first = failures[0]
    return ExperimentRun(
        variant.title, variant.job.order, first.outcome, step=first.step.name, detail=first.summary
    )


@dataclass(frozen=True)
class RunSeries:
    """The runs of one variant, without the failures that have nothing to do with the case."""

    runner: ExperimentRunner
    variant: JobVariant
    #: The keys of the failures that also occur when a target is imported by itself.
    excused: frozenset[Hashable] = frozenset()
    #: The keys of the failures that were shown to have another reason.
    ignored: frozenset[Hashable] = frozenset()

    @property
    def trials(self) -> list[Trial]:
        """The runs that say something about the case."""
        trials = []
        for trial in self.runner.trials(self.variant):
            has_passed = not self._relevant_failures(trial)
            if has_passed and self._is_cut_short(trial):
                continue  # an excused failure has ended the run, so the later steps did not pass
            trials.append(trial)
        return trials

    @property
    def failures(self) -> list[Failure]:
        """The failures of all the runs."""
        failures = []
        for trial in self.trials:
            failures += self._relevant_failures(trial)
        return failures

    @property
    def failure_keys(self) -> set[Hashable]:
        """The keys of those failures."""
        return {failure.key for failure in self.failures}

    @property
    def tally(self) -> Tally:
        """How the runs have ended so far."""
        trials = self.trials
        failed = sum(1 for trial in trials if self._relevant_failures(trial))
        return Tally(failed=failed, passed=len(trials) - failed)

    def run(self) -> bool:
        """Run the variant once more, and say whether it failed."""
        return bool(self._relevant_failures(self.runner.run(self.variant)))

    def _relevant_failures(self, trial: Trial) -> list[Failure]:
        left_out = self.excused | self.ignored
        return [failure for failure in failures_in(trial) if failure.key not in left_out]

    def _is_cut_short(self, trial: Trial) -> bool:
        unfinished = [record for record in trial if record.last_step_kind != "exit"]
        return any(failure.key in self.excused for failure in failures_in(unfinished))
