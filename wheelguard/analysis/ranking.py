"""Rank the hazards that may explain each failure. The ranking never vetoes an experiment."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.analysis import symptoms
from wheelguard.analysis.failure_links import FailureLinks
from wheelguard.analysis.history import History
from wheelguard.execution.records import (
    CommandRecord,
    Failure,
    ObservedRecord,
    Order,
    is_subsequence,
)
from wheelguard.rules.hazard import CrossingHazard, Hazard, Risk

Hazards = Mapping[ObservedRecord, Sequence[Hazard]]
#: A hazard's library and subjects, which it shares with its mirror image in the opposite order.
_ConflictKey = tuple[str | None, frozenset[str]]

_MOST_SUSPECTS = 3
#: What a parent's exception says when one of its workers has died.
_LOST_WORKER = re.compile(r"kill|terminated|exited|died|-9\b", re.IGNORECASE)
#: A crash or a hang in one process of a command is the likely reason for an error in another.
_OUTCOME_PRIORITIES = {"crash": 2, "timeout": 1, "error": 0}


@dataclass(frozen=True, eq=False)
class RankedFailure:
    """A failure with its likeliest causes: several if the runs cannot tell them apart."""

    record: ObservedRecord
    failure: Failure
    #: The process that has the suspects. A parent may fail on a value that its worker returned.
    holder: ObservedRecord
    suspects: tuple[Hazard, ...] = ()
    #: The same step passed in a run with other imports.
    passes_elsewhere: bool = False
    #: The only link to the suspects is a value that the failing statement used, or a slow call.
    is_indirect: bool = False
    #: The hazards that become the suspects if the experiments clear all others.
    last_resorts: tuple[Hazard, ...] = ()

    @property
    def lacking(self) -> frozenset[str]:
        """What the system lacks, if that is certainly the one reason for the failure."""
        names: set[str] = set()
        for hazard in self.suspects:
            if not hazard.signs.lacking:
                return frozenset()
            names |= hazard.signs.lacking
        return frozenset(names)


class _HazardScore(NamedTuple):
    """How well a hazard explains a failure. Each field outweighs all the fields after it."""

    #: The error message belongs to this kind of hazard.
    is_decisive: bool
    is_no_last_resort: bool
    affects_failed_target: bool
    is_named: bool
    is_exercised: bool
    #: Another failure in the same order points to the hazard.
    is_implicated: bool
    #: The hazard is not of a very common, harmless kind.
    is_uncommon: bool
    #: The failing line of Python calls the affected package, or uses a value from it.
    is_on_failing_line: bool
    is_party_running: bool
    risk: Risk
    #: The hazard splits a class, or C functions with the same first word.
    splits_interface: bool


class _FailurePriority(NamedTuple):
    """How likely the failure of one process is to have ended a command. The highest comes first."""

    #: False for a killed process that no exception complains of.
    is_relevant: bool
    outcome: int
    #: An exception says more than a bare exit status.
    is_raised: bool
    #: The user's code runs in a notebook's kernel, even in a hang.
    is_kernel: bool
    #: An exception goes from a worker to its parent. For other failures, the main process counts.
    is_origin: bool


def rank_orders(hazards: Hazards) -> list[RankedFailure]:
    """Rank the failures of import orders. Each counts only in the shortest order that shows it."""
    history = History(hazards)
    rankers = [
        _Ranker(record, failure, hazards, runs=history.records)
        for record, failure in _first_failures(history)
    ]

    # A hazard that one failure points to is also the simplest cause of that order's other failures.
    implicated: dict[Order, set[_ConflictKey]] = defaultdict(set)
    for ranker in rankers:
        implicated[ranker.order].update(ranker.implicated_conflicts())
    return [ranker.rank(implicated[ranker.order]) for ranker in rankers]


def rank_command(hazards: Hazards) -> RankedFailure | None:
    """Rank the failure that most likely ended the user's command. None if no process failed."""
    records = [record for record in hazards if isinstance(record, CommandRecord)]
    rankings = []
    for record, failure in _root_failures_first(records):
        for holder in _possible_holders(record, failure, records, hazards):
            ranked = _Ranker(holder, failure, hazards).rank()
            rankings.append(dataclasses.replace(ranked, record=record))

    for ranked in rankings:
        if ranked.suspects:
            return ranked
    return rankings[0] if rankings else None


