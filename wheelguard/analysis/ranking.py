"""Rank the hazards that may explain each failure. The ranking never vetoes an experiment."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.analysis import symptoms
from wheelguard.analysis.history import History
from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist
from wheelguard.execution.records import CommandRecord, Failure, ObservedRecord, is_part, mentions
from wheelguard.rules.hazard import CrossingHazard, Hazard, Risk

Hazards = Mapping[ObservedRecord, Sequence[Hazard]]
_MOST_SUSPECTS = 3
#: Exceptions that Python code raises all the time, without any help from the loader.
_ORDINARY = frozenset(
    {"ArithmeticError", "FileNotFoundError", "LookupError", "NameError", "PermissionError"}
    | {"SyntaxError", "TypeError", "MemoryError"}
)
_LOST_WORKER = re.compile(r"kill|terminated|exited|died|-9\b", re.I)
#: Memory that anyone has corrupted makes these crash.
_SHARED_RUNTIME = re.compile(r"(.*/)?((lib)?python|lib(c|stdc\+\+|pthread)[.-]|ld-)[^/]*")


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


def rank_orders(hazards: Hazards) -> list[RankedFailure]:
    """Rank the failures of import orders. Each counts only in the shortest order that shows it."""
    history = History(hazards)
    records = history.records
    failed: dict[object, tuple[ObservedRecord, Failure]] = {}
    for record in sorted(records, key=lambda each: len(each.order)):
        for failure in record.failures if record.order else ():
            if not _fails_sooner(record, failure, history):
                failed.setdefault((record.order, failure.key), (record, failure))
    candidates = [_Candidates(*each, records, hazards) for each in failed.values()]
    # A hazard that one failure points at is also the simplest cause of that order's others.
    implicated = {
        (each.record.order, _identity(hazard))
        for each in candidates
        for hazard in each.plausible()
        if each.is_named(hazard) or each.is_exercised(hazard)
    }
    return [each.ranked(implicated) for each in candidates]


def rank_command(hazards: Hazards) -> RankedFailure | None:
    """Rank the failure that the user's command most likely failed of, if any process failed."""
    records = [record for record in hazards if isinstance(record, CommandRecord)]
    found = []
    for record, failure in _roots_first(records):
        others = records if failure.outcome == "error" and failure.step.kind == "script" else []
        holders = sorted(
            dict.fromkeys([record, *others]),
            key=lambda each: not any(hazard.is_serious for hazard in hazards[each]),
        )
        for holder in holders:
            ranked = _Candidates(holder, failure, (), hazards).ranked()
            found.append(dataclasses.replace(ranked, record=record))
    return next((each for each in found if each.suspects), next(iter(found), None))


def _roots_first(records: Sequence[CommandRecord]) -> list[tuple[CommandRecord, Failure]]:
    """Sort a command's failures. A worker's end is the reason for its parent's exception."""
    failed = [(record, failure) for record in records for failure in record.failures]
    raised = [failure.detail for _, failure in failed if failure.classes]
    # A program also kills its own helpers, and then fails of something else.
    is_missed = not raised or any(map(_LOST_WORKER.search, raised))

    def key(each: tuple[CommandRecord, Failure]) -> tuple[bool, int, bool, bool, bool]:
        record, failure = each
        is_aside = failure.signal == symptoms.SIGKILL and not is_missed
        kind = ("crash", "timeout", "error").index(failure.outcome)
        is_raised = bool(failure.classes)
        is_kernel = record.role.kind == "kernel"  # the user's code runs there, even in a hang
        return is_aside, kind, not is_raised, not is_kernel, is_raised != symptoms.is_worker(record)

    return sorted(failed, key=key)


def _fails_sooner(record: ObservedRecord, failure: Failure, history: History) -> bool:
    def is_same(earlier: Failure) -> bool:
        if earlier.step.name == failure.step.name:
            return earlier.key == failure.key
        # A script that imports a broken package fails as that import does.
        is_raised = failure.step.kind == "script" and bool(earlier.classes)
        return is_raised and earlier.symptom == failure.symptom

    return (len(record.order) > 1 and history.always_fails_alone(failure)) or any(
        is_same(earlier)
        for other in history.records
        if 0 < len(other.order) < len(record.order) and is_part(other.order, record.order)
        for earlier in other.failures
    )


