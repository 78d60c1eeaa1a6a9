"""A file needs a library that a dependency now ships under another soname.

The finding is a ``missing-library``. The choice of releases is at fault, so it concerns users too.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import PinWithinBound
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, stem, unhashed
from wheelguard.loader.linux.search import expand_origin
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing, versioned


class SonameChange(NamedTuple):
    """A soname that a file needs, and the file that another distribution ships in its place."""

    user: BinaryFile
    needed: str
    shipped: BinaryFile
    #: The loader searches the folder of the shipped file.
    is_searched: bool

    @property
    def soname(self) -> str:
        """The name that the library has now."""
        return self.shipped.native.soname or self.shipped.name


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the changed sonames that the loaded files need, with one hazard for each dependency."""
    groups: dict[tuple[Dist, Dist | None], list[SonameChange]] = defaultdict(list)
    for file in process.files:
        if file.owner is None:
            continue
        for name in file.native.needed:
            if name in process.by_name:
                continue
            change = find_change(name, process.chain(file), process.search)
            if change is not None:
                groups[file.owner, change.shipped.owner].append(change)

    for changes in groups.values():
        users = [change.user.path for change in changes]
        are_optional = all(process.bindings.objects[path].cause.is_optional for path in users)
        yield hazard(
            changes,
            process.catalog.site,
            is_loaded=not are_optional,
            order=process.order,
            affects=process.targets_using(users),
        )


def find_change(
    name: str, chain: Sequence[BinaryFile], search: LibrarySearch
) -> SonameChange | None:
    """Find the file that took the place of a missing library.

    ``chain`` is the file that needs the library, the file that needs that file, and so on.
    """
    user = chain[0]
    site = search.catalog.site
    similar_paths = _paths_with_same_stem(name, site)
    if not similar_paths or user.owner is None:
        return None
    if search.find(name, chain):
        return None
    # The wheel's tag promises that the system has this library.
    if name in manylinux.allowed_libraries(user.owner.platforms):
        return None

    folders = _searched_folders(chain, site)
    dependencies, _absent = site.dependencies(user.owner)
    related = {user.owner, *dependencies}
    changes = []
    for path in similar_paths:
        if site.owner(path) not in related and os.path.dirname(path) not in folders:
            continue
        file = search.catalog.get(path)
        if file is None:
            continue
        if name in file.names:
            return None  # the library is still shipped under the needed name
        if _can_be_successor(file, name, user):
            is_searched = os.path.dirname(file.path) in folders
            changes.append(
                SonameChange(user=user, needed=name, shipped=file, is_searched=is_searched)
            )
    return max(changes, key=lambda change: change.is_searched, default=None)


def _paths_with_same_stem(name: str, site: Site) -> list[str]:
    return [
        site.path(dist, file)
        for dist, file in site.native_files_like(name)
        if stem(file) == stem(name)
    ]


def _searched_folders(chain: Sequence[BinaryFile], site: Site) -> set[str]:
    folders = set()
    for file in chain:
        # The loader ignores the RPATH of a file that has a RUNPATH.
        for entry in file.elf.runpath or file.elf.rpath:
            folder = site.resolve(f"{expand_origin(entry, file.path)}/")
            folders.add(folder.rstrip("/"))
    return folders


def _can_be_successor(file: BinaryFile, needed: str, user: BinaryFile) -> bool:
    """Tell whether a file can be another release of a library that a user needs."""
    if file.owner is user.owner:
        return False
    if file.native.kind != user.native.kind or file.is_extension:
        return False
    # A copy with a hashed name is private, and never stood for the plain name.
    return is_hashed(file.name) == is_hashed(needed)


def hazard(
    changes: Sequence[SonameChange],
    site: Site,
    *,
    is_loaded: bool,
    order: tuple[str, ...] = (),
    affects: frozenset[str] = frozenset(),
) -> Hazard:
    """Describe the changes between one distribution and one of its dependencies."""
    first = changes[0]
    dist = first.user.owner
    dependency = first.shipped.owner
    assert dist is not None
    assert dependency is not None

    unread: list[str] = []
    if dist.wheel and not first.is_searched:
        _present, unread = site.dependencies(dist)
    if unread:
        risk = Risk.LOW
        outlook = f"An unread dependency may provide it: {listing(unread, most=4)}."
    elif is_loaded:
        risk = Risk.LIKELY
        outlook = "The loader accepts only the exact soname, so the load fails."
    else:
        risk = Risk.POSSIBLE
        outlook = "No import that must load the library was found."

    needed = list(dict.fromkeys(change.needed for change in changes))
    users = list(dict.fromkeys(change.user.name for change in changes))
    verb = "is" if len(needed) == 1 else "are"
    requirement = f"require only the releases of {dependency.name} that ship {first.needed}"
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=(
            f"{dist.name} needs {first.needed}, but "
            f"{versioned(dependency.name, dependency.version)} ships {first.soname}"
        ),
        explanation=(
            f"{dist.name} was built against another release of {dependency.name}. "
            f"{listing(needed)} {verb} needed by {listing(users)}. {outlook}"
        ),
        distributions=(dist.name, dependency.name),
        library=min(stem(name) for name in needed),
        fixes=(_pin(first, dependency, order), fixes.rebuild(dist, requirement)),
        signs=FailureSigns(affects=affects, clues=frozenset(needed), is_decisive=True),
        scope=Scope.PROCESS,
    )


def _pin(change: SonameChange, dependency: Dist, order: tuple[str, ...]) -> FixAction:
    """Advise a newer or an older release of the dependency, as the two sonames suggest."""
    if _numbers_in(change.soname) < _numbers_in(change.needed):
        bound = f"{dependency.name}>{dependency.version}"
        direction = "a newer"
    else:
        bound = f"{dependency.name}<{dependency.version}"
        direction = "an older"
    advice = (
        f"pin {dependency.name} to a release that ships {change.needed}; the soname suggests "
        f"{direction} one, perhaps several releases away"
    )
    return PinWithinBound(bound, advice, order=order)


def _numbers_in(soname: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d{1,18}", unhashed(soname))]
