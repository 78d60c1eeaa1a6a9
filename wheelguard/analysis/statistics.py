"""Tell a real effect from chance. ``docs/dev/diagnosis.md`` explains the method."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

#: Chance passes a check's first test once in so many checks. After each test that is not passed
#: the number doubles, so chance passes any of a check's tests less than once in 500 checks.
_FIRST_THRESHOLD = 1024
_MOST_TEST_RUNS = 200
#: How rarely passes in a row may be luck, for a failure that came every time.
_STEADY_LUCK = 1 / 30
#: The same for a failure that comes only sometimes.
_UNSTEADY_LUCK = 1 / 500
_LEAST_FINAL_PASSES = 2
_MOST_PASSES = 60


class Tally(NamedTuple):
    """How the runs of one variant of a job ended."""

    failed: int = 0
    passed: int = 0

    @property
    def runs(self) -> int:
        """The number of runs."""
        return self.failed + self.passed


def pooled(tallies: Iterable[Tally]) -> Tally:
    """Add tallies up."""
    total = Tally()
    for tally in tallies:
        total = Tally(total.failed + tally.failed, total.passed + tally.passed)
    return total


class Repeatable(Protocol):
    """One variant of a job, such as the job with a cause undone."""

    @property
    def tally(self) -> Tally:
        """How the runs have ended so far."""

    def run(self) -> bool:
        """Run the job once more, and say whether it failed."""


def passes_needed(failing: Tally, *, is_final: bool = True) -> int:
    """Count the passes in a row which show that a failure with this record is gone.

    The chance of each pass comes from Laplace's rule of succession. A search needs fewer passes
    than a final word, since its result is tested again.
    """
    if not failing.passed and not is_final:
        return 1
    luck = _UNSTEADY_LUCK if failing.passed and is_final else _STEADY_LUCK
    chance = 1.0
    for count in range(_MOST_PASSES):
        if chance <= luck and count >= _LEAST_FINAL_PASSES:
            return count
        chance *= (failing.passed + count + 1) / (failing.runs + count + 2)
    return _MOST_PASSES


def keeps_passing(job: Repeatable, needed: int) -> bool:
    """Run a job until it has failed once, or has passed as often as needed."""
    # A run that an unrelated failure has cut short counts as neither, so there is a limit.
    for _ in range(3 * needed + _MOST_PASSES):
        if job.tally.failed or job.tally.passed >= needed:
            break
        job.run()
    return not job.tally.failed and job.tally.passed >= needed


@dataclass
class RandomizedTest:
    """Tests whether a failure depends on a change. One object serves all tests of a check.

    A coin decides whether each run has the change. A failure that ignores the change cannot know
    the coin, even if it depends on the time or on what earlier runs left behind. So a bet on the
    coin, made from the run's outcome, is fair. The test is passed when such bets have multiplied
    the capital by the threshold, which fair bets do at most once in that many tries.
    """

    coin: random.Random = field(default_factory=random.Random)
    _threshold: int = _FIRST_THRESHOLD

    def is_passed(self, failing: Sequence[Repeatable], changed: Repeatable) -> bool:
        """Say whether each of the failing variants fails, and the changed one does not."""
        threshold = self._threshold
        self._threshold *= 2
        capital = 1.0
        passes_in_a_row = 0
        for _ in range(_MOST_TEST_RUNS):
            if changed.tally.failed:
                return False
            if capital < 1 / threshold or passes_in_a_row > _MOST_PASSES:
                return False  # the failure has become too rare to win the bet back
            needed = max(passes_needed(variant.tally) for variant in failing)
            if capital >= threshold and changed.tally.passed >= needed:
                self._threshold = threshold
                return all(variant.tally.failed for variant in failing)

            least_run = min(failing, key=lambda variant: variant.tally.runs)
            # The rate stays below 1, so that one unexpected pass does not lose the whole capital.
            rate = least_run.tally.failed / (least_run.tally.runs + 0.01)
            has_change = self.coin.random() < 0.5
            has_failed = changed.run() if has_change else least_run.run()
            capital *= _payoff(rate, has_change=has_change, has_failed=has_failed)
            passes_in_a_row = 0 if has_failed else passes_in_a_row + 1
        return False


def _payoff(rate: float, *, has_change: bool, has_failed: bool) -> float:
    """Return the factor for one bet. For either outcome, its mean over the coin is 1."""
    if has_failed:
        return 0 if has_change else 2
    if has_change:
        return 2 / (2 - rate)
    return 2 * (1 - rate) / (2 - rate)
