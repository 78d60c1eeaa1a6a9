"""When a report may say "verified", "failed", "proven" and "clean"."""

import itertools
import random
import re

import pytest

from tests.support.sampling import EXHAUSTIVE, sampled
from tests.support.simulation import proven, simulate, verified
from wheelguard.analysis import promises
from wheelguard.analysis.statistics import RandomizedTest, Tally
from wheelguard.model import Finding, Host, Report, Skipped

CRASH = ("crash", "killed by SIGSEGV")
SYMPTOMS = [CRASH, ("timeout", "still running"), ("error", "ValueError"), ("error", "KeyError")]


@pytest.mark.parametrize(
    ("fixed", "failing", "does_harm", "status"),
    [
        (Tally(0, 2), Tally(8, 0), False, "verified"),
        (Tally(0, 1), Tally(800, 0), False, "untested"),  # one pass is never enough
        (Tally(0, 50), None, False, "untested"),  # nothing failed, or the test was not passed
        (Tally(0, 5), Tally(10, 20), False, "untested"),  # luck gives five such passes
        (Tally(0, 25), Tally(10, 20), False, "verified"),
        (Tally(1, 50), Tally(8, 0), False, "untested"),  # something else still fails
        (Tally(1, 0), Tally(8, 0), True, "failed"),
        (Tally(0, 9), Tally(8, 0), True, "failed"),  # it broke another target
    ],
)
def test_a_fixs_status(fixed, failing, does_harm, status):
    assert promises.fix_status(fixed, failing, does_harm=does_harm) == status


def report(*findings, is_complete=True, **fields):
    verdict = promises.verdict(findings, is_complete=is_complete)
    host = Host("python", "3", "glibc", "x86_64")
    return Report(verdict, host, findings=findings, is_complete=is_complete, **fields)


def finding(severity, rule="split-library", accepted=""):
    return Finding("id", rule, severity, "observed", "", (), accepted=accepted)


@pytest.mark.parametrize(
    ("made", "headline", "verdict", "statuses"),
    [
        (report(), "clean", "clean", (0, 0, 0)),
        (report(finding("note")), "clean", "clean", (0, 0, 0)),
        (report(finding("warning")), "no errors", "clean", (0, 1, 0)),
        (report(untested=("x",)), "no errors", "clean", (0, 0, 0)),
        (report(skipped=(Skipped("a.whl", "for macOS"),)), "no errors", "clean", (0, 0, 0)),
        (report(finding("error", accepted="known")), "no new errors", "clean", (0, 0, 0)),
        (report(finding("error")), "conflicts", "conflicts", (1, 1, 0)),
        (report(finding("error", "unexplained-failure")), "failed", "conflicts", (1, 1, 0)),
        (report(is_complete=False), "incomplete", "incomplete", (2, 2, 2)),
        (report(finding("error"), is_complete=False), "conflicts", "conflicts", (1, 1, 2)),
    ],
)
def test_the_headline_the_verdict_and_the_exit_status(made, headline, verdict, statuses):
    assert (promises.headline(made), made.verdict) == (headline, verdict)
    assert tuple(promises.exit_status(made, on) for on in ("error", "warning", "never")) == statuses


class Arm:
    def __init__(self, fails, tally):
        self.fails, self.tally = fails, tally

    def run(self):
        failed = self.fails()
        self.tally = Tally(self.tally.failed + failed, self.tally.passed + (not failed))
        return failed


def test_no_sequence_of_outcomes_passes_the_test_by_more_than_chance():
    """Every coin is tried against a fixed sequence, so the chance is exact."""

    class Coin:
        def __init__(self, sides):
            self.sides = iter(sides)

        def random(self):
            return next(self.sides)

    def passes(outcomes, sides):
        upcoming = iter(outcomes).__next__
        try:
            arms = [Arm(upcoming, Tally(2, 0))], Arm(upcoming, Tally(0, 1))
            return RandomizedTest(Coin(sides)).is_passed(*arms)
        except StopIteration:
            return False

    for outcomes in ([True, False] * 7, [True] * 7 + [False] * 7, [False, False, True] * 5):
        count = sum(passes(outcomes, sides) for sides in itertools.product([0, 1], repeat=14))
        assert 0 < count <= 2**14 / 1024


