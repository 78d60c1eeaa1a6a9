"""A file needs a library that a dependency now ships under another soname.

The finding is a ``missing-library``. The choice of releases is at fault, so it concerns users too.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wheelguard.actions.packages import PinWithinBound
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, stem, unhashed
from wheelguard.loader.linux.search import expand
from wheelguard.loader.search import Search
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
    groups: dict[tuple[Dist | None, Dist | None], list[SonameChange]] = defaultdict(list)
    for file in process.files:
        for name in file.native.needed if file.owner else ():
            if name not in process.by_name and (
                change := change_of(name, process.chain(file), process.search)
            ):
                groups[file.owner, change.shipped.owner].append(change)
    for changes in groups.values():
        users = [change.user.path for change in changes]
        yield hazard(
            changes,
            process.catalog.site,
            is_loaded=not all(process.bindings.objects[path].cause.is_optional for path in users),
            order=tuple(process.targets),
            affects=process.targets_using(users),
        )


def change_of(name: str, chain: Sequence[BinaryFile], search: Search) -> SonameChange | None:
    """Find what took a missing library's place. ``chain`` is who needs it, and so on upwards."""
    user, site = chain[0], search.catalog.site
    namesakes = [site.path(d, f) for d, f in site.native_files_like(name) if stem(f) == stem(name)]
    if not (namesakes and user.owner) or search.find(name, chain):
        return None
    if name in manylinux.allowed_libraries(user.owner.platforms):
        return None
    folders = {
        site.resolve(f"{expand(folder, file.path)}/").rstrip("/")
        for file in chain
        for folder in file.elf.runpath or file.elf.rpath
    }
    related = {user.owner, *site.dependencies(user.owner)[0]}
    paths = (p for p in namesakes if site.owner(p) in related or os.path.dirname(p) in folders)
    files = [file for file in map(search.catalog.get, paths) if file]
    if any(name in file.names for file in files):
        return None
    changes = (
        SonameChange(user, name, file, os.path.dirname(file.path) in folders)
        for file in files
        if file.owner is not user.owner
        and file.native.kind == user.native.kind
        and not file.is_extension
    )
    # A copy with a hashed name is private, and never stood for the plain name.
    alike = (each for each in changes if is_hashed(each.shipped.name) == is_hashed(name))
    return max(alike, key=lambda each: each.is_searched, default=None)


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
    dist, dependency = first.user.owner, first.shipped.owner
    assert dist is not None
    assert dependency is not None
    unread = site.dependencies(dist)[1] if dist.wheel and not first.is_searched else []
    if unread:
        risk, rest = Risk.LOW, f"An unread dependency may provide it: {listing(unread, 4)}."
    elif is_loaded:
        risk, rest = Risk.LIKELY, "The loader accepts only the exact soname, so the load fails."
    else:
        risk, rest = Risk.POSSIBLE, "No import that must load the library was found."
    needed = list(dict.fromkeys(change.needed for change in changes))
    users = list(dict.fromkeys(change.user.name for change in changes))
    is_too_old = _numbers(first.soname) < _numbers(first.needed)
    requirement = f"{dependency.name}{'>' if is_too_old else '<'}{dependency.version}"
    advice = (
        f"pin {dependency.name} to a release that ships {first.needed}; the soname suggests "
        f"{'a newer' if is_too_old else 'an older'} one, perhaps several releases away"
    )
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=(
            f"{dist.name} needs {first.needed}, but "
            f"{versioned(dependency.name, dependency.version)} ships {first.soname}"
        ),
        explanation=(
            f"{dist.name} was built against another release of {dependency.name}. "
            f"{listing(needed)} {'are' if needed[1:] else 'is'} needed by {listing(users)}. {rest}"
        ),
        distributions=(dist.name, dependency.name),
        library=min(map(stem, needed)),
        fixes=(
            PinWithinBound(requirement, advice, order=order),
            fixes.rebuild(
                dist, f"require only the releases of {dependency.name} that ship {first.needed}"
            ),
        ),
        signs=FailureSigns(affects=affects, clues=frozenset(needed), is_decisive=True),
        scope=Scope.PROCESS,
    )


def _numbers(soname: str) -> list[int]:
    return list(map(int, re.findall(r"\d{1,18}", unhashed(soname))))
