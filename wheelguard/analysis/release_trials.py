"""Run one failing job with other releases, and remember how each choice has ended."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import Pin, PinWithinBound
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.release_source import ReleaseSource
from wheelguard.analysis.series import Trial
from wheelguard.execution.executor import CannotRunError
from wheelguard.install.other_releases import PinSet, TooLargeError
from wheelguard.install.release_index import Release
from wheelguard.rules import registry
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: The releases that a search has chosen, without what they require.
Choice = tuple[Release, ...]

LARGE_WHEEL_BYTES = 100_000_000


class TrialEnd(enum.Enum):
    """How the job has ended with some releases."""

    CURED = enum.auto()
    SAME_FAILURE = enum.auto()
    OTHER_FAILURE = enum.auto()
    #: The job passes, but another target fails, or the failing code is only skipped.
    REJECTED = enum.auto()
    NOT_INSTALLED = enum.auto()
    #: It needs a large download, which was not allowed at the time.
    PUT_OFF = enum.auto()


@dataclass(frozen=True)
class ReleaseTrial:
    """One choice of releases, and its end."""

    choice: Choice
    end: TrialEnd
    #: None if the releases cannot be installed.
    pins: PinSet | None = None

    @property
    def is_cure(self) -> bool:
        """Whether the releases seem to end the failure. The judge has yet to rule out chance."""
        return self.end is TrialEnd.CURED

    @property
    def has_run(self) -> bool:
        """Whether the job has run with the releases."""
        return self.end not in (TrialEnd.NOT_INSTALLED, TrialEnd.PUT_OFF)


class ReleaseTrials:
    """The trials for one error. Each choice is run only once."""

    def __init__(self, error: Attribution, judge: Judge, source: ReleaseSource) -> None:
        #: Whether a large wheel may be downloaded.
        self.allows_large = False
        self.done: dict[frozenset[Release], ReleaseTrial] = {}
        self._error = error
        self._judge = judge
        self._source = source

    @property
    def run_count(self) -> int:
        """How many choices have really run."""
        return sum(1 for trial in self.done.values() if trial.has_run)

    def pin(self, pins: PinSet) -> Pin:
        """Return the fix that installs some releases."""
        order = self._error.case.job.order
        return Pin(pins.requirements, pins.along, needs_override=bool(pins.broken), order=order)

    def run(self, choice: Choice) -> ReleaseTrial:
        """Run the job with some releases, unless that was done before."""
        key = frozenset(choice)
        known = self.done.get(key)
        if known is None or (known.end is TrialEnd.PUT_OFF and self.allows_large):
            trial = self._run(choice, stays_near=False)
            has_failed_anew = trial.end in (TrialEnd.OTHER_FAILURE, TrialEnd.REJECTED)
            if has_failed_anew and trial.pins and self._source.upgrades_dependency(trial.pins):
                # The newest release of a dependency may be the reason for the new failure.
                nearer = self._run(choice, stays_near=True)
                if nearer.is_cure:
                    trial = nearer
            self.done[key] = trial
        return self.done[key]

    def advice_after(self, trial: ReleaseTrial) -> list[str]:
        """Return requirements for what still fails with some releases, or fails only with them."""
        if trial.pins is None or trial.is_cure or not trial.has_run:
            return []
        title = f"Tracing what fails with {listing(trial.pins.requirements)}"
        job = self._judge.with_all_targets(self._error.case.job.order)
        try:
            traced = self._judge.trace(title, job, self.pin(trial.pins).experiment())
        except CannotRunError:
            return []
        return self._moves_of_broken_targets(traced, trial) or bounds_in(_advised_in(traced))

    def _run(self, choice: Choice, *, stays_near: bool) -> ReleaseTrial:
        most_bytes = math.inf if self.allows_large else LARGE_WHEEL_BYTES
        try:
            pins = self._source.install(choice, most_bytes=most_bytes, stays_near=stays_near)
        except TooLargeError:
            return ReleaseTrial(choice, TrialEnd.PUT_OFF)
        if pins is None:
            return ReleaseTrial(choice, TrialEnd.NOT_INSTALLED)
        try:
            end = self._end_with(self.pin(pins))
        except CannotRunError:
            self._source.check_time()
            end = TrialEnd.NOT_INSTALLED
        if end is not TrialEnd.CURED:
            self._source.discard(pins)
        return ReleaseTrial(choice, end, pins)

    def _end_with(self, pin: Pin) -> TrialEnd:
        case = self._error.case
        series = self._judge.with_pin(case, self._error.failures(), pin)
        if self._judge.seems_to_pass(case, series):
            is_cure = self._judge.seems_to_cure(case, self._error.failures(), pin)
            return TrialEnd.CURED if is_cure else TrialEnd.REJECTED
        # The lines of another release differ, so the keys of the failures cannot be compared.
        known = {failure.symptom for failure in self._judge.unchanged(case).failures}
        if any(failure.symptom in known for failure in series.failures):
            return TrialEnd.SAME_FAILURE
        return TrialEnd.OTHER_FAILURE

    def _moves_of_broken_targets(self, traced: Trial, trial: ReleaseTrial) -> list[str]:
        """A target that the releases break has to move along, in the same direction."""
        unchanged = self._judge.unchanged(self._error.case)
        failing = {failure.step.name for failure in unchanged.failures}
        passed_before = self._judge.history.passed_steps - failing
        direction = ">" if self._source.is_upgrade(trial.choice[0]) else "<"
        requirements = []
        for record in traced:
            for failure in record.failures:
                dist = record.targets.get(failure.step.target or "")
                if dist and failure.step.name in passed_before:
                    requirements.append(f"{dist.name}{direction}{dist.version}")
        return requirements


def _advised_in(trial: Trial) -> list[FixAction]:
    """Return the fixes of the hazards that the failures of a traced run name."""
    actions: list[FixAction] = []
    for record in trial:
        if not record.bindings or not record.search:
            continue
        for hazard in registry.find_hazards(record.shared(ProcessView.of)):
            for failure in record.failures:
                if any(failure.mentions(clue) for clue in hazard.signs.clues):
                    actions += hazard.fixes
                    break
    return actions


def bounds_in(actions: Sequence[FixAction]) -> list[str]:
    """Return the requirements that the rules have reason to believe in."""
    return [
        action.requirement
        for action in actions
        if isinstance(action, PinWithinBound) and action.order
    ]