def test_a_test_that_fails_makes_the_next_one_harder():
    def runs_needed(test):
        failing, changed = Arm(lambda: True, Tally(9, 0)), Arm(lambda: False, Tally(0, 2))
        assert test.is_passed([failing], changed)
        return failing.tally.runs + changed.tally.runs

    test = RandomizedTest(random.Random(0))
    first = runs_needed(test)
    assert runs_needed(test) == first
    assert not test.is_passed([Arm(lambda: True, Tally(1, 0))], Arm(lambda: True, Tally(0, 1)))
    assert runs_needed(test) == first + 1


@pytest.mark.parametrize("repeat", [1, 10])
@pytest.mark.parametrize("rate", sampled([0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99], 4))
def test_a_probe_that_fails_at_random_earns_nothing(tmp_path, rate, repeat):
    checks, earned = 1500 if repeat == 1 else 501, 0
    for seed in range(checks):
        dice = random.Random(seed)

        def behaviour(split, dice=dice):
            return CRASH if dice.random() < rate else None

        found = simulate(tmp_path, behaviour, seed, repeat=repeat)
        earned += bool(proven(found) or verified(found))
    assert earned < checks / 500


@pytest.mark.parametrize(
    "fails",
    [
        lambda number: number > 0,
        lambda number: number == 0,
        lambda number: number % 2 == 0,
        lambda number: number in (0, 2) or (number > 3 and number % 2 == 0),
        pytest.param(lambda number: number in (0, 2, 4, 5, 8), marks=EXHAUSTIVE),
    ],
    ids=["works once", "fails once", "alternates", "fits the first runs", "then works for ever"],
)
def test_a_probe_that_depends_on_earlier_runs_earns_nothing(tmp_path, fails):
    earned = 0
    for seed in range(1500):
        numbers = itertools.count()
        found = simulate(tmp_path, lambda _, n=numbers: CRASH if fails(next(n)) else None, seed)
        earned += bool(proven(found) or verified(found))
    assert earned < 1500 / 500


def test_a_conflict_that_fails_one_time_in_three_is_proven_with_ten_repeats(tmp_path):
    results = []
    for seed in range(200):
        dice = random.Random(seed)

        def behaviour(split, dice=dice):
            return dice.choice(SYMPTOMS) if "b" in split and dice.random() < 1 / 3 else None

        results.append(simulate(tmp_path, behaviour, seed, repeat=10, libraries="abc"))
    assert sum(proven(found) == {"b"} for found in results) >= 180
    assert [found for found in results if proven(found) - {"b"}] == []
    assert sum(verified(found) == {"reorder", "environment"} for found in results) >= 180
    assert sum("deepbind" in verified(found) for found in results) <= 1
    message = next(each.message for found in results for each in found if each.evidence == "proven")
    assert re.search(r"failed \d+ of \d+ times with the cause, and 0 of \d+ times without", message)


@pytest.mark.parametrize("seed", range(30))
def test_a_steady_conflict_is_proven_whatever_its_symptom(tmp_path, seed):
    dice = random.Random(seed)
    causes = set(dice.sample("abcdef", dice.randrange(1, 4)))
    found = simulate(
        tmp_path, lambda split: causes & split and dice.choice(SYMPTOMS), seed, libraries="abcdef"
    )

    assert proven(found) == causes == {each.library for each in found if each.severity == "error"}
    assert verified(found) == {"reorder", *["environment"] * (len(causes) == 1)}


def test_of_two_hazards_that_only_fail_together_one_is_enough_to_undo(tmp_path):
    found = simulate(tmp_path, lambda split: split >= {"a", "c"} and CRASH, 0, libraries="abc")

    assert proven(found) in ({"a"}, {"c"})
    assert verified(found) == {"reorder", "environment"}
