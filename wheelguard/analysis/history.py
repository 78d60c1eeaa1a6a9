"""Sum up what the import orders showed before any experiment."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property

from wheelguard.execution.records import Failure, ObservedRecord, Order, OrderRecord


class History:
    """The runs of the import orders. The run of one target by itself is that target's control."""

    def __init__(self, records: Iterable[ObservedRecord]) -> None:
        self.records = [record for record in records if isinstance(record, OrderRecord)]
        self._controls: dict[str, list[OrderRecord]] = {}
        for record in self.records:
            if len(record.order) == 1:
                self._controls.setdefault(record.order[0], []).append(record)

    @cached_property
    def passed_steps(self) -> set[str]:
        """The names of the steps that passed in some run."""
        names: set[str] = set()
        for record in self.records:
            names.update(record.passed)
        return names

    @cached_property
    def failure_keys(self) -> set[Hashable]:
        """The keys of the failures in all runs."""
        keys: set[Hashable] = set()
        for record in self.records:
            keys.update(failure.key for failure in record.failures)
        return keys

    @cached_property
    def failures_alone(self) -> list[Failure]:
        """The failures that a target has by itself."""
        failures: list[Failure] = []
        for record in self.records:
            if len(record.order) == 1:
                failures += record.failures
        return failures

    @cached_property
    def broken_targets(self) -> list[str]:
        """The targets whose import has ended every run of their control."""
        targets = []
        for target, controls in self._controls.items():
            if all(record.last_step_kind in ("start", "import") for record in controls):
                targets.append(target)
        return targets

    @property
    def healthy_targets(self) -> Order:
        """The targets that can be imported by themselves. A fix must not break any of them."""
        return tuple(target for target in self._controls if target not in self.broken_targets)

    @property
    def passing_orders(self) -> list[Order]:
        """The orders in which nothing failed."""
        failing = {record.order for record in self.records if record.failures}
        return [record.order for record in self.records if record.order not in failing]

    def always_fails_alone(self, failure: Failure) -> bool:
        """Say whether a failure's import or probe never works, even for its target by itself."""
        step = failure.step
        if step.kind == "import":
            return step.target in self.broken_targets
        if step.kind != "probe":
            return False
        if not any(other.step.name == step.name for other in self.failures_alone):
            return False
        controls = self._controls.get(step.target, []) if step.target else []
        return not any(step.name in record.passed for record in controls)
