"""Explain the failures of a real process by the files that cannot be loaded."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from posixpath import basename

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure, ObservedRecord
from wheelguard.imports.needs import Need
from wheelguard.rules.accounting import hazards
from wheelguard.rules.accounting.failed_requests import FailedRequests
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.accounting.obstacle import Fault
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk

_WORD = re.compile(r"\w+")


def find(record: ObservedRecord, ledger: Ledger) -> Iterator[Hazard]:
    """Yield a hazard for each broken distribution, and each missing library, behind a failure."""
    if not record.failures:
        return
    requests = None
    if ledger.links:
        requests = FailedRequests(record, ledger, ledger.links)

    for failure in record.failures:
        involved = _involved(record, failure, ledger)
        for dist in involved:
            blocked = ledger.blocked(dist)
            named = [entry for entry in blocked if _is_named(entry, failure)]
            leftovers = []
            for entry in _with_fault(blocked, Fault.LEFTOVER):
                if _was_tried(entry, dist, failure, record, ledger):
                    leftovers.append(entry)
            if named or leftovers:
                hazard = hazards.broken_install(dist, _needed(named or leftovers))
                yield _explaining(hazard, failure, record, is_decisive=bool(named))
        if requests:
            yield from requests.explain(failure, involved)


def _with_fault(entries: Sequence[Unloadable], fault: Fault) -> list[Unloadable]:
    return [entry for entry in entries if entry.obstacle.fault is fault]


def _involved(record: ObservedRecord, failure: Failure, ledger: Ledger) -> list[Dist]:
    """List the distributions that the process has used, and those that a failure may be about."""
    words = set(_WORD.findall(_message(failure)))
    dists = [dist for dist in record.targets.values() if dist] + record.loaded
    for dist in ledger.search.catalog.site.distributions.values():
        is_mentioned = bool(dist.native_files) and not words.isdisjoint(dist.top_names)
        if is_mentioned or dist.missing_files:
            dists.append(dist)
    return [dist for dist in dict.fromkeys(dists) if dist.kind == "distribution"]


def _message(failure: Failure) -> str:
    if failure.classes:
        # An earlier message that a program survived is not the cause of its exception.
        return f"{failure.detail}\n{failure.causes}"
    return failure.text


def _is_named(entry: Unloadable, failure: Failure) -> bool:
    """Say whether a failure's message is the one that a broken installation brings about."""
    obstacle = entry.obstacle
    if not obstacle.fault.is_of_install:
        return False
    if obstacle.fault is Fault.LEFTOVER:
        return False  # a leftover loads, and then fails in any way
    message = _message(failure)
    if obstacle.library and obstacle.library in message:
        return True
    if not obstacle.file.endswith(".py") and basename(obstacle.file) in message:
        return True
    if entry.module is None:
        return False
    package, _, name = entry.module.rpartition(".")
    return (
        failure.missing == entry.module
        or f"No module named '{entry.module}'" in message
        or f"'{entry.module}' (unknown location)" in message
        or (f"cannot import name '{name}'" in message and f"'{package}'" in message)
    )


def _was_tried(
    entry: Unloadable, dist: Dist, failure: Failure, record: ObservedRecord, ledger: Ledger
) -> bool:
    """Say whether the process opened a file, and then failed in the code of the file's owner."""
    if record.bindings is None or entry.path not in record.bindings.objects:
        return False
    if dist in failure.site.called or dist in failure.site.native.values():
        return True
    site = ledger.search.catalog.site
    frames = [frame for frame in failure.frames if not frame.file.startswith("<")]
    if not frames:
        return record.targets.get(failure.step.target or "") is dist
    return any(site.owner(site.resolve(frame.file)) is dist for frame in frames)


def _needed(entries: Sequence[Unloadable]) -> list[Unloadable]:
    return [dataclasses.replace(entry, need=Need.CERTAIN) for entry in entries]


def _explaining(
    hazard: Hazard, failure: Failure, record: ObservedRecord, *, is_decisive: bool
) -> Hazard:
    """Tie a hazard to one failure. Unless that is decisive, a hazard with more signs wins."""
    signs = FailureSigns(
        affects=frozenset(record.targets),
        failed_steps=frozenset([failure.step.name]),
        is_stated=True,
        is_decisive=is_decisive,
    )
    return dataclasses.replace(hazard, signs=signs, risk=Risk.LIKELY if is_decisive else Risk.LOW)