def _identity(hazard: Hazard) -> tuple[str | None, frozenset[str]]:
    """Return what a hazard shares with its mirror image in the opposite order."""
    return hazard.library, frozenset(hazard.subjects)


class _Candidates:
    """The hazards of one process, weighed against one failure and against the other runs."""

    def __init__(
        self,
        record: ObservedRecord,
        failure: Failure,
        records: Sequence[ObservedRecord],
        hazards: Hazards,
    ) -> None:
        self.record, self.failure, self._hazards = record, failure, hazards
        others, name = [each for each in records if each.order != record.order], failure.step.name
        self._passing = [each for each in others if name in each.passed]
        permuted = [each for each in others if set(each.order) in (set(record.order), set())]
        same = [(each, f) for each in permuted for f in each.failures if f.step.name == name]
        self._alike = [each for each, other in same if other.symptom == failure.symptom]
        self._depends_on_order = bool(self._passing) or len(self._alike) < len(same)
        self._words = failure.text if self._depends_on_order else symptoms.library_words(failure)

    def ranked(self, implicated: Container[object] = ()) -> RankedFailure:
        """Keep the hazards that score best."""
        site = self.failure.site
        involved = {owner.name for owner in (*site.called, *site.native.values())}
        scores = {
            hazard: (
                hazard.signs.is_decisive,
                self.failure.step.target in (None, *hazard.signs.affects),
                self.is_named(hazard),
                self.is_exercised(hazard),
                (self.record.order, _identity(hazard)) in implicated,
                not hazard.is_mild,
                not self._victims(hazard).isdisjoint(each.name for each in site.used | site.called),
                not involved.isdisjoint(hazard.distributions),
                hazard.risk,
                isinstance(hazard, CrossingHazard) and bool(hazard.interfaces),
            )
            for hazard in self.plausible()
        }
        best = [hazard for hazard, score in scores.items() if score == max(scores.values())]
        if self.record.is_command or any(map(self.is_named, best)):  # one library, in several rules
            first: dict[str | None, Hazard] = {}
            best = [each for each in best if first.setdefault(each.library, each).rule == each.rule]
        best.sort(key=lambda hazard: (not hazard.signs.formats, -len(hazard.symbols)))
        is_indirect = not (self._depends_on_order or any(map(self._is_direct, best)))
        about = tuple(best[:_MOST_SUSPECTS]), bool(self._passing), is_indirect
        return RankedFailure(self.record, self.failure, self.record, *about)

    def plausible(self) -> Iterator[Hazard]:
        """Yield the hazards that the failure leads to, and that no other run rules out."""
        failure = self.failure
        if failure.missing is not None or symptoms.is_from_outside(failure):
            return
        for hazard in self._hazards[self.record]:
            if hazard.for_publisher or hazard.signs.is_decisive:
                is_plausible = self._is_direct(hazard)
            elif self._is_ruled_out(hazard):
                is_plausible = False
            elif self._depends_on_order and not hazard.signs.is_stated:
                is_risky = hazard.risk >= Risk.POSSIBLE
                is_plausible = is_risky or self.is_named(hazard) or self.is_exercised(hazard)
            else:
                is_plausible = self._is_direct(hazard) or self._is_indirect(hazard)
            if is_plausible:
                yield hazard

    def is_named(self, hazard: Hazard) -> bool:
        """Say whether an error message, or the file of a crash, names the hazard."""
        return any(mentions(self._words, clue) for clue in hazard.signs.clues)

    def is_exercised(self, hazard: Hazard) -> bool:
        """Say whether the probe that failed goes through the hazard's library."""
        step = self.failure.step
        if step.sample is None or step.sample.format not in hazard.signs.formats:
            return False
        # The probe that belongs to no target is the standard library's.
        return step.target in hazard.signs.affects if step.target else hazard.signs.through_stdlib

    def _is_ruled_out(self, hazard: Hazard) -> bool:
        """Say whether the step passes with the hazard, or fails in just the same way without it."""
        passed = itertools.chain.from_iterable(self._hazards[each] for each in self._passing)
        return any(map(hazard.is_within, passed)) or any(
            _identity(hazard) not in map(_identity, self._hazards[r]) for r in self._alike
        )

    def _is_direct(self, hazard: Hazard) -> bool:
        """Say whether the failure states the hazard, or happened in native code that it affects."""
        failure, site = self.failure, self.failure.site
        if hazard.for_publisher or hazard.signs.is_decisive or hazard.signs.is_stated:
            # An earlier message that a program survived is not the cause of its exception.
            is_later = failure.classes and failure.step.kind == "script"
            said = f"{failure.detail}\n{failure.causes}" if is_later else failure.text
            return any(mentions(said, clue) for clue in hazard.signs.clues)
        if hazard.signs.outcomes and symptoms.outcome(failure) not in hazard.signs.outcomes:
            return False
        is_named, is_serious = self.is_named(hazard), hazard.is_serious
        if failure.step.kind != "script":  # the step itself says whose code runs
            is_likely = hazard.risk is Risk.LIKELY and _ORDINARY.isdisjoint(failure.classes)
            is_likely &= not (self.record.is_command and failure.classes and not site.called)
            is_crash = failure.outcome == "crash" and is_serious  # Python code does not crash
            return is_named or is_likely or is_crash or self.is_exercised(hazard)
        victims = self._victims(hazard)
        is_called = not victims.isdisjoint(owner.name for owner in site.called) or (
            is_named and hazard.signs.through_stdlib and STANDARD_LIBRARY in site.called
        )
        if failure.outcome != "crash":
            is_status = failure.outcome == "error" and not failure.classes
            return is_serious and (is_named if is_status else is_called and bool(failure.classes))
        # The file that it crashed in counts for more than the line of Python.
        file, owner = [("", None), *site.native.items()][-1]
        if isinstance(owner, Dist):
            is_party = owner.name in hazard.distributions and (is_called or not site.called)
            return (is_serious or is_named) and (owner.name in victims or is_party)
        is_elsewhere = owner is STANDARD_LIBRARY and not _SHARED_RUNTIME.fullmatch(file)
        is_near = is_called or not failure.frames or (is_named and bool(file))
        return (is_serious or is_named) and is_near and (is_named or not is_elsewhere)

    def _is_indirect(self, hazard: Hazard) -> bool:
        """Say whether the failure uses a result of the affected code, or hangs in that code."""
        failure, site = self.failure, self.failure.site
        outcome, victims = symptoms.outcome(failure), self._victims(hazard)
        if (
            not hazard.is_serious
            or hazard.signs.is_stated
            or not (failure.step.kind == "script" or self.record.is_command)
        ):
            return False
        if hazard.signs.outcomes and outcome not in hazard.signs.outcomes:
            return False
        if outcome == "timeout":  # a job that is only slow spends its time in decoders too
            names = filter(None, [hazard.library, *hazard.signs.clues])
            is_inside = any(mentions(" ".join(site.native), name) for name in names)
            is_called = not victims.isdisjoint(owner.name for owner in site.called)
            return not hazard.signs.formats and (
                is_inside or (is_called and hazard.risk is Risk.LIKELY)
            )
        is_used = not victims.isdisjoint(owner.name for owner in site.used)
        if outcome == "wrong-result":
            return is_used or (bool(hazard.signs.outcomes) and site.has_tiny_floats)
        return outcome == "error" and is_used and self.is_named(hazard)

    def _victims(self, hazard: Hazard) -> set[str]:
        """Name the distributions whose code a hazard puts at risk."""
        dists = filter(None, map(self.record.targets.get, hazard.signs.affects))
        return {dist.name for dist in dists} or set(hazard.distributions[-1:])
