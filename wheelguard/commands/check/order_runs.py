"""Run one environment's controls and import orders, and hand each record to the analysis.

A control is a run that imports one target alone.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis.history import History
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import RankedFailure, rank_orders
from wheelguard.analysis.severity import Readers
from wheelguard.commands.check.job_runner import JobRunner
from wheelguard.commands.check.probe_files import refuse_empty_probes
from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job, Order, OrderRecord, StepResult
from wheelguard.host import progress

#: In an experiment, a step has hung if it takes this many times as long as the slowest step so far.
_HANG_FACTOR = 5
_SHORTEST_EXPERIMENT_TIMEOUT = 15.0


class NoSuchModuleError(WheelguardError):
    """A dotted name that was given as a target does not exist."""


@dataclass
class OrderRuns:
    """The targets of one environment, and the runs that have been made with them."""

    #: Is replaced whenever the targets or the probes change.
    executor: OrderExecutor
    analysis: Analysis
    readers: Readers = field(default_factory=Readers)
    #: How many processes may run at the same time.
    parallel: int = 1
    #: How many times each job runs.
    repeat: int = 1
    #: A value of ``time.monotonic`` at which every run is cancelled.
    deadline: float = math.inf

    @property
    def targets(self) -> Mapping[str, Dist | None]:
        """The modules that the orders are made of, each with its distribution."""
        return self.executor.targets

    @property
    def records(self) -> list[OrderRecord]:
        """The records of the controls and the orders so far."""
        return History(self.analysis.hazards).records

    def results(self) -> list[StepResult]:
        """List the results of the steps of all runs."""
        results: list[StepResult] = []
        for record in self.records:
            results += record.results
        return results

    def loaded(self) -> list[Dist]:
        """List every distribution whose native code some process loaded."""
        dists: list[Dist] = []
        for record in self.records:
            dists += record.loaded
        return list(dict.fromkeys(dists))

    def broken_targets(self) -> list[str]:
        """List the targets whose import fails in every run of their control."""
        return History(self.records).broken_targets

    def ranked_failures(self) -> list[RankedFailure]:
        """List the failures so far, each with its suspects."""
        return rank_orders(self.analysis.hazards)

    def has_run(self, order: Order) -> bool:
        """Say whether the analysis has a record of an order."""
        return any(record.order == order for record in self.records)

    def set_targets(self, targets: Mapping[str, Dist | None]) -> None:
        """Make the later orders of other modules."""
        self.executor = self.executor.with_targets(targets)

    def leave_out_probes(self, names: Iterable[str]) -> None:
        """Keep some probes out of all later jobs."""
        self.executor = self.executor.with_probes_left_out(names)

    def run_controls(self, modules: Sequence[str]) -> None:
        """Import each module alone, and leave out the probes that these builds cannot run."""
        self.run("Importing each target alone", [(name,) for name in modules])
        unavailable = set()
        for result in self.results():
            if result.step.compares and result.unavailable:
                unavailable.add(result.step.name)
        if never_passed := unavailable - History(self.records).passed_steps:
            self.leave_out_probes(never_passed)

    def run(
        self,
        title: str,
        orders: Sequence[Order],
        *,
        full_length: int | None = None,
        traced: bool = True,
    ) -> None:
        """Run some orders, several at a time, and keep their records.

        The user's scripts may need every target, so they follow only the orders that have at
        least ``full_length`` modules. By default that is the number of the targets.
        """
        if full_length is None:
            full_length = len(self.targets)
        jobs = []
        for order in orders:
            scripts = self.executor.scripts if len(order) >= full_length else ()
            jobs.append(self.executor.job(order, scripts))
        self.keep(self._runner().run_all(title, jobs, parallel=self.parallel, traced=traced))

    def attempt(self, job: Job) -> list[OrderRecord]:
        """Run a job with its repeats, and return the records without keeping them."""
        return self._runner().run(job)

    def keep(self, records: Sequence[OrderRecord]) -> None:
        """Hand records to the analysis. Raises if a record shows that the input was wrong."""
        for record in records:
            _reject_bad_input(record)
            refuse_empty_probes(record)
            self.analysis.add(record)

    def forget(self, order: Order) -> None:
        """Take the records of an order back from the analysis."""
        self.analysis.forget(order)

    def diagnose(self) -> None:
        """Make the runs that failures are compared with, and then the experiments."""
        if not any(record.failures for record in self.records):
            return
        self._run_failing_scripts_without_imports()

        # An experiment on a hang would otherwise wait for the whole timeout in each of its runs.
        slowest = max(result.seconds for result in self.results())
        timeout = max(_SHORTEST_EXPERIMENT_TIMEOUT, _HANG_FACTOR * slowest)
        self.analysis.diagnose(self.executor.with_timeout(min(timeout, self.executor.timeout)))

    def _run_failing_scripts_without_imports(self) -> None:
        """Give each script that never passed a run to be compared with."""
        failures = self.ranked_failures()
        never_passed = []
        for ranked in failures:
            if not ranked.passes_elsewhere and not ranked.lacking:
                never_passed.append(ranked.failure.step)
        scripts = tuple(script for script in self.executor.scripts if script in never_passed)
        if scripts:
            progress.show("Running the probe without the imports")
            self.keep(self.attempt(Job(order=(), probes=scripts)))

    def _runner(self) -> JobRunner:
        return JobRunner(self.executor, repeat=self.repeat, deadline=self.deadline)


def _reject_bad_input(record: OrderRecord) -> None:
    """Raise for a dotted name that does not exist, or a script that does not parse.

    Only the interpreter under test can tell either.
    """
    for failure in record.failures:
        step = failure.step
        missing = failure.missing or ""
        is_target_or_its_package = f"{step.target}.".startswith(f"{missing}.")
        if step.kind == "import" and "." in missing and is_target_or_its_package:
            raise NoSuchModuleError(f"there is no module named {missing!r}")
        # A syntax error with frames is in a module that the script imports.
        if step.kind == "script" and "SyntaxError" in failure.classes and not failure.frames:
            raise WheelguardError(f"the probe {step.name} is not valid Python:\n{failure.detail}")