def _root_failures_first(records: Sequence[CommandRecord]) -> list[tuple[CommandRecord, Failure]]:
    """Sort a command's failures. A worker's end is the reason for its parent's exception."""
    failed = []
    for record in records:
        for failure in record.failures:
            failed.append((record, failure))

    # A program may also kill its own helpers, and then raise an exception about something else.
    messages = [failure.detail for _, failure in failed if failure.classes]
    do_kills_matter = not messages or any(_LOST_WORKER.search(text) for text in messages)

    def priority(item: tuple[CommandRecord, Failure]) -> _FailurePriority:
        record, failure = item
        is_worker = symptoms.is_worker(record)
        return _FailurePriority(
            is_relevant=do_kills_matter or failure.signal != symptoms.SIGKILL,
            outcome=_OUTCOME_PRIORITIES[failure.outcome],
            is_raised=bool(failure.classes),
            is_kernel=record.role.kind == "kernel",
            is_origin=is_worker if failure.classes else not is_worker,
        )

    return sorted(failed, key=priority, reverse=True)


def _possible_holders(
    record: CommandRecord, failure: Failure, records: Sequence[CommandRecord], hazards: Hazards
) -> list[CommandRecord]:
    """List the processes whose hazards may explain a failure. Those with serious ones are first."""
    if failure.outcome != "error" or failure.step.kind != "script":
        return [record]

    # The user's code may have failed on a value that another process computed.
    holders = [record, *(other for other in records if other is not record)]
    serious = []
    harmless = []
    for holder in holders:
        if any(hazard.is_serious for hazard in hazards[holder]):
            serious.append(holder)
        else:
            harmless.append(holder)
    return serious + harmless


def _first_failures(history: History) -> list[tuple[ObservedRecord, Failure]]:
    """List the failures that no shorter order has, each once, with the run that had it."""
    found: dict[tuple[Order, Hashable], tuple[ObservedRecord, Failure]] = {}
    for record in sorted(history.records, key=lambda record: len(record.order)):
        if not record.order:
            # The run with no imports is only there to be compared with.
            continue
        for failure in record.failures:
            if not _fails_in_shorter_order(record.order, failure, history):
                found.setdefault((record.order, failure.key), (record, failure))
    return list(found.values())


def _fails_in_shorter_order(order: Order, failure: Failure, history: History) -> bool:
    if len(order) > 1 and history.always_fails_alone(failure):
        return True
    for other in history.records:
        is_shorter = 0 < len(other.order) < len(order)
        if not is_shorter or not is_subsequence(other.order, order):
            continue
        if any(_is_repetition(failure, earlier) for earlier in other.failures):
            return True
    return False


def _is_repetition(failure: Failure, earlier: Failure) -> bool:
    if earlier.step.name == failure.step.name:
        return earlier.key == failure.key
    if failure.step.kind == "script" and earlier.classes:
        # A script that imports a broken package raises the same exception as that import.
        return earlier.symptom == failure.symptom
    return False


def _conflict_key(hazard: Hazard) -> _ConflictKey:
    return hazard.library, frozenset(hazard.subjects)


class _OtherOrders:
    """How the step that failed has ended in the runs of other orders."""

    def __init__(self, order: Order, failure: Failure, runs: Sequence[ObservedRecord]) -> None:
        #: The runs in which the step passed.
        self.passing: list[ObservedRecord] = []
        #: The runs, with the same imports or with none, in which the step failed in the same way.
        self.failing_alike: list[ObservedRecord] = []
        self._fails_differently = False

        for run in runs:
            if run.order == order:
                continue
            if failure.step.name in run.passed:
                self.passing.append(run)
            if not run.order or set(run.order) == set(order):
                self._compare_failures(failure, run)

    @property
    def depends_on_order(self) -> bool:
        """Whether the step has ended in another way with other imports."""
        return bool(self.passing) or self._fails_differently

    def _compare_failures(self, failure: Failure, run: ObservedRecord) -> None:
        for other in run.failures:
            if other.step.name != failure.step.name:
                continue
            if other.symptom == failure.symptom:
                self.failing_alike.append(run)
            else:
                self._fails_differently = True


