"""Sum up what the import orders showed before any experiment."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property

from wheelguard.execution.records import Failure, ObservedRecord, Order, OrderRecord


class History:
    """The runs of the controls and the orders."""

    def __init__(self, records: Iterable[ObservedRecord]) -> None:
        self.records = [each for each in records if isinstance(each, OrderRecord)]
        self.controls = [each for each in self.records if len(each.order) == 1]

    @cached_property
    def passed(self) -> set[str]:
        """The names of the steps that passed in some run."""
        return {name for each in self.records for name in each.passed}

    @cached_property
    def failure_keys(self) -> set[Hashable]:
        """The keys of the failures in all runs."""
        keys: set[Hashable] = set()
        for record in self.records:
            keys.update(failure.key for failure in record.failures)
        return keys

    @cached_property
    def alone(self) -> list[Failure]:
        """The failures that a target has by itself."""
        return [failure for each in self.controls for failure in each.failures]

    @cached_property
    def broken(self) -> list[str]:
        """The targets whose import has ended every run of their control."""
        working = {
            each.order for each in self.controls if each.last_step not in ("start", "import")
        }
        return list(dict.fromkeys(r.order[0] for r in self.controls if r.order not in working))

    @property
    def healthy(self) -> Order:
        """The other targets. A fix must not break any of them."""
        names = (each.order[0] for each in self.controls)
        return tuple(dict.fromkeys(name for name in names if name not in self.broken))

    @property
    def orders(self) -> list[Order]:
        """The orders in which nothing failed."""
        failing = {each.order for each in self.records if each.failures}
        return [each.order for each in self.records if each.order not in failing]

    def always_fails_alone(self, failure: Failure) -> bool:
        """Say whether a failure's import or probe never works, even for its target by itself."""
        step = failure.step
        if step.kind == "import":
            return step.target in self.broken
        own = (each for each in self.controls if each.order[0] == step.target)
        has_failed = any(each.step.name == step.name for each in self.alone)
        return step.kind == "probe" and has_failed and not any(step.name in r.passed for r in own)
