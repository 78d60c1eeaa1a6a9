"""Drive the experiments: causes first, then the users' fixes, then whatever there is time for."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis.blame import Blame, blames
from wheelguard.analysis.cases import Case
from wheelguard.analysis.comparison import compare
from wheelguard.analysis.difference_search import FindDifferences
from wheelguard.analysis.experiments import ExperimentRunner, Trial, Variant
from wheelguard.analysis.findings import proposed_fixes
from wheelguard.analysis.fix_verifier import FixVerifier
from wheelguard.analysis.history import History
from wheelguard.analysis.mirror import CannotUndoError
from wheelguard.analysis.narrowing import narrow
from wheelguard.analysis.pins import Pins
from wheelguard.analysis.promises import RandomizedTest
from wheelguard.analysis.proof import CauseSearch
from wheelguard.execution.executor import CancelledError, Executor
from wheelguard.execution.records import ProcessRecord
from wheelguard.model import ExperimentRun, Note
from wheelguard.rules.hazard import Hazard

DEFAULT_BUDGET = 300.0


@dataclass
class Diagnosis:
    """The experiments of one command. All its environments share the budget."""

    budget: float = DEFAULT_BUDGET
    try_pins: bool = False
    test: RandomizedTest = field(default_factory=RandomizedTest)

    experiments: list[ExperimentRun] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    #: By a finding's id and its case.
    verifiers: dict[tuple[str, Case], FixVerifier] = field(default_factory=dict)
    spent: float = 0.0

    def run(
        self,
        cases: Sequence[Case],
        executor: Executor,
        records: Sequence[ProcessRecord],
        find_hazards: Callable[[Trial], Mapping[str, Hazard]],
    ) -> None:
        """Diagnose the cases of one executor. ``records`` are the runs that it has made before."""
        start = time.monotonic()
        deadline = start + self.budget - self.spent
        runner = ExperimentRunner(executor, deadline, self.experiments)
        for record in records:
            if record.job:
                runner.trials(Variant("", record.job)).append([record])
        try:
            self._prove(cases, runner, find_hazards, functools.partial(compare, records))
            groups = [group for group in blames(cases) if group[0].case.runner]
            self._try_fixes([group[0] for group in groups], History(records))
        except CancelledError:
            text = f"Diagnosis stopped at its budget of {self.budget:g} seconds. See --budget."
            self.notes.append(Note(text))
        finally:
            self.spent += time.monotonic() - start

    def _prove(
        self,
        cases: Sequence[Case],
        runner: ExperimentRunner,
        find_hazards: Callable[[Trial], Mapping[str, Hazard]],
        find_differences: FindDifferences,
    ) -> None:
        """Search each case whose suspects no earlier search has proven."""
        proven: set[str] = set()
        for number, case in enumerate(cases):
            for earlier_case in cases[:number]:
                case.adopt_causes(earlier_case)
            if case.suspects and {hazard.id for hazard in case.suspects} <= proven:
                continue
            runner.check_time()
            case.runner = runner
            if not (earlier := runner.trials(case.unchanged.variant)):
                earlier.append([case.record])
            with contextlib.suppress(CannotUndoError):
                CauseSearch(case, self.test, find_hazards, find_differences).run()
            proven.update(cause.hazard.id for cause in case.causes)

    def _try_fixes(self, errors: Sequence[Blame], history: History) -> None:
        verifiers = {
            blame: FixVerifier(
                blame.case,
                blame.failures(),
                proposed_fixes(blame, history.orders),
                history,
                self.test,
            )
            for blame in errors
            if not (blame.case.is_flaky or blame.case.is_rare)
        }
        for blame, verifier in verifiers.items():
            self.verifiers[blame.id, blame.case] = verifier
            verifier.try_users()
        # Listed first, so that one error's joint fix does not become a part of the next one's.
        singles = [(each.case, fix) for each in verifiers.values() for fix in each.fixes]
        for verifier in verifiers.values():
            verifier.try_together([fix for case, fix in singles if case is verifier.case])
        if self.try_pins and errors:
            self._try_pins(verifiers)
        for case in dict.fromkeys(blame.case for blame in errors):
            for cause in case.causes:
                narrow(case, cause)
        for blame, verifier in verifiers.items():
            verifier.try_patches(blame.hazard.patches if blame.hazard else {})

    def _try_pins(self, verifiers: Mapping[Blame, FixVerifier]) -> None:
        pins: Pins | None = None
        for blame, verifier in verifiers.items():
            if blame.hazard and (environment := blame.case.record.environment):
                runner = blame.case.unchanged.runner
                pins = pins or Pins(
                    environment, runner.executor.scratch / "pins", runner.check_time
                )
                targets = blame.case.record.targets
                victim = targets.get(blame.suspicion.failure.step.target or "")
                names = [*blame.hazard.distributions, *([victim.name] if victim else [])]
                verifier.try_pins(pins, list(dict.fromkeys(names)))
        if pins and pins.trouble:
            self.notes.append(
                Note(f"--try-pins could not get every nearby release: {pins.trouble}")
            )
