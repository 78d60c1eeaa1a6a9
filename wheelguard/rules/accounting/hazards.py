"""Turn the files that cannot be loaded into hazards. The risk follows from who needs the file."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set

from wheelguard.actions.action import FixAction
from wheelguard.actions.system import InstallSystemPackage, UseNewerSystem
from wheelguard.environment.distribution import Dist
from wheelguard.imports.needs import Need
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import fixes
from wheelguard.rules.accounting.ledger import Unloadable
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.hazard import Hazard, Identity, Risk, Scope
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import counted, listing, versioned

_MOST_OBSTACLES = 3
_MOST_MODULES = 8


def find(dist: Dist, entries: Sequence[Unloadable], search: LibrarySearch) -> Iterator[Hazard]:
    """Yield the hazards for what a distribution cannot load."""
    of_install = [entry for entry in entries if entry.obstacle.fault.is_of_install]
    if of_install:
        yield broken_install(dist, of_install)

    # The missing libraries are told together, so that one command installs all of them.
    lacking: dict[Risk, list[Unloadable]] = defaultdict(list)
    by_library: dict[str, list[Unloadable]] = defaultdict(list)
    public = []
    for entry in entries:
        if entry.obstacle.fault.is_of_install:
            continue
        if entry.public_modules:
            public.append(entry)
        elif entry.obstacle.fault is Fault.MISSING_LIBRARY:
            lacking[_risk(entry)].append(entry)
        else:
            by_library[entry.obstacle.library].append(entry)
    told: set[WantedLibrary] = set()
    for risk in sorted(lacking, reverse=True):
        users = [entry for entry in lacking[risk] if not told.issuperset(entry.obstacle.missing)]
        if users:
            yield unmet_need(dist, [_without(told, entry) for entry in users], search)
        told.update(_missing_libraries(users))
    for users in by_library.values():
        yield unmet_need(dist, users, search)
    if public:
        yield _unloadable_modules(dist, public, search)


def _without(told: Set[WantedLibrary], entry: Unloadable) -> Unloadable:
    """Leave out the libraries that a more severe finding has named."""
    obstacle = entry.obstacle
    if told.isdisjoint(obstacle.missing):
        return entry
    further = [library for library in obstacle.missing if library not in told]
    return dataclasses.replace(entry, obstacle=Obstacle.lacking(obstacle.file, further))


def broken_install(dist: Dist, entries: Sequence[Unloadable]) -> Hazard:
    """Describe the files that are gone, left over, or built for something else."""
    entries = _worst_first(entries)
    risk = _risk(entries[0])
    if dist.wheel and (risk is Risk.POSSIBLE or _has_no_fitting_file(dist, entries)):
        risk = Risk.LIKELY  # the tags are wrong, whichever import comes to need the file
    only_overstated = all(entry.obstacle.fault is Fault.TAGS_PROMISE_MORE for entry in entries)
    return Hazard(
        rule="broken-install",
        risk=risk,
        summary=f"{versioned(dist.name, dist.version)} {entries[0].obstacle.fault.value}",
        explanation=f"{_describe(entries)} {_consequence(entries)}".strip(),
        distributions=(dist.name,),
        location=entries[0].location,
        fixes=(_fix_for_install(dist, entries),),
        identity=Identity(subjects=(dist.name,)),
        scope=Scope.WHEEL if only_overstated else Scope.PROCESS,
    )


def _has_no_fitting_file(dist: Dist, entries: Sequence[Unloadable]) -> bool:
    # An optional file may work on only some systems, as long as it works on one.
    obstacles = [entry.obstacle for entry in entries]
    unfit = {other.file for other in obstacles if other.fault is not Fault.TAGS_PROMISE_MORE}
    return unfit.issuperset(dist.native_files)


def _fix_for_install(dist: Dist, entries: Sequence[Unloadable]) -> FixAction:
    if dist.wheel:
        return fixes.rebuild(dist, "build the files for the wheel's tags, or correct the tags")
    action = fixes.reinstall(dist)
    at_fault = {entry.obstacle.file for entry in entries}
    leftovers = [leftover for leftover in dist.leftovers if leftover.file in at_fault]
    # An installer removes only the files of one release, so the release of the leftovers is taken.
    versions = [leftover.version for leftover in leftovers if leftover.version]
    stray_files = [dist.place(leftover.file) for leftover in leftovers if not leftover.version]
    return dataclasses.replace(
        action, version=versions[0] if versions else dist.version, stray_files=tuple(stray_files)
    )


def unmet_need(dist: Dist, entries: Sequence[Unloadable], search: LibrarySearch) -> Hazard:
    """Describe the files that lack libraries, a release of one library, or symbols."""
    entries = _worst_first(entries)
    obstacle = entries[0].obstacle
    if obstacle.fault is Fault.MISSING_LIBRARY:
        wording = {Risk.LIKELY: "needs", Risk.POSSIBLE: "may need", Risk.LOW: "can use"}
        verb = wording[_risk(entries[0])]
        summary = str(Obstacle.lacking(dist.name, _missing_libraries(entries), verb))
    else:
        summary = f"{dist.name} {obstacle.fault.value}"
    return Hazard(
        rule="missing-library",
        risk=_risk(entries[0]),
        summary=summary,
        explanation=f"{_describe(entries)} {_consequence(entries)}".strip(),
        distributions=(dist.name,),
        library=stem(obstacle.library) if obstacle.library else None,
        location=entries[0].location,
        fixes=tuple(_fixes_for_need(dist, entries, search)),
        identity=Identity(subjects=(dist.name,)),
        scope=Scope.PROCESS,
    )


def _fixes_for_need(
    dist: Dist, entries: Sequence[Unloadable], search: LibrarySearch
) -> list[FixAction]:
    obstacle = entries[0].obstacle
    if obstacle.fault.is_of_symbol:
        return [
            *fixes.pin([dist], "it fits this Python and the installed libraries"),
            fixes.rebuild(dist, "link the library that defines the symbols"),
        ]
    names = [library.name for library in _missing_libraries(entries)] or [obstacle.library]
    them = "it" if len(names) == 1 else "them"
    vendor = fixes.rebuild(dist, f"vendor {listing(names)}, or depend on a wheel that ships {them}")
    if obstacle.fault is Fault.OLD_LIBRARY:
        return [UseNewerSystem(obstacle.library), vendor]
    if not isinstance(search, GlibcSearch):
        return [vendor]
    missing = tuple(sorted(_missing_libraries(entries)))
    return [InstallSystemPackage(missing, search.release, search.machine), vendor]


def _missing_libraries(entries: Sequence[Unloadable]) -> list[WantedLibrary]:
    missing: list[WantedLibrary] = []
    for entry in entries:
        missing += entry.obstacle.missing
    return list(dict.fromkeys(missing))


def _unloadable_modules(dist: Dist, entries: Sequence[Unloadable], search: LibrarySearch) -> Hazard:
    modules = _public_modules(entries)
    return Hazard(
        rule="missing-library",
        risk=Risk.POSSIBLE,
        summary=f"{listing(modules, _MOST_MODULES)} cannot be imported",
        explanation=f"{_describe(entries)} The imports of the targets do not need that.",
        distributions=(dist.name,),
        fixes=tuple(_fixes_for_need(dist, entries, search)),
        identity=Identity(subjects=(dist.name, "public modules")),
        scope=Scope.PROCESS,
    )


def _risk(entry: Unloadable) -> Risk:
    if entry.need is Need.CERTAIN:
        return Risk.LIKELY
    if entry.need is Need.UNSURE or entry.public_modules:
        return Risk.POSSIBLE
    return Risk.LOW


def _worst_first(entries: Sequence[Unloadable]) -> list[Unloadable]:
    return sorted(entries, key=lambda entry: (_risk(entry), entry.need), reverse=True)


def _public_modules(entries: Sequence[Unloadable]) -> list[str]:
    return sorted({name for entry in entries for name in entry.public_modules})


def _describe(entries: Sequence[Unloadable]) -> str:
    obstacles = list(dict.fromkeys(entry.obstacle for entry in entries))
    sentences = [f"{obstacle}." for obstacle in obstacles[:_MOST_OBSTACLES]]
    if len(obstacles) > _MOST_OBSTACLES:
        others = counted(len(obstacles) - _MOST_OBSTACLES, "more file")
        sentences.append(f"There are such faults in {others}.")
    return " ".join(sentences)


def _consequence(entries: Sequence[Unloadable]) -> str:
    worst = entries[0]
    name = worst.module or worst.path.rpartition("/")[2]
    if worst.need is Need.CERTAIN:
        return f"The import needs {name}."
    if worst.need is Need.UNSURE:
        if worst.obstacle.fault is Fault.LEFTOVER:
            return f"The import loads {name}, which may not fit the other files."
        return f"The import may need {name}."
    if modules := _public_modules(entries):
        return f"That affects every import of {listing(modules, _MOST_MODULES)}."
    return "No import was found that has to load such a file."
