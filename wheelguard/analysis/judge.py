"""Run experiments, and decide "proven", "verified" and "failed" for every command."""

from __future__ import annotations

import dataclasses
from collections import deque
from collections.abc import Collection, Hashable, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import Pin
from wheelguard.analysis import moved_causes, promises, skipped_code
from wheelguard.analysis.cases import Case, Cause
from wheelguard.analysis.history import History
from wheelguard.analysis.rulings import Comparison, FailedStep, Ruling
from wheelguard.analysis.series import ExperimentRunner, JobVariant, RunSeries, Trial, failures_in
from wheelguard.analysis.statistics import RandomizedTest, keeps_passing, passes_needed
from wheelguard.execution.executor import CannotRunError, Executor
from wheelguard.execution.records import Failure, Job, Order, Step
from wheelguard.experiments.experiment import NO_CHANGE, Experiment
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.install.other_releases import requirement_name
from wheelguard.model import ExperimentRun, Run
from wheelguard.rules.hazard import Hazard, undo_of
from wheelguard.rules.linux.stdlib_copies import describe_moved_module
from wheelguard.text.prose import counted, listing

#: A failure is given up after so many runs without it, and three more for each earlier run.
_LEAST_REPEATS = 9
_MOST_NAMED_HAZARDS = 2
_NO_KEYS: frozenset[Hashable] = frozenset()
_NOT_IN_A_COPY = "the failure does not come in a copy of the environment, so nothing was shown"
_IMPORT_STDLIB = """\
for name in ("zlib bz2 lzma _zstd ssl hashlib sqlite3 pyexpat ctypes decimal uuid").split():
    try:
        __import__(name)
    except ImportError:
        pass
"""


