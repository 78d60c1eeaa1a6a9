"""The fixes for a crossing."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import SYSTEM
from wheelguard.experiments.bindings import EditCopy
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.releases import is_old
from wheelguard.rules import fixes
from wheelguard.rules.linux.crossing_description import CrossingDescription
from wheelguard.rules.names import TEMPLATES, by_library


def fixes_for(description: CrossingDescription) -> list[FixAction]:
    """Return the fixes for a crossing that is no capture."""
    actions: list[FixAction] = []
    if description.global_load is not None:
        actions += fixes.load_locally(description.process, description.global_load)
    # These fixes are offered only where they can be run.
    if description.process.is_observed:
        actions += _changes_of_scope(description)
    for file in _static_copies(description):
        actions.append(hide_symbols(description, file))
    actions += _changes_of_bundling(description)
    return actions


def hide_symbols(description: CrossingDescription, file: BinaryFile) -> FixAction:
    """Advise hiding a file's copy. For a static copy, an edited scratch file can try that."""
    crossing = description.crossing
    patch = None
    if description.process.is_observed and file in _static_copies(description):
        names = crossing.crossed | crossing.stayed
        if crossing.signature is not None:
            groups = by_library(file.native.strong_exports, [crossing.signature])
            names = names.union(groups.get(crossing.signature, ()))
        patch = EditCopy(file, "hide", names)
    return fixes.hide_symbols(file, crossing.library, patch)


def _static_copies(description: CrossingDescription) -> list[BinaryFile]:
    """Return those of the two files that are in a wheel and link the library statically."""
    files = (description.example.provider, description.example.intended)
    return [file for file in files if file.owner and not description.is_whole_library(file)]


def _changes_of_scope(description: CrossingDescription) -> Iterator[FixAction]:
    """Yield the fixes with which a user makes the loader find another copy first."""
    process = description.process
    example = description.example
    if description.crossing.route == "global":
        yield from fixes.bind_deeply(process, example.user.path)
    elif description.is_whole_library(example.intended):
        goal = f"preload {example.intended.name}, so that every file uses that copy"
        yield fixes.preload(process, goal, example.intended.path)

    if example.provider.owner is None:
        return
    system_copy = _system_copy(description)
    if system_copy is not None:
        goal = f"preload {SYSTEM.name}'s {description.library}, so that both packages use it"
        yield fixes.preload(process, goal, system_copy.native.soname or system_copy.path)


def _system_copy(description: CrossingDescription) -> BinaryFile | None:
    """Return the system's copy of the library, if the system has the library."""
    example = description.example
    if example.intended.owner is None:
        return example.intended
    signature = description.crossing.signature
    if signature is None:
        return None
    cache = description.process.catalog.site.linux.cache
    sonames = [name for name in cache if name.partition(".so.")[0] in signature.files]
    for soname in sorted(sonames):
        file = description.process.search.find(soname, [example.user])
        if file is not None and file.owner is None:
            return file
    return None


def _changes_of_bundling(description: CrossingDescription) -> Iterator[FixAction]:
    """Yield the fixes with which publishers ship other copies, or fewer."""
    publisher = description.example.provider.owner
    if publisher is None:
        return
    if description.crossing.is_within_wheel:
        yield fixes.rebuild(publisher, f"ship and load only one copy of {description.library}")
    elif description.crossing.library not in (None, TEMPLATES):
        yield from _updates(description)
        yield fixes.stop_bundling(publisher, description.library)


def _updates(description: CrossingDescription) -> Iterator[FixAction]:
    """Advise a current release in place of each old copy, if the versions are known to differ."""
    example = description.example
    used = description.copy(example.provider)
    expected = description.copy(example.intended)
    if used.version is None or expected.version is None or used.version == expected.version:
        return
    for owner, copy in ((example.provider.owner, used), (example.intended.owner, expected)):
        if owner and copy.library and is_old(copy.library, copy.version):
            yield fixes.rebuild(owner, f"rebuild with a current release of {copy.library}")