class _Ranker:
    """Weighs the hazards of one process against one failure, and against the other runs."""

    def __init__(
        self,
        record: ObservedRecord,
        failure: Failure,
        hazards: Hazards,
        *,
        runs: Sequence[ObservedRecord] = (),
    ) -> None:
        self.order = record.order
        self._record = record
        self._failure = failure
        self._hazards = hazards
        self._other_orders = _OtherOrders(record.order, failure, runs)

        # The user's own words count only once another order has shown that the imports matter.
        if self._other_orders.depends_on_order:
            message = failure.text
        else:
            message = symptoms.library_words(failure)
        self._links = FailureLinks(failure, record, message=message)

    def rank(self, implicated: Container[_ConflictKey] = ()) -> RankedFailure:
        """Return the failure with the hazards that score best.

        ``implicated`` has the conflicts that any failure of the same order points to.
        """
        best = self._best_hazards(implicated)
        if self._record.is_command or any(self._links.is_named(hazard) for hazard in best):
            best = _one_rule_for_each_library(best)
        # Among equals, prefer a library that decoders use, and then the most symbols.
        best.sort(key=lambda hazard: (not hazard.signs.formats, -len(hazard.symbols)))

        has_direct_link = any(
            self._links.is_direct(hazard) and not hazard.signs.doubt for hazard in best
        )
        last_resorts = []
        for hazard in self._hazards[self._record]:
            if hazard.signs.is_last_resort and hazard in self._plausible_hazards():
                last_resorts.append(hazard)
        return RankedFailure(
            record=self._record,
            failure=self._failure,
            holder=self._record,
            suspects=tuple(best[:_MOST_SUSPECTS]),
            passes_elsewhere=bool(self._other_orders.passing),
            is_indirect=not has_direct_link and not self._other_orders.depends_on_order,
            last_resorts=tuple(last_resorts),
        )

    def implicated_conflicts(self) -> set[_ConflictKey]:
        """Return the conflicts that the failure's message names, or that its probe goes through."""
        return {
            _conflict_key(hazard)
            for hazard in self._plausible_hazards()
            if self._links.is_named(hazard) or self._links.is_exercised(hazard)
        }

    def _best_hazards(self, implicated: Container[_ConflictKey]) -> list[Hazard]:
        scores = {hazard: self._score(hazard, implicated) for hazard in self._plausible_hazards()}
        if not scores:
            return []
        best_score = max(scores.values())
        return [hazard for hazard, score in scores.items() if score == best_score]

    def _score(self, hazard: Hazard, implicated: Container[_ConflictKey]) -> _HazardScore:
        links = self._links
        target = self._failure.step.target
        return _HazardScore(
            is_decisive=hazard.signs.is_decisive,
            is_no_last_resort=not hazard.signs.is_last_resort,
            affects_failed_target=target is None or target in hazard.signs.affects,
            is_named=links.is_named(hazard),
            is_exercised=links.is_exercised(hazard),
            is_implicated=_conflict_key(hazard) in implicated,
            is_uncommon=not hazard.is_mild,
            is_on_failing_line=links.is_called(hazard) or links.is_used(hazard),
            is_party_running=links.is_party_running(hazard),
            risk=hazard.risk,
            splits_interface=isinstance(hazard, CrossingHazard) and bool(hazard.interfaces),
        )

    def _plausible_hazards(self) -> list[Hazard]:
        """List the hazards that the failure points to, and that no other run rules out."""
        # No hazard sends a signal such as SIGKILL.
        if symptoms.is_from_outside(self._failure):
            return []
        hazards = self._hazards[self._record]
        if self._failure.missing is not None:
            # Only a broken installation removes a module, and its rule has checked that it did.
            hazards = [hazard for hazard in hazards if hazard.signs.failed_steps]
        return [hazard for hazard in hazards if self._is_plausible(hazard)]

    def _is_plausible(self, hazard: Hazard) -> bool:
        links = self._links
        if hazard.for_publisher or hazard.signs.is_decisive:
            # The message alone decides, whatever the other runs did.
            return links.is_direct(hazard)
        if hazard.signs.failed_steps and self._other_orders.passing:
            # A file that cannot be loaded is the same in the run that passed.
            return False
        if self._is_ruled_out(hazard):
            return False
        if self._other_orders.depends_on_order and not hazard.signs.is_stated:
            # The imports are known to matter, so a risky hazard needs no link to the failure.
            if hazard.risk >= Risk.POSSIBLE:
                return True
            return links.is_named(hazard) or links.is_exercised(hazard)
        return links.is_direct(hazard) or links.is_indirect(hazard)

    def _is_ruled_out(self, hazard: Hazard) -> bool:
        """Say whether the step passes with the hazard, or fails in just the same way without it."""
        for run in self._other_orders.passing:
            if any(hazard.is_within(other) for other in self._hazards[run]):
                return True

        conflict = _conflict_key(hazard)
        for run in self._other_orders.failing_alike:
            if all(_conflict_key(other) != conflict for other in self._hazards[run]):
                return True
        return False


def _one_rule_for_each_library(hazards: Sequence[Hazard]) -> list[Hazard]:
    """Where several rules report one library, keep only the hazards of the first rule."""
    first_rules: dict[str | None, str] = {}
    for hazard in hazards:
        first_rules.setdefault(hazard.library, hazard.rule)
    return [hazard for hazard in hazards if hazard.rule == first_rules[hazard.library]]
