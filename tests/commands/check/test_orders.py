"""Which orders are run, and how a failing long one is reduced."""

import itertools
import random

import pytest

from tests.support.lab import module
from wheelguard.commands.check.orders import plan_orders, reduce_order
from wheelguard.execution.records import Step

MODULES = tuple(f"m{number}" for number in range(30))


@pytest.mark.parametrize("count", [2, 4, 5, 30])
def test_every_pair_is_run_both_ways_round(count):
    orders = plan_orders(MODULES[:count], "auto", list).orders
    pairs = {pair for order in orders for pair in itertools.combinations(order, 2)}

    assert pairs == set(itertools.permutations(MODULES[:count], 2))
    assert len(orders) == {2: 2, 4: 24, 5: 10}.get(count, 2)


@pytest.mark.parametrize("seed", range(20))
def test_a_reduction_finds_just_the_modules_that_matter(seed):
    dice, tried = random.Random(seed), []
    needed = tuple(sorted(dice.sample(MODULES, dice.randrange(2, 5)), key=MODULES.index))
    step = dice.choice([Step("import", "import", needed[-1]), Step("script", "mine.py")])

    def fails(order):
        tried.append(order)
        return set(needed) <= set(order)

    assert reduce_order(MODULES, step, dice.sample(MODULES, 2), fails) == needed
    assert len(tried) <= 1 + 7 * len(needed)  # a search of 5 steps and 2 trials for each


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_covers_each_pair_and_each_suspect_once(seed):
    dice = random.Random(seed)
    modules = tuple(dice.sample(MODULES, dice.randrange(2, 12)))
    suspects = dice.sample(list(itertools.permutations(modules, 2)), 2)
    plan = plan_orders(modules, "auto", lambda: suspects)
    orders = plan.orders

    full = [order for order in orders if sorted(order) == sorted(modules)]
    pairs = {pair for order in full for pair in itertools.combinations(order, 2)}
    assert pairs == set(itertools.permutations(modules, 2))
    assert len(set(orders)) == len(orders)
    assert orders[0] == modules
    tried = [(order[0], other) for order in plan.suspects for other in order[1:]]
    assert len(modules) <= 4 or sorted(tried) == sorted(suspects)
    assert len({order[0] for order in plan.suspects}) == len(plan.suspects)


@pytest.mark.parametrize("has_shields", [False, True])
def test_no_module_can_be_taken_from_a_reduced_order(has_shields):
    """A failure may have several causes, and another module may shield from one of them."""
    for seed in range(500):
        dice = random.Random(seed)
        order = tuple(dice.sample(MODULES, dice.randrange(2, 10)))

        def some(least, dice=dice, order=order):
            return set(dice.sample(order, dice.randrange(least, min(len(order), 3) + 1)))

        causes = [(some(1), some(0) if has_shields else set()) for _ in range(3)]

        def fails(part, causes=causes):
            return any(cause <= set(part) and shield.isdisjoint(part) for cause, shield in causes)

        causes.append((some(2), set()))  # so that the whole order fails
        reduced = reduce_order(order, Step("script", "mine.py"), some(0), fails)

        assert fails(reduced), seed
        assert reduced == tuple(name for name in order if name in reduced), seed
        assert not any(map(fails, itertools.combinations(reduced, len(reduced) - 1))), seed


def fails_after(name, *others):
    return module(name, f"import sys; assert not {set(others)} <= sys.modules.keys(), __name__")


def test_long_orders_are_reduced_and_one_failure_hides_no_other(check):
    plain = [module(name, "") for name in "abdf"]
    result = check(
        *plain[:2], fails_after("c", "a"), plain[2], fails_after("e", "b", "d"), plain[3]
    )

    errors = result.findings("error")
    assert sorted((f["distributions"], f["orders"]) for f in errors) == [
        (["a", "c"], [["a", "c"]]),
        (["b", "d", "e"], [["b", "d", "e"], ["d", "b", "e"]]),
    ]
    assert {fix["status"] for finding in errors for fix in finding["fixes"]} == {"verified"}
