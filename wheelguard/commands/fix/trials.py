"""Try some wheels on the runs in which one error shows."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from wheelguard.analysis import promises
from wheelguard.analysis.blame import blames
from wheelguard.analysis.cases import Case
from wheelguard.analysis.experiments import Arm, ExperimentRunner, Variant
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.fix.wheel_sets import WheelSets
from wheelguard.execution.executor import RunOverrides
from wheelguard.execution.records import Job, Step
from wheelguard.install.stand_in import StandIn
from wheelguard.model import Finding
from wheelguard.rules.linux.stdlib_copies import moved_by_fix

#: The full check that follows has all the others.
_MOST_CASES = 3
_IMPORT_STDLIB = """\
for name in ("zlib bz2 lzma _zstd ssl hashlib sqlite3 pyexpat ctypes decimal uuid").split():
    try:
        __import__(name)
    except ImportError:
        pass
"""


class Trials:
    """Repeats the failures of one check, in copies of its environment."""

    def __init__(self, runs: OrderRuns, sets: WheelSets, base: Sequence[Path], deadline: float):
        """``base`` has the wheels that the checked environment has already."""
        self._runs, self._sets, self._base = runs, sets, base
        self._runner = ExperimentRunner(runs.executor, deadline, [])
        groups = {g[0].id: [*dict.fromkeys(b.case for b in g)] for g in blames(runs.analysis.cases)}
        errors = Counter(case for cases in groups.values() for case in cases)
        # A run that other errors share cannot pass before those are fixed too.
        self._cases = {
            name: [each for each in cases if errors[each] == 1][:_MOST_CASES] or cases[:1]
            for name, cases in groups.items()
        }

    def modules(self, error: Finding) -> tuple[str, ...] | None:
        """Return the imports that an error needs. None if it cannot be repeated at will."""
        cases = self._cases.get(error.id)
        return cases[0].job.order if cases and not (cases[0].is_flaky or cases[0].is_rare) else None

    def install(self, files: Sequence[Path]) -> StandIn:
        """Return a copy of the environment that has some wheels."""
        self._runner.check_time()
        return self._sets.copy(self._runs.executor.environment, files)

    def objection(self, error: Finding, copy: StandIn, title: str) -> str:
        """Say why an error does not count as removed in a copy. Empty if it does."""
        first, *others = self._cases[error.id]
        fixed = self._arm(first, copy, f"Trying as a wheel: {title}")
        control = self._arm(first, self._control, "Repeating the failure in a copy")
        needed = promises.passes_needed(first.baseline or promises.Tally(failed=1))
        arms = [fixed, *(self._arm(each, copy, fixed.variant.title) for each in others)]
        for arm in arms:
            if not promises.keeps_passing(arm, needed if arm is fixed else 1):
                step = arm.failures[0].step.name if arm.failures else "the run"
                return f"{step} fails in import {', '.join(arm.variant.job.order)}"
        if promises.keeps_passing(control, needed):
            return "the failure does not come in a copy of the environment, so nothing was shown"
        # Without a proof, the passes so far may be chance.
        if not (first.baseline or self._runs.analysis.diagnosis.test.is_passed([control], fixed)):
            return "it passed, but that may be chance"
        return ""

    def harm_to_stdlib(self, modules: Sequence[str], copy: StandIn) -> str:
        """Say which standard module a guard puts on a wheel's library, once one module is in."""
        for module in modules:
            job = Job((module,), (self._stdlib_imports,))
            [before], [after] = (
                self._runner.run(
                    Variant(f"Tracing import {module}", job, RunOverrides(stand_in=each)),
                    traced=True,
                )
                for each in (self._control, copy)
            )
            if moved := moved_by_fix(before, after, is_strict=True):
                return moved
        return ""

    @cached_property
    def _control(self) -> StandIn:
        """A copy with nothing new. A pass in another copy means something only if this fails."""
        return self.install(self._base)

    @cached_property
    def _stdlib_imports(self) -> Step:
        (file := self._sets.new_folder() / "standard_modules.py").write_text(_IMPORT_STDLIB)
        return Step("script", file.name, file=str(file))

    def _arm(self, case: Case, copy: StandIn, title: str) -> Arm:
        variant = Variant(title, case.job, RunOverrides(stand_in=copy))
        arm = Arm(self._runner, variant, case.excused)
        return dataclasses.replace(arm, ignored=case.passing.ignored) if case.passing else arm
