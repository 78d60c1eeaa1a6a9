"""Make a case of each job that failed, before any experiment."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from wheelguard.analysis import symptoms
from wheelguard.analysis.cases import Case
from wheelguard.analysis.history import History
from wheelguard.analysis.ranking import RankedFailure, rank_command, rank_orders
from wheelguard.execution.records import (
    Failure,
    Job,
    ObservedRecord,
    Order,
    OrderRecord,
    is_subsequence,
)
from wheelguard.rules.hazard import Hazard


class CaseBuilder:
    """Groups the ranked failures of some processes by their job."""

    def __init__(
        self,
        hazards: Mapping[ObservedRecord, Sequence[Hazard]],
        find_hazards: Callable[[ObservedRecord], Sequence[Hazard]],
        *,
        is_parallel: bool,
    ) -> None:
        self._hazards = hazards
        self._find_hazards = find_hazards
        self._is_parallel = is_parallel
        self._history = History(hazards)

    def cases(self) -> list[Case]:
        """Return a case for each failing order, and last the case of the user's command."""
        command = rank_command(self._hazards)
        by_order = defaultdict(list)
        for ranked in rank_orders(self._hazards):
            if command is None or _is_related(ranked, command):
                by_order[ranked.record.order].append(ranked)
        cases = [self._order_case(failures, command) for failures in by_order.values()]
        if command:
            cases.append(self._command_case(command, cases))
        return cases

    def _order_case(self, failures: Sequence[RankedFailure], command: RankedFailure | None) -> Case:
        order = failures[0].record.order
        records = [record for record in self._history.records if record.order == order]
        own = [ranked.failure for ranked in failures]
        own_keys = {failure.key for failure in own}
        excused = [
            failure for failure in self._history.failures_alone if failure.key not in own_keys
        ]

        hazards: list[Hazard] = []
        for record in records:
            hazards += self._hazards[record]
        for ranked in failures:
            hazards += ranked.suspects

        is_same_failure = command is not None and any(
            symptoms.is_same(command.failure, ranked.failure, ranked.record) for ranked in failures
        )
        are_plain_exceptions = all(
            ranked.failure.outcome == "error" and not ranked.suspects for ranked in failures
        )
        return Case(
            ranked_failures=failures,
            hazards={hazard.id: hazard for hazard in hazards},
            job=self._job_without_fatal_steps(records[0].job, own, excused),
            excused=frozenset(failure.key for failure in excused),
            bare=self._bare_runs(records, own[0]),
            may_collide=self._is_parallel and are_plain_exceptions,
            command=command,
            is_same_failure=is_same_failure,
        )

    def _job_without_fatal_steps(
        self, job: Job, own: Sequence[Failure], excused: Sequence[Failure]
    ) -> Job:
        """Leave out the steps that end a run even alone, since they hide the steps after them."""
        own_steps = {failure.step.name for failure in own}
        broken = [
            name for name in self._history.broken_targets if f"import {name}" not in own_steps
        ]
        fatal = {
            failure.step.name for failure in excused if failure.outcome in ("crash", "timeout")
        }
        fatal -= own_steps
        return Job(
            order=tuple(name for name in job.order if name not in broken),
            probes=tuple(step for step in job.probes if step.name not in fatal),
        )

    def _bare_runs(self, records: Sequence[OrderRecord], failure: Failure) -> Sequence[OrderRecord]:
        """Return the runs that show how the failing step does with no second target."""
        if len(records[0].order) == 1 and failure.step.kind != "script":
            bare = records
        else:
            bare = [record for record in self._history.records if not record.order]

        used: set[str] = set()
        for record in bare:
            for hazard in self._hazards[record]:
                if hazard.is_serious and not hazard.for_publisher:
                    return ()
            used |= record.self_imported
            loaded = record.loaded
            used.update(name for name, dist in records[0].targets.items() if dist in loaded)
        # A script that imports two of the targets itself has not run without them.
        return bare if len(used) < 2 else ()

    def _command_case(self, command: RankedFailure, order_cases: Sequence[Case]) -> Case:
        order = modules_behind(command, self._hazards[command.holder])
        same = next((case for case in order_cases if case.is_same_failure), None)
        if same:
            order = same.job.order
            suspects = command.suspects or tuple(same.suspects)
            command = dataclasses.replace(command, suspects=suspects, is_indirect=False)

        # Of the hazards with one id, the last counts.
        hazards: list[Hazard] = []
        for record, found in self._hazards.items():
            if record.is_command:
                hazards += found
        hazards += self._hazards[command.holder]
        # With fewer targets, the fixes speak only of the imports that matter.
        hazards += self._find_hazards(command.holder.with_only_targets(order))
        return Case([command], {hazard.id: hazard for hazard in hazards}, Job(order))


def modules_behind(command: RankedFailure, hazards: Sequence[Hazard]) -> Order:
    """Name a command's imports that cause its suspects, or else its serious hazards."""
    record = command.holder
    suspects = command.suspects or [hazard for hazard in hazards if hazard.is_serious]
    chosen = {command.failure.step.target}
    for hazard in suspects:
        chosen |= _modules_of(hazard, record)
    return tuple(name for name in record.order if name in chosen)


def _modules_of(hazard: Hazard, record: ObservedRecord) -> set[str | None]:
    """Name the imports that load a hazard's files, and the first import of each party."""
    modules: set[str | None] = set(hazard.reorder or ())
    if record.bindings:
        files = tuple(f"/{copy.file}" for copy in hazard.copies if copy.distribution)
        for loaded in record.bindings.objects.values():
            if loaded.path.endswith(files):
                modules.add(loaded.cause.target)
    for party in hazard.distributions:
        for module, dist in record.targets.items():
            if dist and dist.name == party:
                modules.add(module)
                break
    return modules


def _is_related(ranked: RankedFailure, command: RankedFailure) -> bool:
    """Say whether an import order may have failed for the same reason as the user's command."""
    if not is_subsequence(ranked.record.order, command.holder.order):
        return False
    if symptoms.is_same(command.failure, ranked.failure, ranked.record):
        return True
    ids = {hazard.id for hazard in command.suspects}
    return any(hazard.id in ids for hazard in ranked.suspects)
