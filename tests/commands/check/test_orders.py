"""Which orders are run, and how a failing long one is reduced."""

import functools
import itertools
import random

import pytest

from tests.support.lab import module
from wheelguard.commands.check.orders import MOST_FOR_ALL_ORDERS, plan_orders, reduce_order
from wheelguard.execution.records import Step

MODULES = tuple(f"m{number}" for number in range(30))


def pairs_in(orders):
    pairs = set()
    for order in orders:
        pairs.update(itertools.combinations(order, 2))
    return pairs


@pytest.mark.parametrize(("module_count", "order_count"), [(2, 2), (4, 24), (5, 10), (30, 2)])
def test_every_pair_is_run_both_ways_round(module_count, order_count):
    modules = MODULES[:module_count]
    orders = plan_orders(modules, "auto", find_suspects=list).orders

    assert pairs_in(orders) == set(itertools.permutations(modules, 2))
    assert len(orders) == order_count


@pytest.mark.parametrize("seed", range(20))
def test_a_reduction_finds_just_the_modules_that_matter(seed):
    dice = random.Random(seed)
    needed = tuple(sorted(dice.sample(MODULES, dice.randrange(2, 5)), key=MODULES.index))
    step = dice.choice([Step("import", "import", needed[-1]), Step("script", "mine.py")])
    tried = []

    def fails(order):
        tried.append(order)
        return set(needed) <= set(order)

    assert reduce_order(MODULES, step, dice.sample(MODULES, 2), fails) == needed
    assert len(tried) <= 1 + 7 * len(needed)  # a search of 5 steps and 2 trials for each module


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_covers_each_pair_and_each_suspect_once(seed):
    dice = random.Random(seed)
    modules = tuple(dice.sample(MODULES, dice.randrange(2, 12)))
    suspects = dice.sample(list(itertools.permutations(modules, 2)), 2)
    plan = plan_orders(modules, "auto", find_suspects=lambda: suspects)

    full_orders = [order for order in plan.orders if sorted(order) == sorted(modules)]
    assert pairs_in(full_orders) == set(itertools.permutations(modules, 2))
    assert len(set(plan.orders)) == len(plan.orders)
    assert plan.orders[0] == modules

    tried = []
    for first, *others in plan.suspects:
        tried += [(first, other) for other in others]
    if len(modules) > MOST_FOR_ALL_ORDERS:
        assert sorted(tried) == sorted(suspects)
    assert len({order[0] for order in plan.suspects}) == len(plan.suspects)


def some_modules(dice, order, *, at_least):
    count = dice.randrange(at_least, min(len(order), 3) + 1)
    return set(dice.sample(order, count))


def has_unshielded_cause(causes, order):
    return any(cause <= set(order) and shield.isdisjoint(order) for cause, shield in causes)


@pytest.mark.parametrize("has_shields", [False, True])
def test_no_module_can_be_taken_from_a_reduced_order(has_shields):
    """A failure may have several causes, and another module may shield from one of them."""
    for seed in range(500):
        dice = random.Random(seed)
        order = tuple(dice.sample(MODULES, dice.randrange(2, 10)))
        causes = []
        for _ in range(3):
            cause = some_modules(dice, order, at_least=1)
            shield = some_modules(dice, order, at_least=0) if has_shields else set()
            causes.append((cause, shield))
        # One cause has no shield, so that the whole order fails.
        causes.append((some_modules(dice, order, at_least=2), set()))
        fails = functools.partial(has_unshielded_cause, causes)

        guess = some_modules(dice, order, at_least=0)
        reduced = reduce_order(order, Step("script", "mine.py"), guess, fails)

        assert fails(reduced), seed
        assert reduced == tuple(name for name in order if name in reduced), seed
        for shorter in itertools.combinations(reduced, len(reduced) - 1):
            assert not fails(shorter), seed


def fails_after(name, *others):
    return module(name, f"import sys; assert not {set(others)} <= sys.modules.keys(), __name__")


def test_long_orders_are_reduced_and_one_failure_hides_no_other(check):
    result = check(
        module("a", ""),
        module("b", ""),
        fails_after("c", "a"),
        module("d", ""),
        fails_after("e", "b", "d"),
        module("f", ""),
    )

    errors = result.findings("error")
    assert sorted((error["distributions"], error["orders"]) for error in errors) == [
        (["a", "c"], [["a", "c"]]),
        (["b", "d", "e"], [["b", "d", "e"], ["d", "b", "e"]]),
    ]
    statuses = set()
    for error in errors:
        statuses.update(fix["status"] for fix in error["fixes"])
    assert statuses == {"verified"}
