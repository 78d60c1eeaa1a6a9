"""Propose another import order as a fix."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.actions.imports import ImportFirst
from wheelguard.execution.records import Order

#: A longer order has not been reduced to the imports that matter, so it is no advice.
_MOST_SHOWN = 7


def put_right(pair: tuple[str, str], order: Order, passed: Sequence[Order] = ()) -> ImportFirst:
    """Propose an order that has a pair the right way round.

    Of the orders that ``passed``, one that fits comes before one that is made up.
    """
    made_up = reordered(order, pair)
    fitting = [other for other in _other_orders(order, passed) if _only(other, pair) == pair]
    if fitting and made_up not in fitting and len(order) <= _MOST_SHOWN:
        return _whole(fitting[0])
    return ImportFirst(pair, order=made_up)


def any_other_order(order: Order, passed: Sequence[Order]) -> ImportFirst | None:
    """Propose another order where no rule says which modules matter."""
    if len(order) == 1:  # the module may work after another import
        longer = [other for other in passed if order[0] in other and len(other) <= _MOST_SHOWN]
        return _whole(min(longer, key=len)) if longer else None
    if not order or len(order) > _MOST_SHOWN:
        return None
    others = _other_orders(order, passed)
    return _whole(others[0] if others else order[::-1])


def reordered(order: Order, pair: tuple[str, str]) -> Order:
    """Move the first module of a pair to just before the second."""
    first, second = pair
    rest = [name for name in order if name != first]
    position = rest.index(second) if second in rest else 0
    rest.insert(position, first)
    return tuple(rest)


def _other_orders(order: Order, passed: Sequence[Order]) -> list[Order]:
    """List the other arrangements of an order's modules that passing orders have."""
    arrangements = [_only(other, order) for other in passed]
    return [other for other in arrangements if len(other) == len(order) and other != order]


def _only(order: Order, modules: Sequence[str]) -> Order:
    return tuple(name for name in order if name in modules)


def _whole(order: Order) -> ImportFirst:
    return ImportFirst(order, order=order)
