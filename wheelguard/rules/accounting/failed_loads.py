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
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.system.wanted_library import WantedLibrary

_WORD = re.compile(r"\w+")
_NOT_FOUND = re.compile(
    r"(?<![\w/.+-])(?P<name>[\w.+-]+\.so[\w.]*): cannot open shared object file"
)


def find(record: ObservedRecord, ledger: Ledger) -> Iterator[Hazard]:
    """Yield a hazard for each broken distribution, and each missing library, behind a failure."""
    for failure in record.failures:
        for dist in _involved(record, failure, ledger):
            blocked = ledger.blocked(dist)
            tried = [entry for entry in blocked if _was_tried(entry, dist, failure, record, ledger)]
            named = [entry for entry in blocked if _is_named(entry, failure)]

            of_install = [entry for entry in named if entry.obstacle.fault.is_of_install]
            leftovers = _with_fault(tried, Fault.LEFTOVER)
            if of_install or leftovers:
                hazard = hazards.broken_install(dist, _needed(of_install or leftovers))
                yield _explaining(hazard, failure, record, is_decisive=bool(of_install))

            lacking = _with_fault(named, Fault.MISSING_LIBRARY)
            opened = record.bindings.objects if record.bindings else ()
            refused = [entry for entry in lacking if entry.path in opened]
            if refused:
                hazard = hazards.unmet_need(dist, _needed(refused), ledger.search)
                yield _explaining(hazard, failure, record, is_decisive=True)
            if not lacking:
                for entry in _with_fault(tried, Fault.MISSING_LIBRARY):
                    hazard = _hidden_failure(dist, entry, ledger)
                    yield _explaining(hazard, failure, record, is_decisive=False)
        yield from _unfound_by_python(failure, record, ledger)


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
    """Say whether a failure's message is the one that a file's fault brings about."""
    obstacle = entry.obstacle
    if obstacle.fault is Fault.LEFTOVER:
        return False  # a leftover loads, and then fails in any way
    message = _message(failure)
    if obstacle.library and obstacle.library in message:
        return True
    if not obstacle.fault.is_of_install:
        return False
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
    if failure.missing is not None and entry.obstacle.fault is not Fault.LEFTOVER:
        return False
    if dist in failure.site.called or dist in failure.site.native.values():
        return True
    site = ledger.search.catalog.site
    frames = [frame for frame in failure.frames if not frame.file.startswith("<")]
    if not frames:
        return record.targets.get(failure.step.target or "") is dist
    if entry.obstacle.fault is not Fault.LEFTOVER:
        frames = frames[-1:]  # the package itself must have raised, and not a callback of its user
    return any(site.owner(site.resolve(frame.file)) is dist for frame in frames)


def _needed(entries: Sequence[Unloadable]) -> list[Unloadable]:
    return [dataclasses.replace(entry, need=Need.CERTAIN) for entry in entries]


def _hidden_failure(dist: Dist, entry: Unloadable, ledger: Ledger) -> Hazard:
    explanation = f"{entry.obstacle}. The process had tried to load that file before it failed."
    hazard = hazards.unmet_need(dist, [entry], ledger.search)
    return dataclasses.replace(hazard, explanation=explanation)


def _unfound_by_python(
    failure: Failure, record: ObservedRecord, ledger: Ledger
) -> Iterator[Hazard]:
    """Explain the loader's message for a library that a package's Python code has opened."""
    message = _NOT_FOUND.search(_message(failure))
    if message is None or record.bindings is None:
        return
    name = message["name"]
    catalog = ledger.search.catalog
    for path in record.bindings.objects:
        file = catalog.get(path)
        if file and name in file.native.needed:
            return  # the rules about that file explain the failure

    site = catalog.site
    for frame in reversed(failure.frames):
        path = site.resolve(frame.file)
        dist = site.owner(path)
        if dist is None or dist.kind != "distribution":
            continue
        if any(basename(file) == name for file in (*dist.native_files, *dist.missing_files)):
            return
        obstacle = Obstacle.lacking(site.label(path), [WantedLibrary(name)], verb="opens")
        entry = Unloadable(obstacle, name, need=Need.CERTAIN)
        hazard = hazards.unmet_need(dist, [entry], ledger.search)
        yield _explaining(hazard, failure, record, is_decisive=True)
        return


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
