"""Choose the least invasive set of fixes with which a whole check passes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from wheelguard import guard
from wheelguard.actions.action import Cost, WheelFix
from wheelguard.analysis.budget import Budget
from wheelguard.analysis.exposed_libraries import library_jobs
from wheelguard.analysis.exposed_modules import exposed_modules
from wheelguard.analysis.history import History
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Comparison, Ruling
from wheelguard.commands.fix.candidates import Choice, choices
from wheelguard.commands.fix.checked import Checked
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.fix.wheel_sets import FixPlan, WheelSets, pins_of, removed_ids, to_install
from wheelguard.environment.wheels import requirement_name
from wheelguard.errors import WheelguardError
from wheelguard.execution.executor import CancelledError
from wheelguard.execution.records import Order
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.model import Finding


class PlanSearch:
    """Adds fixes error by error, and checks everything again, since one error can hide another."""

    def __init__(
        self,
        sets: WheelSets,
        check: Callable[[FixPlan], Checked],
        budget: Budget,
        project: ManagedProject,
    ) -> None:
        """The budget is for trying single fixes. A whole check is never cut short."""
        self._project = project
        #: By an error's id, what was tried in vain and why.
        self.rejected: dict[str, dict[str, str]] = {}
        self.is_out_of_time = False
        self._sets = sets
        self._check = check
        self._budget = budget
        self._banned: set[WheelFix] = set()
        #: The fixes and the errors of each check so far.
        self._checks: list[tuple[set[WheelFix], list[Finding]]] = []

    def run(self, first: Checked) -> tuple[FixPlan, Checked]:
        """Start from the check with no new fix. Return the plan, and the check with its wheels."""
        plan: FixPlan = {}
        checked = first
        while True:
            self._checks.append((set(plan), checked.errors))
            changed = self._without_harm(plan, first, checked)
            if changed == plan:
                changed = self._extended(plan, checked)
            if changed == plan:
                changed = self._without_useless(plan, checked)
            if changed == plan:
                return plan, checked
            plan = changed
            checked = self._check(plan) if plan else first

    def unaccounted(self, plan: FixPlan) -> list[Finding]:
        """List the errors that no fix of a plan was seen to remove, even if they are gone now."""
        errors: dict[str, Finding] = {}
        for fixes, found in self._checks:
            if fixes <= plan.keys():  # a fix that was dropped may have caused errors of its own
                errors.update({error.id: error for error in found})
        removed = removed_ids(plan)
        return [error for error in errors.values() if error.id not in removed]

    def _without_harm(self, plan: FixPlan, first: Checked, checked: Checked) -> FixPlan:
        """Drop a fix if the plan breaks a step that passed with no fix at all."""
        if not plan:
            return plan
        for step in Judge.compare_checks(first.report.runs, checked.report.runs):
            if step.comparison is Comparison.BROKEN:
                reason = f"it breaks import {step.imports} ({step.failure})"
                return self._without(plan, self._likeliest_to_harm(plan, step.order), reason)
        return plan

    def _likeliest_to_harm(self, plan: FixPlan, order: Order) -> WheelFix:
        """Return the latest fix that acts on one of an order's packages, or else the latest."""
        packages = {name.partition(".")[0] for name in order}
        dists = self._sets.site.distributions.values()
        owners = {dist.name for dist in dists if packages.intersection(dist.modules)}
        latest_first = list(reversed(list(plan)))
        for fix in latest_first:
            hooked = {hook.module.partition(".")[0] for hook in fix.hooks}
            if owners & {fix.repaired, *pins_of([fix])} or hooked & packages:
                return fix
        return latest_first[0]

    def _without_useless(self, plan: FixPlan, checked: Checked) -> FixPlan:
        """Drop a fix whose error has stayed. Its record would make ``scan`` accept the error."""
        left = {error.id: error for error in checked.errors}
        for fix, errors in plan.items():
            stayed = [left[error.id] for error in errors if error.id in left]
            if stayed:
                order = stayed[0].orders[0] if stayed[0].orders else ()
                return self._without(plan, fix, f"import {', '.join(order)} still fails")
        return plan

    def _without(self, plan: FixPlan, dropped: WheelFix, reason: str) -> FixPlan:
        self._banned.add(dropped)
        for error in plan[dropped]:
            self._reject(error, dropped.advice, reason)
        return {fix: errors for fix, errors in plan.items() if fix != dropped}

    def _reject(self, error: Finding, title: str, reason: str) -> None:
        self.rejected.setdefault(error.id, {})[title] = reason

    def _extended(self, plan: FixPlan, checked: Checked) -> FixPlan:
        """Add a fix for each error of a check, as far as the budget goes."""
        runs = checked.runs
        if runs is None or not checked.errors or self.is_out_of_time:
            return plan
        # The index of the diagnosis stops at the deadline of the diagnosis.
        runs.executor.stand_ins().index = self._sets.index
        with self._budget.spending() as deadline:
            test = runs.analysis.diagnosis.test
            judge = Judge(runs.executor, History(runs.records), test, deadline)
            trials = _ErrorTrials(judge, self._sets, checked, self._project)
            earlier = set(plan)
            try:
                # An error with no fix of its own may go with the fix for a later one.
                for error in sorted(checked.errors, key=lambda error: not error.fixes):
                    plan = self._with_fix(plan, earlier, error, trials)
            except CancelledError:
                self.is_out_of_time = True
        return plan

    def _with_fix(
        self, plan: FixPlan, earlier: set[WheelFix], error: Finding, trials: _ErrorTrials
    ) -> FixPlan:
        """Add the first choice that removes an error. The ``earlier`` fixes have not removed it."""
        if not trials.can_repeat(error):
            return plan
        options = trials.choices(error)
        own = [choice[0] for choice in options if len(choice) == 1]
        fresh = [fix for fix in plan if fix not in earlier]
        if fresh and not trials.objection(error, plan, "the fixes so far"):
            return _crediting(plan, _deserving_credit(fresh, own, plan, error, trials), error)

        for choice in options:
            added = [fix for fix in choice if fix not in plan]
            if not added or self._banned.intersection(choice):
                continue
            # The other members of a set are for other errors, which come to them in their turn.
            credited = [fix for fix in choice if fix in own]
            extended = _crediting({**plan, **dict.fromkeys(added, ())}, credited, error)
            title = "; ".join(fix.advice for fix in choice)
            reason = trials.objection(error, extended, title, added)
            if not reason:
                return extended
            self._reject(error, title, reason)
        return plan


