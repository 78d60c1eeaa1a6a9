"""Choose the import orders to run."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection
from dataclasses import dataclass

from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Order, Step
from wheelguard.text.prose import counted

_ALL_BY_DEFAULT = 4
_ALL_AT_MOST = 7
_TRIPLES_AT_MOST, _MOVES = 12, 400


@dataclass(frozen=True)
class Plan:
    """The orders to run after the controls, and a sentence on what they cover."""

    orders: tuple[Order, ...]
    coverage: str
    #: Each has one target, and then the targets that it may harm.
    suspects: tuple[Order, ...] = ()


def check_feasible(modules: Order, mode: str) -> None:
    """Refuse a number of orders that would never finish."""
    if mode == "all" and len(modules) > _ALL_AT_MOST:
        raise WheelguardError(
            f"--orders all takes at most {_ALL_AT_MOST} targets: {len(modules)} have "
            f"{math.factorial(len(modules)):,} orders. Use --orders auto."
        )


def plan_orders(modules: Order, mode: str, find_suspects: Callable[[], list[Order]]) -> Plan:
    """Plan the orders. ``find_suspects`` gives pairs, each in the order that is at risk."""
    if len(modules) == 1:
        return Plan((), "The target ran alone.")
    alone = "Each target ran alone, and then "
    if mode == "given":
        return Plan((modules,), alone + "the given order.")
    if mode == "all" or len(modules) <= _ALL_BY_DEFAULT:
        orders = tuple(itertools.permutations(modules))
        return Plan(
            orders, alone + ("both orders." if len(orders) == 2 else f"all {len(orders)} orders.")
        )
    pairs = find_suspects()
    harmed: dict[Order, Order] = {}
    for pair in pairs:
        harmed[pair[:1]] = harmed.get(pair[:1], ()) + pair[1:]
    orders, what = (modules, modules[::-1]), "each pair both ways round"
    if len(modules) <= _TRIPLES_AT_MOST:
        orders, what = covering_triples(modules), "every three targets in every order"
    runs = f" in {counted(len(harmed), 'run')}" * (len(harmed) < len(pairs))
    return Plan(
        orders,
        f"{alone}{len(orders)} full orders that put {what}, and "
        f"{counted(len(pairs), 'suspect pair')}{runs}.",
        tuple(first + rest for first, rest in harmed.items()),
    )


def covering_triples(modules: Order) -> tuple[Order, ...]:
    """Return a sequence-covering array: orders that have every three modules in every order.

    Each order comes with its reverse. It starts as a shuffle, and keeps the moves that cover more.
    """
    shuffler, orders = random.Random(0), list[Order]()
    missing = set(itertools.permutations(modules, 3))

    def gain(order: Order) -> int:
        return len(missing.intersection(itertools.combinations(order, 3)))

    best = modules
    while missing:
        for order in (best, best[::-1]):
            orders.append(order)
            missing.difference_update(itertools.combinations(order, 3))
        best = tuple(shuffler.sample(modules, len(modules)))
        for _ in range(_MOVES):
            moved = list(best)
            moved.insert(shuffler.randrange(len(best)), moved.pop(shuffler.randrange(len(best))))
            best = max(tuple(moved), best, key=gain)
    return tuple(orders)


def reduce_order(
    order: Order, step: Step, guess: Collection[str], fails: Callable[[Order], bool]
) -> Order:
    """Find a part of a failing order that still fails, and from which no module can be taken.

    ``guess`` names the modules that probably matter. Each further one costs a binary search.
    """
    if step.kind == "import":
        order = order[: order.index(str(step.target)) + 1]
    known = functools.cache(lambda part: bool(part) and (part == order or fails(part)))

    def part(names: Collection[str]) -> Order:
        return tuple(name for name in order if name in names)

    needed = {name for name in order if name == step.target}
    pool = part({*guess, *needed})
    rest = [name for name in (pool if known(pool) else order) if name not in needed]
    while rest and not known(part(needed)):
        # The shortest run of the rest that makes it fail ends in a module that matters.
        last = bisect.bisect_left(
            range(len(rest) - 1), True, key=lambda n: known(part({*needed, *rest[: n + 1]}))
        )
        needed.add(rest[last])
        del rest[last:]
    # The search is misled where one module shields from a failure that others cause.
    while spare := next(
        (name for name in part(needed - {step.target}) if known(part(needed - {name}))), None
    ):
        needed.remove(spare)
    return part(needed)
