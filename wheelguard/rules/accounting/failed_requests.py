"""Explain a failure by a library that the system lacks, or that is too old."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from posixpath import basename

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure, ObservedRecord
from wheelguard.imports.needs import Need
from wheelguard.rules import version_mismatch
from wheelguard.rules.accounting import hazards
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.accounting.linking import LinkCheck
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.request_ties import RequestTies, Tie
from wheelguard.rules.accounting.result_checks import ResultChecks
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.rules.accounting.unmet_requests import UnmetRequest, UnmetRequests
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.system.wanted_library import WantedLibrary

_NOT_FOUND = re.compile(
    r"(?<![\w/.+-])(?P<name>[\w.+-]+\.so[\w.]*): cannot open shared object file"
)
_NOT_CERTAIN = "That is the likely cause, but not a certain one:"
_DOUBTS = {
    Tie.FOLLOWS: "the failure came soon after that load, but its message names no library.",
    Tie.NAMES: "the error names the library, but does not have the loader's message.",
    Tie.USES_RESULT: "the failing line depends on that load, but the error names no library.",
}


class FailedRequests:
    """Explains the failures of one process."""

    def __init__(self, record: ObservedRecord, ledger: Ledger, links: LinkCheck) -> None:
        self._record = record
        self._ledger = ledger
        self._site = ledger.search.catalog.site
        self._checks = ResultChecks()
        self._unmet = list(UnmetRequests(record, links, self._checks).find())

    def explain(self, failure: Failure, involved: Sequence[Dist]) -> Iterator[Hazard]:
        """Yield a hazard for each request that a failure states, or else for the likeliest one."""
        ties = RequestTies(failure, self._record, self._site, self._checks)
        tied = [(tie, unmet) for unmet in self._unmet if (tie := ties.tie(unmet))]
        stated = [unmet for tie, unmet in tied if tie is Tie.STATED]
        if not stated:
            stated = list(self._from_message(ties, involved))

        if stated:
            chosen = [(Tie.STATED, unmet) for unmet in stated]
        else:
            # The sort is stable, so of equals the latest request is taken.
            tied.sort(key=lambda pair: (pair[0], pair[1].is_shipped_file))
            chosen = tied[-1:]
        for tie, unmet in chosen:
            dist = unmet.dist or self._innermost_package(ties)
            if dist and dist.kind == "distribution":
                yield self._hazard(dist, unmet, tie, failure)

    def _from_message(self, ties: RequestTies, involved: Sequence[Dist]) -> Iterator[UnmetRequest]:
        """Explain a message of a loader that was not traced, such as that of a probe's worker."""
        text = ties.stated
        for request in self._record.requests:
            attempt = request.attempt
            if (
                attempt
                and attempt.has_failed
                and (attempt.unfound or attempt.error or "\0") in text
            ):
                return  # the trace knows better

        message = _NOT_FOUND.search(text)
        if message is None and "not found (required by" not in text:
            return
        for dist in involved:
            for entry in self._ledger.blocked(dist):
                obstacle = entry.obstacle
                is_named = (
                    message is not None and WantedLibrary(message["name"]) in obstacle.missing
                )
                if is_named or (obstacle.versions and f"{obstacle.file})" in text):
                    yield UnmetRequest(
                        (), dist, obstacle, is_shipped_file=True, may_be_a_clash=not is_named
                    )
                    return

        opener = self._innermost_package(ties)
        if message is None or opener is None:
            return
        name = message["name"]
        files = [*opener.native_files, *opener.missing_files]
        if not self._site.native_files_like(name) and name not in map(basename, files):
            obstacle = Obstacle.lacking(opener.name, [WantedLibrary(name)], verb="opens")
            yield UnmetRequest((), opener, obstacle, is_shipped_file=False)

    def _innermost_package(self, ties: RequestTies) -> Dist | None:
        for frame in reversed(ties.frames):
            if dist := self._site.owner(self._site.resolve(frame.file)):
                return dist
        return None

    def _hazard(self, dist: Dist, unmet: UnmetRequest, tie: Tie, failure: Failure) -> Hazard:
        obstacles = [unmet.obstacle]
        if unmet.obstacle.missing and tie is Tie.STATED:
            obstacles += self._further_needs(dist, unmet, failure)
        entries = [
            Unloadable(obstacle, obstacle.file, need=Need.CERTAIN, location=unmet.location)
            for obstacle in obstacles
        ]
        sentences = [f"{obstacle}." for obstacle in obstacles]
        if misfit := unmet.obstacle.misfit:
            hazard = misfit.hazard(f"{unmet.obstacle}.", Risk.LIKELY, self._record.order)
            hazard = dataclasses.replace(
                hazard, symbols=unmet.obstacle.symbols, location=unmet.location
            )
            sentences = [hazard.explanation]
        elif mismatch := self._mismatch(unmet):
            hazard = mismatch
            sentences.append(hazard.explanation)
        else:
            hazard = hazards.unmet_need(dist, entries, self._ledger.search)
        if unmet.obstacle.fault is Fault.UNDEFINED_SYMBOL:
            sentences.append("The libraries that its other variants lack do not matter.")

        is_certain = tie is Tie.STATED and not unmet.may_be_a_clash
        missing = [library.name for obstacle in obstacles for library in obstacle.missing]
        signs = FailureSigns(
            affects=frozenset(self._record.targets),
            failed_steps=frozenset([failure.step.name]),
            is_stated=True,
            is_decisive=is_certain,
            is_last_resort=not is_certain,
            doubt="" if tie is Tie.STATED else f"{_NOT_CERTAIN} {_DOUBTS[tie]}",
            lacking=frozenset([*missing, *unmet.obstacle.versions] if is_certain else ()),
        )
        return dataclasses.replace(
            hazard,
            explanation=" ".join(sentences),
            signs=signs,
            risk=Risk.LIKELY if is_certain else Risk.LOW,
        )

    def _mismatch(self, unmet: UnmetRequest) -> Hazard | None:
        """Put a variant's undefined symbol down to the dependency that should have it."""
        if unmet.obstacle.fault is not Fault.UNDEFINED_SYMBOL:
            return None
        process = self._record.shared(ProcessView.of)
        for request in unmet.requests:
            if request.attempt and request.attempt.error:
                message = f"{request.path}: {request.attempt.error}"
                return version_mismatch.explain_unresolved(process, message)
        return None

    def _further_needs(self, dist: Dist, unmet: UnmetRequest, failure: Failure) -> list[Obstacle]:
        """List what a failed import would lack next, if it got past this request."""
        module = failure.step.target
        if failure.step.kind != "import" or module is None:
            return []
        entries = [
            *self._ledger.unloadable(dist, [module]),
            *self._ledger.unfound_libraries(dist, [module]),
        ]
        # What the process has asked for is settled: it was found, or it is in the request.
        asked = {request.path or request.name for request in self._record.requests}
        known = set(unmet.obstacle.missing)
        obstacles = []
        for entry in entries:
            if entry.need is not Need.CERTAIN or entry.path in asked:
                continue
            further = []
            for library in entry.obstacle.missing:
                if library not in known and library.name not in asked:
                    further.append(library)
            if further:
                obstacles.append(Obstacle.lacking(entry.obstacle.file, further, verb="also needs"))
                known.update(further)
        return obstacles