class _ErrorTrials:
    """Asks the judge whether plans remove the errors of one check."""

    def __init__(
        self, judge: Judge, sets: WheelSets, checked: Checked, project: ManagedProject
    ) -> None:
        self._project = project
        self._judge = judge
        self._sets = sets
        self._checked = checked
        # Chosen once, because a trial can show that a case fails too rarely to be chosen.
        self._cases = {error.id: checked.cases_for(error) for error in checked.errors}

    def can_repeat(self, error: Finding) -> bool:
        """Say whether an error comes often enough to try a fix on it."""
        return bool(self._cases[error.id])

    def choices(self, error: Finding) -> list[Choice]:
        """List the sets of fixes to try for an error."""
        checked = self._checked
        imports = self._cases[error.id][0].job.order
        return choices(error, checked.errors, checked.conclusions, imports, self._sets.site)

    def objection(
        self, error: Finding, plan: FixPlan, title: str, added: Sequence[WheelFix] = ()
    ) -> str:
        """Say why a plan does not count as removing an error. Empty if it does."""
        try:
            wheels = self._sets.wheels(plan)
            if contradiction := self._contradiction(pins_of(plan)):
                return contradiction
        except WheelguardError as problem:
            return " ".join(str(problem).split())
        # A fix that loads something new can put the standard library on a wheel's copy of that.
        loading = []
        for fix in added:
            if fix.cost is not Cost.CONTAINS_A_PACKAGE:
                loading += [hook.module for hook in fix.hooks]

        experiment = InstallWheels(to_install(wheels, pins_of(plan)), removed=(guard.NAME,))
        ruling = self._judge.verify_wheels(
            self._cases[error.id],
            f"Trying as installed: {title}",
            experiment,
            loading=list(dict.fromkeys(loading)),
        )
        if ruling.is_verified and added:
            ruling = self._verify_harmless(added, plan, experiment)
        if ruling.is_verified:
            return ""
        reason = "; ".join(ruling.remarks)
        if ruling.order and ruling.status == "failed":
            reason += f" (import {', '.join(ruling.order)})"
        return reason

    def _contradiction(self, pins: Mapping[str, str]) -> str:
        """Say which requirement rules out some pins. No installer would take them then."""
        if not pins:
            return ""
        if objection := self._project.objection_to(pins):
            return objection
        for name, dist in sorted(self._sets.site.distributions.items()):
            # The project's own metadata is older than the edits, which may move an exact version.
            if name in pins or name in self._project.own_names():
                continue
            for line in dist.requirements:
                required = requirement_name(line) or ""
                if required in pins and not self._project.accepts(line, pins[required]):
                    return f"{name} {dist.version} requires {line}"
        return ""

    def _verify_harmless(
        self, fixes: Sequence[WheelFix], plan: FixPlan, experiment: InstallWheels
    ) -> Ruling:
        """Load all that some fixes can break. The whole check has each target alone."""
        assert self._checked.runs is not None
        executor = self._checked.runs.executor
        environment = executor.environment
        changed = [fix.repaired for fix in fixes if fix.repaired]
        hooked: list[str] = []
        for fix in fixes:
            hooked += [hook.module for hook in fix.hooks]
        packages = {module.partition(".")[0] for module in hooked}
        for name, dist in sorted(environment.site.distributions.items()):
            if name not in changed and packages.intersection(dist.top_names):
                changed.append(name)

        groups = exposed_modules(environment, changed)
        if pinned := pins_of(fixes):
            # Another release may have other modules, and those that it lacks are no harm.
            with_pins = self._sets.workspace_with((), pins_of(plan)).environment
            groups += exposed_modules(with_pins, pinned)
        ruling = self._judge.verify_loading(groups, experiment)
        if not ruling.is_verified:
            return ruling
        jobs = library_jobs(executor.search, changed, hooked, executor.scratch)
        return self._judge.verify_opening(jobs, experiment)


def _deserving_credit(
    fresh: Sequence[WheelFix],
    own: Sequence[WheelFix],
    plan: FixPlan,
    error: Finding,
    trials: _ErrorTrials,
) -> Sequence[WheelFix]:
    """Choose which of the fixes for other errors have removed this error too."""
    for fix in fresh:
        if fix in own:
            return [fix]
    needed = []
    for fix in fresh:
        rest = {other: errors for other, errors in plan.items() if other != fix}
        if not rest or trials.objection(error, rest, "the other fixes"):
            needed.append(fix)
    return needed or fresh


def _crediting(plan: FixPlan, fixes: Sequence[WheelFix], error: Finding) -> FixPlan:
    """Return a plan in which some fixes count as removing one more error."""
    credited = dict(plan)
    for fix in fixes:
        credited[fix] = (*plan[fix], error)
    return credited
