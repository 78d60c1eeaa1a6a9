"""Choose the import orders to run, and reduce an order that fails."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Order, Step
from wheelguard.reporting.settings import OrdersSetting
from wheelguard.text.prose import counted

#: Up to this many targets, every order runs by default.
MOST_FOR_ALL_ORDERS = 4
#: ``--orders all`` takes no more targets than this. Seven targets have 5,040 orders.
_MOST_FOR_ALL_ORDERS_ON_REQUEST = 7
#: Up to this many targets, every three run in every order. With more, only every two do.
_MOST_FOR_TRIPLES = 12
#: How many random moves are tried to improve each order that covers triples.
_MOVES_PER_ORDER = 400

_CONTROLS_RAN = "Each target ran alone, and then"


@dataclass(frozen=True)
class OrderPlan:
    """The orders to run after the controls, and a sentence on what they cover."""

    orders: tuple[Order, ...]
    coverage: str
    #: Further orders. Each has one target, and then the targets that the first one may harm.
    suspects: tuple[Order, ...] = ()


def check_feasible(modules: Order, mode: OrdersSetting) -> None:
    """Refuse a number of orders that would never finish."""
    if mode == "all" and len(modules) > _MOST_FOR_ALL_ORDERS_ON_REQUEST:
        raise WheelguardError(
            f"--orders all takes at most {_MOST_FOR_ALL_ORDERS_ON_REQUEST} targets: "
            f"{len(modules)} have {math.factorial(len(modules)):,} orders. Use --orders auto."
        )


def plan_orders(
    modules: Order, mode: OrdersSetting, find_suspects: Callable[[], list[Order]]
) -> OrderPlan:
    """Plan the orders for a value of ``--orders``.

    ``find_suspects`` returns pairs of modules, each in the order that is at risk. It is called
    only if there are too many modules to run every order.
    """
    if len(modules) == 1:
        return OrderPlan(orders=(), coverage="The target ran alone.")
    if mode == "given":
        return OrderPlan(orders=(modules,), coverage=f"{_CONTROLS_RAN} the given order.")
    if needs_suspect_pairs(modules, mode):
        return _plan_some_orders(modules, find_suspects())
    return _plan_all_orders(modules)


def needs_suspect_pairs(modules: Order, mode: OrdersSetting) -> bool:
    """Say whether the plan has only some orders, and so also runs the suspect pairs."""
    return mode == "auto" and len(modules) > MOST_FOR_ALL_ORDERS


def _plan_all_orders(modules: Order) -> OrderPlan:
    orders = tuple(itertools.permutations(modules))
    which = "both" if len(orders) == 2 else f"all {len(orders)}"
    return OrderPlan(orders=orders, coverage=f"{_CONTROLS_RAN} {which} orders.")


def _plan_some_orders(modules: Order, suspect_pairs: Sequence[Order]) -> OrderPlan:
    if len(modules) <= _MOST_FOR_TRIPLES:
        orders = covering_triples(modules)
        covered = "every three targets in every order"
    else:
        orders = (modules, modules[::-1])
        covered = "each pair both ways round"

    suspects = _joined_by_first_module(suspect_pairs)
    coverage = f"{_CONTROLS_RAN} {len(orders)} full orders that put {covered}, and "
    coverage += counted(len(suspect_pairs), "suspect pair")
    if len(suspects) < len(suspect_pairs):
        coverage += f" in {counted(len(suspects), 'run')}"
    return OrderPlan(orders=orders, coverage=f"{coverage}.", suspects=suspects)


def _joined_by_first_module(pairs: Sequence[Order]) -> tuple[Order, ...]:
    """Make one order of all pairs that start with the same module."""
    orders: dict[str, Order] = {}
    for first, second in pairs:
        orders[first] = (*orders.get(first, (first,)), second)
    return tuple(orders.values())


def covering_triples(modules: Order) -> tuple[Order, ...]:
    """Return a sequence-covering array: orders that have every three modules in every order.

    The given order comes first, and each order is followed by its reverse.
    """
    # The seed is fixed, so that every check of the same targets runs the same orders.
    shuffler = random.Random(0)
    missing: set[Order] = set(itertools.permutations(modules, 3))
    orders: list[Order] = []
    while missing:
        order = _order_for_missing_triples(modules, missing, shuffler) if orders else modules
        for direction in (order, order[::-1]):
            orders.append(direction)
            missing.difference_update(itertools.combinations(direction, 3))
    return tuple(orders)


def _order_for_missing_triples(
    modules: Order, missing: set[Order], shuffler: random.Random
) -> Order:
    """Shuffle the modules, and then keep each random move that covers no fewer missing triples."""

    def covered_by(order: Sequence[str]) -> int:
        return len(missing.intersection(itertools.combinations(order, 3)))

    best = shuffler.sample(modules, len(modules))
    most_covered = covered_by(best)
    for _ in range(_MOVES_PER_ORDER):
        new_position = shuffler.randrange(len(best))
        old_position = shuffler.randrange(len(best))
        moved = list(best)
        moved.insert(new_position, moved.pop(old_position))
        covered = covered_by(moved)
        if covered >= most_covered:
            best = moved
            most_covered = covered
    return tuple(best)


def reduce_order(
    order: Order, step: Step, guess: Collection[str], fails: Callable[[Order], bool]
) -> Order:
    """Find a part of a failing order that still fails, and from which no module can be taken.

    ``step`` is the step that fails. ``guess`` names the modules that probably matter.
    """
    if step.kind == "import":
        # The modules after the failing import were never imported.
        order = order[: order.index(str(step.target)) + 1]
    return _OrderReducer(order, step.target, fails).reduce(guess)


class _OrderReducer:
    """Searches the parts of one failing order, and runs each part at most once."""

    def __init__(self, order: Order, target: str | None, fails: Callable[[Order], bool]) -> None:
        self._order = order
        self._target = target
        self._fails = functools.cache(fails)

    def reduce(self, guess: Collection[str]) -> Order:
        """Return the reduced order. Each module that matters costs one binary search."""
        needed = {name for name in self._order if name == self._target}
        candidates = self._order
        if self._fails_with({*guess, *needed}):
            candidates = self._part(guess)
        rest = [name for name in candidates if name not in needed]

        while rest and not self._fails_with(needed):
            position = self._first_position_that_fails(needed, rest)
            needed.add(rest[position])
            del rest[position:]

        # The binary search is misled where one module shields from a failure that others cause.
        while spare := self._spare_module(needed):
            needed.remove(spare)
        return self._part(needed)

    def _first_position_that_fails(self, needed: set[str], rest: Sequence[str]) -> int:
        """Find where the shortest failing start of ``rest`` ends. The module there matters."""

        def fails_up_to(position: int) -> bool:
            return self._fails_with(needed.union(rest[: position + 1]))

        # The whole rest is known to fail, so the last position needs no run.
        positions = range(len(rest) - 1)
        return bisect.bisect_left(positions, x=True, key=fails_up_to)

    def _spare_module(self, needed: set[str]) -> str | None:
        """Find a module without which the others still fail."""
        for name in self._part(needed):
            if name != self._target and self._fails_with(needed - {name}):
                return name
        return None

    def _fails_with(self, names: Collection[str]) -> bool:
        part = self._part(names)
        if not part:
            return False
        return part == self._order or self._fails(part)

    def _part(self, names: Collection[str]) -> Order:
        return tuple(name for name in self._order if name in names)