class Judge:
    """Rules on the causes and the fixes of one executor's failures.

    The searches only choose what to ask. Every method that runs something raises
    ``CancelledError`` at the deadline.
    """

    def __init__(
        self, executor: Executor, history: History, test: RandomizedTest, deadline: float
    ) -> None:
        self.executor = executor
        self.history = history
        self.deadline = deadline
        self._test = test
        self._runner = ExperimentRunner(executor, deadline)
        for record in history.records:
            self._runner.add(JobVariant("", record.job), [record])

    @property
    def log(self) -> Sequence[ExperimentRun]:
        """The runs that the judge has made."""
        return self._runner.log

    def check_time(self) -> None:
        """Raise ``CancelledError`` if the deadline has passed."""
        self._runner.check_time()

    def series(
        self,
        case: Case,
        title: str,
        experiment: Experiment,
        ignored: frozenset[Hashable] = _NO_KEYS,
    ) -> RunSeries:
        """Return the runs of a case's job with an experiment."""
        variant = JobVariant(title, case.job, experiment)
        return RunSeries(self._runner, variant, case.excused, ignored)

    def unchanged(self, case: Case, ignored: frozenset[Hashable] = _NO_KEYS) -> RunSeries:
        """Return the runs of a case's job as it is. The run that failed first is one of them."""
        series = self.series(case, "Repeating the failure", NO_CHANGE, ignored)
        if not self._runner.trials(series.variant):
            self._runner.add(series.variant, [case.record])
        return series

    def undoing(
        self, case: Case, hazards: Sequence[Hazard], ignored: frozenset[Hashable] = _NO_KEYS
    ) -> RunSeries:
        """Return the runs of a case's job with some hazards undone."""
        if not hazards:
            return self.unchanged(case, ignored)
        # The same hazards must give the same experiment, in whatever order a search has them.
        hazards = sorted(hazards, key=lambda hazard: hazard.id)
        if len(hazards) > _MOST_NAMED_HAZARDS:
            what = counted(len(hazards), "hazard")
        else:
            what = listing([hazard.summary for hazard in hazards])
        return self.series(case, f"Undoing: {what}", undo_of(hazards), ignored)

    def trials(self, variant: JobVariant) -> Sequence[Trial]:
        """Return the runs of a variant so far, whatever failed in them."""
        return self._runner.trials(variant)

    def trace(self, title: str, job: Job, experiment: Experiment) -> Trial:
        """Run a job once under the loader's trace."""
        return self._runner.run(JobVariant(title, job, experiment), traced=True)

    def with_all_targets(self, order: Order) -> Job:
        """Return the job with every probe, and with every other healthy target after an order."""
        return self.executor.job(tuple(dict.fromkeys([*order, *self.history.healthy_targets])))

    def fails_again(self, case: Case) -> bool:
        """Repeat a case's job until it fails. If it never does, the failure is flaky."""
        unchanged = self.unchanged(case)
        case.unchanged = unchanged
        for _ in range(_LEAST_REPEATS + 3 * unchanged.tally.runs):
            if unchanged.run():
                return True
        case.is_flaky = True
        return False

    def seems_to_pass(self, case: Case, series: RunSeries) -> bool:
        """Say whether a variant passes often enough to guide a search. That proves nothing."""
        return keeps_passing(series, passes_needed(case.tally, is_final=False))

    def prove(self, case: Case, hazards: Sequence[Hazard], ignored: frozenset[Hashable]) -> bool:
        """Test whether just these hazards cause a failure, and if so, record them as its causes.

        Return False if another search may do better, and True if the question is settled.
        """
        passing = self.undoing(case, hazards, ignored)
        left_in = []
        for hazard in hazards:
            others = [other for other in hazards if other is not hazard]
            left_in.append(self.undoing(case, others, ignored))
        if not self.seems_to_pass(case, passing):
            return False
        if any(self.seems_to_pass(case, series) for series in left_in):
            return False  # one of the hazards is not needed for the failure

        title = "Undoing nothing, in the same way"
        if self.seems_to_pass(case, self.series(case, title, undo_of(hazards).placebo(), ignored)):
            return True  # any change ends the failure, so no undo can prove anything
        if not self._rules_out_chance(case, left_in, passing):
            return case.is_rare
        case.causes = [Cause(hazard, runs) for hazard, runs in zip(hazards, left_in, strict=True)]
        case.passing = passing
        return True

    def prove_release(
        self, case: Case, hazard: Hazard, pin: Pin, ignored: frozenset[Hashable] = _NO_KEYS
    ) -> bool:
        """Test whether a failure comes and goes with a pin, and if so, record it as the cause."""
        if case.unchanged is None and not self.fails_again(case):
            return False
        passing = self.series(case, f"Trying: {pin.advice()}", pin.experiment(), ignored)
        if not self.seems_to_pass(case, passing) or self.code_skipped_with(case, pin):
            return False
        control = dataclasses.replace(self.same_releases(case, pin), ignored=ignored)
        if self.seems_to_pass(case, control):
            return False
        if not control.failure_keys & self.unchanged(case).failure_keys:
            return False  # the copy has a fault of its own
        if not self._rules_out_chance(case, [control], passing):
            return False
        case.causes = [Cause(hazard, control)]
        case.passing = passing
        return True

    def with_pin(self, case: Case, failures: Sequence[Failure], pin: Pin) -> RunSeries:
        """Return the runs of a case's job with other releases, which are to end some failures."""
        ignored = case.ignored - {failure.key for failure in failures}
        return self.series(case, f"Trying: {pin.advice()}", pin.experiment(), ignored)

    def seems_to_cure(self, case: Case, failures: Sequence[Failure], pin: Pin) -> bool:
        """Say whether a pin that seems to pass runs what had failed, and breaks nothing else."""
        if self.code_skipped_with(case, pin):
            return False
        variant = self.with_pin(case, failures, pin).variant
        return self._try_with_all_targets(case, failures, variant, Ruling("verified")).is_verified

    def fails_in_a_copy(self, case: Case) -> bool:
        """Say whether a copy of the environment has the failure, so that releases can be tested."""
        copy = self.series(case, "Repeating the failure in a copy", InstallWheels(()))
        if self.seems_to_pass(case, copy):
            return False
        return bool(copy.failure_keys & self.unchanged(case).failure_keys)

    def same_releases(self, case: Case, pin: Pin) -> RunSeries:
        """Return the runs in a copy in which the releases that a pin replaces are installed anew.

        Any other release also replaces damaged files, and then the release is not the cause.
        """
        stand_ins = self.executor.stand_ins()
        wheels = []
        for requirement in pin.requirements:
            dist = stand_ins.environment.site.distributions.get(requirement_name(requirement))
            if dist and dist.is_on_indexes and not dist.origin and not stand_ins.is_intact(dist):
                wheels.append(f"{dist.name}=={dist.version}")
        if wheels:
            title = f"Installing {listing(wheels)} again"
            reinstalled = self.series(case, title, InstallWheels(tuple(wheels)))
            try:
                keeps_passing(reinstalled, 1)
            except CannotRunError:
                pass  # no index has these releases
            else:
                return reinstalled
        return self.series(case, "Repeating the failure in a copy", pin.experiment().placebo())

    def code_skipped_with(self, case: Case, pin: Pin) -> str:
        """Say what a run that passes with a pin leaves out. Empty if it runs what had failed."""
        variant = JobVariant(f"Trying: {pin.advice()}", case.job, pin.experiment())
        for record in self._traced(variant):
            if skip := skipped_code.describe_skip(case, record):
                return skip
        return ""

    def verify(self, case: Case, failures: Sequence[Failure], action: FixAction) -> Ruling:
        """Run a fix with the imports and probes that failed, and then with all the others.

        ``failures`` are those that the fix is meant to remove.
        """
        experiment = action.experiment()
        assert experiment is not None
        verb = "Trying" if action.publisher() is None else "Trying on a copy"
        variant = JobVariant(f"{verb}: {action.advice()}", self._job_for(case, action), experiment)
        ignored = _NO_KEYS
        if isinstance(action, Pin):  # it need not end the failures that have another reason
            ignored = case.ignored - {failure.key for failure in failures}
        ruling = self._try(case, failures, RunSeries(self._runner, variant, case.excused, ignored))
        if ruling.is_verified:
            ruling = self._try_with_all_targets(case, failures, variant, ruling)
        if ruling.is_verified and isinstance(action, Pin):
            skip = self.code_skipped_with(case, action)
            if skip:
                ruling = Ruling("untested", (skip,), is_refuted=True, order=ruling.order)
        # These fixes choose which of two copies wins. The others keep the copies apart.
        if ruling.is_verified and action.kind in ("reorder", "preload"):
            ruling = self._unless_moved(case, variant, ruling)
        if ruling.is_verified and action.kind == "reorder":
            doubt = moved_causes.describe_blind_order(case)
            if doubt:
                ruling = Ruling("untested", (doubt,), is_refuted=True, order=ruling.order)
        if ruling.is_verified and not experiment.parts():
            ruling = self._with_stdlib_remark(case, variant.job.order, ruling)
        if action.caveat:
            ruling = dataclasses.replace(ruling, remarks=(action.caveat, *ruling.remarks))
        return ruling

    def verify_wheels(
        self, cases: Sequence[Case], title: str, experiment: Experiment, loading: Sequence[str]
    ) -> Ruling:
        """Run the cases of one error with some wheels installed. A whole check has to follow.

        ``loading`` names the modules before whose import the wheels load something.
        """
        first, *others = cases
        ruling = self._try(first, first.failures, self._without_others(first, title, experiment))
        if not ruling.is_verified:
            return ruling
        # Chance has been ruled out in the first case, so one pass is enough for each other case.
        for case in others:
            series = self._without_others(case, title, experiment)
            if not keeps_passing(series, 1):
                return self._rule_on_runs(case, case.failures, series)
        for module in loading:
            if moved := self._stdlib_moved_by(module, experiment):
                return Ruling("failed", (moved,), is_refuted=True)
        if loading:
            return self._unless_moved(first, JobVariant(title, first.job, experiment), ruling)
        return ruling

    def verify_loading(self, groups: Sequence[Order], experiment: Experiment) -> Ruling:
        """Test that each module which can be imported alone still can with an experiment.

        The modules of one group share a process for as long as they pass.
        """
        pending = deque(groups)
        try:
            while pending:
                group = pending.popleft()
                failure = self._import_failure(group, experiment)
                if failure is None:
                    continue
                if len(group) > 1:
                    pending.extend(_split_at(group, failure))
                elif objection := self._blame_for_import(group[0], failure, experiment):
                    return objection
        except CannotRunError as error:
            return Ruling("untested", (f"it could not be tried: {error}",))
        return Ruling("verified")

    def verify_opening(self, jobs: Sequence[Job], experiment: Experiment) -> Ruling:
        """Test that each library which the steps of some jobs open still opens with a fix."""
        try:
            for job in jobs:
                if objection := self._blame_for_opening(job, experiment):
                    return objection
        except CannotRunError as error:
            return _refused(error)
        return Ruling("verified")

    @staticmethod
    def compare_checks(
        before: Sequence[Run], after: Sequence[Run], changed: Collection[str] = ()
    ) -> list[FailedStep]:
        """Rule on each step that fails in a check with changed wheels, the shortest order first.

        ``changed`` are the modules of those wheels.
        """
        earlier = {run.order: run for run in before}
        steps = []
        for run in sorted(after, key=lambda run: len(run.order)):
            for name, detail in run.failed_steps().items():
                comparison = _compare_step(name, run, earlier.get(run.order), changed)
                steps.append(FailedStep(run.order, name, detail, comparison))
        return steps

    def _import_failure(self, order: Order, experiment: Experiment) -> Failure | None:
        """Import some modules in a new process, and return the first failure."""
        how = (
            "without the fix" if experiment in (NO_CHANGE, experiment.placebo()) else "with the fix"
        )
        title = f"Importing {listing(order)} {how}"
        failures = failures_in(self._runner.run(JobVariant(title, Job(order), experiment)))
        return failures[0] if failures else None

    def _blame_for_import(
        self, module: str, failure: Failure, experiment: Experiment
    ) -> Ruling | None:
        """Rule on a module that fails with an experiment. None if that is not the reason."""
        before = self._import_failure((module,), NO_CHANGE)
        # A module that only crashes at exit has loaded, and has to go on loading.
        if before and (before.step.kind != "exit" or failure.step.kind == "exit"):
            return None
        if not self._import_failure((module,), experiment):
            return None  # it fails at random
        if not before and self._import_failure((module,), experiment.placebo()):
            remark = f"import {module} fails in any copy of the environment, so it was not tested"
            return Ruling("untested", (remark,))
        return Ruling(
            "failed", (f"it breaks import {module} ({failure.summary})",), is_refuted=True
        )

    def _blame_for_opening(self, job: Job, experiment: Experiment) -> Ruling | None:
        """Rule on the first library that opens only without an experiment, if there is one."""
        fixed = JobVariant("Opening libraries with the fix", job, experiment)
        [after] = self._runner.run(fixed)
        lost = {step.name for step in job.probes} - after.passed
        if lost:
            [before] = self._runner.run(JobVariant("Opening libraries without the fix", job))
            lost &= before.passed
        if lost:  # it may fail at random
            [after] = self._runner.run(fixed)
            lost -= after.passed
        if not lost:
            return None

        copied = JobVariant("Opening libraries in a copy", job, experiment.placebo())
        [control] = self._runner.run(copied)
        for failure in after.failures:
            if failure.step.name in lost & control.passed:
                remark = f"it breaks {failure.step.name} ({failure.summary})"
                return Ruling("failed", (remark,), is_refuted=True)
        return Ruling("untested", (f"{min(lost)} could not be tested in a copy",))

    def _unless_moved(self, case: Case, fixed: JobVariant, ruling: Ruling) -> Ruling:
        """Take a verified fix back if a trace shows that another package now has the cause."""
        causes = moved_causes.movable_causes(case)
        if not causes:
            return ruling
        if move := moved_causes.describe_move(causes, self._traced(fixed)):
            # No step has failed, so the fix is not "failed". But no wheel may carry it.
            return Ruling("untested", (move,), is_refuted=True, order=ruling.order)
        return ruling

    def _traced(self, variant: JobVariant) -> Trial:
        """Return a traced run of a variant, and make one only if there is none."""
        for trial in self.trials(variant):
            if any(record.bindings for record in trial):
                return trial
        return self.trace(variant.title, variant.job, variant.experiment)

    def _job_for(self, case: Case, action: FixAction) -> Job:
        """Return the action's imports, with the probes of the failing job."""
        if not action.order:
            return case.job
        # A target that fails alone would end the run. The one that this error is about stays in.
        left_out = set(self.history.broken_targets) - set(case.job.order)
        order = tuple(name for name in action.order if name not in left_out)
        names = {step.name for step in case.job.probes}
        probes = tuple(step for step in self.executor.job(order).probes if step.name in names)
        return Job(order, probes)

    def _without_others(self, case: Case, title: str, experiment: Experiment) -> RunSeries:
        """Return runs in which the failures that were shown to have another reason do not count."""
        return self.series(case, title, experiment, case.ignored)

    def _try(self, case: Case, failures: Sequence[Failure], fixed: RunSeries) -> Ruling:
        """Run a fix until it has failed, or until chance is ruled out."""
        if case.unchanged is None:
            case.unchanged = self.unchanged(case)
        control = self._control(case, fixed)
        has_side_effects = bool(control.variant.experiment.parts())
        rate = case.baseline or case.tally
        try:
            if keeps_passing(fixed, passes_needed(rate, is_final=False)):
                if has_side_effects and keeps_passing(control, passes_needed(rate)):
                    return Ruling("untested", (_NOT_IN_A_COPY,), is_inconclusive=True)
                if not case.failing and not case.is_rare:
                    self._rules_out_chance(case, [control], fixed)
            if case.baseline:
                keeps_passing(fixed, passes_needed(case.baseline))
            ruling = self._rule_on_runs(case, failures, fixed)
            if has_side_effects and ruling.status == "failed":
                return self._unless_caused_by_copying(case, fixed, control, ruling)
        except CannotRunError as error:
            return _refused(error)
        return ruling

    def _unless_caused_by_copying(
        self, case: Case, fixed: RunSeries, control: RunSeries, ruling: Ruling
    ) -> Ruling:
        """Take a ruling of "failed" back if the fix's new failures also come in the control."""
        if fixed.failure_keys & self.unchanged(case).failure_keys:
            return ruling
        if not control.tally.runs:
            control.run()
        if not fixed.failure_keys <= control.failure_keys:
            return ruling
        step = fixed.failures[0].step.name
        remark = f"{step} fails in any copy, with or without it, so nothing was shown"
        return Ruling("untested", (remark,), is_inconclusive=True)

    def _control(self, case: Case, fixed: RunSeries) -> RunSeries:
        """Return the runs that have only the side effects of a fix, and so have to fail."""
        placebo = fixed.variant.experiment.placebo()
        if not placebo.parts():
            return self.unchanged(case, fixed.ignored)
        return self.series(case, "Repeating the failure in a copy", placebo, fixed.ignored)

    def _rules_out_chance(
        self, case: Case, failing: Sequence[RunSeries], changed: RunSeries
    ) -> bool:
        """Make the randomized test, and record its result in the case."""
        if self._test.is_passed(failing, changed):
            case.failing = failing
            return True
        case.is_rare = not changed.tally.failed
        return False

    def _rule_on_runs(self, case: Case, failures: Sequence[Failure], fixed: RunSeries) -> Ruling:
        order = fixed.variant.job.order
        harm = self._first_harm(case, failures, fixed.failures)
        unexplained = [left for left in fixed.failures if not case.has_other_reason(left)]
        status = promises.fix_status(
            fixed.tally, case.baseline, does_harm=bool(harm or unexplained)
        )
        if harm:
            return Ruling(status, (harm,), is_refuted=True, order=order)

        if unexplained:
            remark = f"with it, {unexplained[0].step.name} fails in another way"
        elif fixed.failures:
            remark = (
                f"with it, {fixed.failures[0].step.name} fails in another way, of another cause"
            )
        elif status != "verified":
            remark = "it passed, but that may be chance"
        elif case.tally.passed:
            remark = f"passed {fixed.tally.passed} of {fixed.tally.runs} runs"
        else:
            return Ruling(status, order=order)
        return Ruling(status, (remark,), order=order)

    def _try_with_all_targets(
        self, case: Case, failures: Sequence[Failure], variant: JobVariant, ruling: Ruling
    ) -> Ruling:
        """Revise a ruling by a run with every target and every probe."""
        job = self.with_all_targets(variant.job.order)
        if job == variant.job:
            return ruling
        whole = RunSeries(self._runner, dataclasses.replace(variant, job=job), case.excused)
        try:
            keeps_passing(whole, 1)
        except CannotRunError as error:
            return _refused(error)
        if not whole.failures:
            return dataclasses.replace(ruling, order=job.order)

        # The other errors of the check are still there, and say nothing about this fix.
        of_other_errors = self.history.failure_keys - {failure.key for failure in failures}
        new = [left for left in whole.failures if left.key not in of_other_errors]
        if harm := self._first_harm(case, failures, new):
            return Ruling("failed", (harm,), is_refuted=True, order=ruling.order)
        return ruling

    def _first_harm(
        self, case: Case, to_remove: Sequence[Failure], left: Sequence[Failure]
    ) -> str | None:
        """Say which failure has stayed, or which step the fix has broken. None if neither."""
        keys = {failure.key for failure in to_remove}
        for failure in left:
            name = failure.step.name
            if failure.key in keys:
                return f"{name} still fails"
            # A step that had failed cannot be broken, whether for this cause or for another.
            if name in self.history.passed_steps and not case.has_failed_in(name):
                return f"it breaks {name}"
        return None

    def _with_stdlib_remark(self, case: Case, order: Order, ruling: Ruling) -> Ruling:
        """Warn if another order puts a module of the standard library on a wheel's library."""
        for record in self.history.records:
            if record.order == order and (moved := describe_moved_module(case.holder, record)):
                return dataclasses.replace(ruling, remarks=(*ruling.remarks, f"but {moved}"))
        return ruling

    def _stdlib_moved_by(self, module: str, experiment: Experiment) -> str:
        """Say which standard module an experiment puts on a wheel's library, after one import."""
        script = self.executor.scratch / "standard_modules.py"
        script.write_text(_IMPORT_STDLIB, "utf-8")
        job = Job((module,), (Step("script", script.name, file=str(script)),))
        title = f"Tracing import {module}"
        [before] = self.trace(title, job, experiment.placebo())
        [after] = self.trace(title, job, experiment)
        return describe_moved_module(before, after, is_strict=True)


def _refused(error: CannotRunError) -> Ruling:
    return Ruling("untested", (f"it could not be tried: {error}",))


def _split_at(group: Order, failure: Failure) -> list[Order]:
    """Take the module that failed out of a group. If that is not known, halve the group."""
    if failure.step.target in group:
        position = group.index(failure.step.target)
        parts = [group[position : position + 1], group[position + 1 :]]
    else:
        middle = len(group) // 2
        parts = [group[:middle], group[middle:]]
    return [part for part in parts if part]


def _compare_step(name: str, run: Run, before: Run | None, changed: Collection[str]) -> Comparison:
    if before is None:
        return Comparison.UNKNOWN
    # A run that failed before its probes has not passed the steps that it never reached.
    has_ended_early = before.outcome != "ok" and not before.probes
    if name not in before.failed_steps() and not has_ended_early:
        return Comparison.BROKEN
    own = [module for module in run.order if module in changed]
    if own and len(own) < len(run.order):
        return Comparison.NOT_CURED
    if own and all(probe.name != name for probe in run.probes):
        return Comparison.CANNOT_BE_CHECKED
    return Comparison.UNRELATED
