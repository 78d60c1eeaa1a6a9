"""Choose the least invasive set of fixes with which a whole check passes."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.fix.candidates import Candidate, Cost, choices
from wheelguard.commands.fix.trials import Trials
from wheelguard.commands.fix.wheel_sets import FixPlan, WheelSets
from wheelguard.errors import WheelguardError
from wheelguard.execution.executor import CancelledError
from wheelguard.model import Finding, Report
from wheelguard.repair.regressions import broken_steps


@dataclass(frozen=True)
class Checked:
    """A check of the environment with some wheels installed."""

    wheels: Sequence[Path]
    report: Report
    runs: OrderRuns | None

    @property
    def errors(self) -> list[Finding]:
        """Those that the settings do not accept."""
        return [f for f in self.report.findings if f.severity == "error" and not f.accepted]


@dataclass
class PlanSearch:
    """Adds fixes error by error, and checks everything again. One error can hide another."""

    sets: WheelSets
    check: Callable[[Sequence[Path]], Checked]
    #: The seconds for trying single fixes. A whole check is never cut short.
    budget: float
    #: By an error's id, what was tried in vain and why.
    rejected: dict[str, dict[str, str]] = field(default_factory=dict)
    is_out_of_time: bool = False
    _banned: set[Candidate] = field(default_factory=set)
    #: The errors of each check so far, after the fixes that it had.
    _seen: list[tuple[set[Candidate], list[Finding]]] = field(default_factory=list)

    def run(self, first: Checked) -> tuple[FixPlan, Checked]:
        """Start from the check with no new fix. Return the plan, and the check with its wheels."""
        plan: FixPlan = {}
        checked = first
        while True:
            self._seen.append((set(plan), checked.errors))
            if (changed := self._without_harm(plan, first, checked)) == plan:
                changed = self._extended(plan, checked)
            if changed == plan and (changed := self._without_useless(plan, checked)) == plan:
                return plan, checked
            plan, checked = changed, self.check(self.sets.wheels(changed)) if changed else first

    def unaccounted(self, plan: FixPlan) -> list[Finding]:
        """List the errors that no fix of a plan was seen to remove, even if they are gone now."""
        removed = {each.id for errors in plan.values() for each in errors}
        seen = (each for fixes, errors in self._seen if fixes <= plan.keys() for each in errors)
        return list({each.id: each for each in seen if each.id not in removed}.values())

    def _without_harm(self, plan: FixPlan, first: Checked, checked: Checked) -> FixPlan:
        """Drop a fix if the plan breaks a step that passed with no fix at all."""
        for order, failure in broken_steps(checked.report.runs, first.report.runs) if plan else ():
            tops = {name.partition(".")[0] for name in order}
            dists = self.sets.workspace.environment.site.distributions.values()
            owners = {dist.name for dist in dists if not tops.isdisjoint(dist.modules)}
            near = (
                each
                for each in reversed(list(plan))
                if each.repaired in owners
                or any(h.module.split(".")[0] in tops for h in each.hooks)
            )
            reason = f"it breaks import {', '.join(order)} ({failure})"
            return self._without(plan, next(near, list(plan)[-1]), reason)
        return plan

    def _without_useless(self, plan: FixPlan, checked: Checked) -> FixPlan:
        """Drop a fix whose error has stayed. Its record would make ``scan`` accept the error."""
        left = {each.id: each for each in checked.errors}
        for candidate, errors in plan.items():
            for stayed in (left[each.id] for each in errors if each.id in left):
                reason = f"import {', '.join(next(iter(stayed.orders), ()))} still fails"
                return self._without(plan, candidate, reason)
        return plan

    def _without(self, plan: FixPlan, dropped: Candidate, reason: str) -> FixPlan:
        self._banned.add(dropped)
        for error in plan[dropped]:
            self.rejected.setdefault(error.id, {})[dropped.advice] = reason
        return {candidate: errors for candidate, errors in plan.items() if candidate != dropped}

    def _extended(self, plan: FixPlan, checked: Checked) -> FixPlan:
        if not (checked.runs and checked.errors) or self.is_out_of_time:
            return plan
        start = time.monotonic()
        trials = Trials(checked.runs, self.sets, checked.wheels, start + self.budget)
        known, self.is_out_of_time = set(plan), True
        with contextlib.suppress(CancelledError):
            # An error with no fix of its own may go with the fix for a later one.
            for error in sorted(checked.errors, key=lambda each: not each.fixes):
                plan = self._with_fix(plan, known, error, checked.errors, trials)
            self.is_out_of_time = False
        self.budget -= time.monotonic() - start
        return plan

    def _with_fix(
        self,
        plan: FixPlan,
        known: set[Candidate],
        error: Finding,
        errors: Sequence[Finding],
        trials: Trials,
    ) -> FixPlan:
        """Add the first choice that removes an error. The ``known`` fixes have not removed it."""
        if (modules := trials.modules(error)) is None:
            return plan
        options = choices(error, errors, modules, self.sets.workspace.environment.site)
        own = [each for each, *rest in options if not rest]
        fresh = [each for each in plan if each not in known]
        if fresh and not self._objection(plan, (), error, "the fixes so far", trials):
            needed = (each for each in fresh if self._is_needed(each, plan, error, trials))
            return _crediting(plan, [c for c in fresh if c in own][:1] or [*needed] or fresh, error)
        for option in options:
            added = [each for each in option if each not in plan]
            if not added or not self._banned.isdisjoint(option):
                continue
            # The other members of a set are for other errors, which come to them in their turn.
            credited = [each for each in option if each in own]
            tried = _crediting({**plan, **dict.fromkeys(added, ())}, credited, error)
            title = "; ".join(each.advice for each in option)
            if not (reason := self._objection(tried, added, error, title, trials)):
                return tried
            self.rejected.setdefault(error.id, {})[title] = reason
        return plan

    def _is_needed(self, fix: Candidate, plan: FixPlan, error: Finding, trials: Trials) -> bool:
        rest = {each: errors for each, errors in plan.items() if each != fix}
        return not rest or bool(self._objection(rest, (), error, "the other fixes", trials))

    def _objection(
        self, plan: FixPlan, added: Sequence[Candidate], error: Finding, title: str, trials: Trials
    ) -> str:
        try:
            copy = trials.install(self.sets.wheels(plan))
        except WheelguardError as problem:
            return " ".join(str(problem).split())
        loading = (each for each in added if each.cost is not Cost.CONTAINS)
        modules = list(dict.fromkeys(hook.module for each in loading for hook in each.hooks))
        return trials.objection(error, copy, title) or trials.harm_to_stdlib(modules, copy)


def _crediting(plan: FixPlan, fixes: Sequence[Candidate], error: Finding) -> FixPlan:
    return {**plan, **{each: (*plan[each], error) for each in fixes}}
