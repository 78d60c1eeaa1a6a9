"""Turn the files that cannot be loaded into hazards. The risk follows from who needs the file."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.system import InstallSystemPackage, RunLdconfig, UseNewerSystem
from wheelguard.environment.distribution import Dist
from wheelguard.imports.needs import Need
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.unloadable import Unloadable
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

    of_needs = []
    of_dependencies: dict[Dist, list[Unloadable]] = defaultdict(list)
    for entry in entries:
        if entry.obstacle.misfit:
            of_dependencies[entry.obstacle.misfit.dependency].append(entry)
        elif not entry.obstacle.fault.is_of_install:
            of_needs.append(entry)
    for group in of_dependencies.values():
        yield unfit_dependency(group)

    told: set[WantedLibrary] = set()
    for group in _one_finding_each(of_needs):
        # A library that a more severe finding has named is not told again.
        news = [_without(told, entry) for entry in group if not _is_told(entry, told)]
        if not news:
            continue
        if news[0].public_modules:
            yield _unloadable_modules(dist, news, search)
        else:
            yield unmet_need(dist, news, search)
        told.update(_missing_libraries(news))


def _one_finding_each(entries: Sequence[Unloadable]) -> list[list[Unloadable]]:
    """Group the entries that are told together. The most severe group comes first."""
    groups: dict[Hashable, list[Unloadable]] = defaultdict(list)
    for entry in _worst_first(entries):
        if entry.public_modules:
            groups["public modules"].append(entry)
        elif entry.obstacle.fault is Fault.MISSING_LIBRARY:
            groups[_risk(entry)].append(entry)  # one command installs all of these libraries
        else:
            groups[entry.obstacle.library].append(entry)
    return list(groups.values())


def _is_told(entry: Unloadable, told: set[WantedLibrary]) -> bool:
    return bool(entry.obstacle.missing) and told.issuperset(entry.obstacle.missing)


def _without(told: set[WantedLibrary], entry: Unloadable) -> Unloadable:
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


def unfit_dependency(entries: Sequence[Unloadable], order: tuple[str, ...] = ()) -> Hazard:
    """Describe the files for which one dependency lacks libraries or symbols."""
    entries = _worst_first(entries)
    worst = entries[0]
    misfit = worst.obstacle.misfit
    assert misfit is not None
    if worst.leaves_nothing:
        consequence = f"So none of the native code of {misfit.dist.name} can be loaded."
    else:
        consequence = _consequence(entries)
    hazard = misfit.hazard(f"{_describe(entries)} {consequence}", _risk(worst), order)
    return dataclasses.replace(hazard, symbols=worst.obstacle.symbols, location=worst.location)


def unmet_need(dist: Dist, entries: Sequence[Unloadable], search: LibrarySearch) -> Hazard:
    """Describe the files that lack libraries, a release of one library, or symbols."""
    entries = _worst_first(entries)
    obstacle = entries[0].obstacle
    if obstacle.fault is Fault.MISSING_LIBRARY:
        wording = {Risk.LIKELY: "needs", Risk.POSSIBLE: "may need", Risk.LOW: "can use"}
        verb = wording[_risk(entries[0])]
        summary = str(Obstacle.lacking(dist.name, _missing_libraries(entries), verb))
    elif obstacle.fault is Fault.OLD_LIBRARY:
        summary = f"{dist.name} needs {listing(obstacle.versions)}, and the system is too old"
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
    if obstacle.fault is Fault.OLD_LIBRARY:
        return [
            UseNewerSystem(obstacle.versions),
            *fixes.pin([dist], "its wheel is built for an older system"),
            fixes.rebuild(dist, f"build the wheel on a system with an older {obstacle.library}"),
        ]

    missing = sorted(_missing_libraries(entries))
    actions: list[FixAction] = []
    if isinstance(search, GlibcSearch):
        actions += _fixes_for_system(missing, search)
    # The policy lets a wheel expect some libraries, and auditwheel does not vendor those.
    allowed = manylinux.allowed_libraries(dist.platforms)
    unexpected = [library.name for library in missing if library.name not in allowed]
    return actions + _vendoring(dist, unexpected)


def _fixes_for_system(missing: Sequence[WantedLibrary], search: GlibcSearch) -> list[FixAction]:
    uncached = tuple(library for library in missing if search.awaits_ldconfig(library))
    absent = tuple(library for library in missing if library not in uncached)
    actions: list[FixAction] = []
    if absent:
        actions.append(InstallSystemPackage(absent, search.release, search.machine))
    if uncached:
        actions.append(RunLdconfig(uncached))
    return actions


def _vendoring(dist: Dist, names: Sequence[str]) -> list[FixAction]:
    if not names:
        return []
    them = "it" if len(names) == 1 else "them"
    change = f"vendor {listing(names)}, or depend on a wheel that ships {them}"
    return [fixes.rebuild(dist, change)]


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
    if entry.need is Need.UNSURE or entry.public_modules or entry.leaves_nothing:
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
    if worst.has_alternatives:
        name = "one of them"
    if worst.need is Need.CERTAIN:
        return f"The import needs {name}."
    if worst.need is Need.UNSURE:
        if worst.obstacle.fault is Fault.LEFTOVER:
            return f"The import loads {name}, which may not fit the other files."
        return f"The import may need {name}."
    if modules := _public_modules(entries):
        return f"That affects every import of {listing(modules, _MOST_MODULES)}."
    return "No import was found that has to load such a file."
