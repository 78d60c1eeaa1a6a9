"""Read the links of a process on Windows and macOS, where ``Bindings.links`` records them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from wheelguard.actions.action import FixAction
from wheelguard.actions.snippets import is_module
from wheelguard.environment.distribution import SYSTEM, Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Risk
from wheelguard.rules.library_copies import library_of
from wheelguard.rules.name_clashes.builds import build_of, release_of
from wheelguard.rules.name_clashes.clash import Clash, ClashGroup, Link, group_clashes
from wheelguard.rules.name_clashes.description import ClashOrigin
from wheelguard.rules.process_view import ProcessView


def find_clashes(
    process: ProcessView, judge: Callable[[ProcessView, Link], Clash | None]
) -> list[ClashGroup]:
    """Judge each link of the packages' files, and group those that are clashes."""
    clashes = []
    for link in _links(process):
        clash = judge(process, link)
        if clash is not None:
            clashes.append(clash)
    return group_clashes(process, clashes)


def _links(process: ProcessView) -> Iterator[Link]:
    for user in process.files:
        if user.owner is None:
            continue
        for name, path in process.bindings.links.get(user.path, {}).items():
            if process.is_runtime(path):
                continue
            loaded = process.catalog.get(path)
            if loaded is None:
                continue
            intended = process.search.intended(tuple(process.chain(user))).get(name)
            yield Link(
                name=name, library=library_of(loaded), user=user, intended=intended, loaded=loaded
            )


def claims(
    process: ProcessView,
    *,
    offered_name: Callable[[BinaryFile], str | None],
    requested_name: Callable[[BinaryFile, str], str | None],
) -> Iterator[NameClaim]:
    """Yield the names that loaded libraries impose on later files, and those that files need.

    The two functions return the name that the loader compares: for a library, and for one entry
    among the needs of a file. They return None where no other package can take the name.
    """
    users: dict[tuple[Dist, str], BinaryFile] = {}
    for file in process.files:
        if file.owner is None:
            continue
        for needed in file.native.needed:
            users[file.owner, needed] = file
        if file.is_extension:
            continue
        name = offered_name(file)
        if name:
            path = responsible_path(process, file)
            yield NameClaim(
                is_imposed=True, path=path, copy=build_of(file), names=frozenset([name])
            )

    for (_owner, needed), user in users.items():
        loaded_path = process.link(user, needed)
        loaded = process.catalog.get(loaded_path) if loaded_path else None
        name = requested_name(user, needed)
        if name:
            build = build_of(loaded) if loaded else SYSTEM.name
            yield NameClaim(is_imposed=False, path=user.path, copy=build, names=frozenset([name]))


def responsible_path(process: ProcessView, library: BinaryFile) -> str:
    """Return the path of the file that counts as imposing a library: usually the library's own."""
    if library.owner is None or library.owner.modules:
        return library.path
    # Nobody imports a wheel that has only libraries, so the package that loads them counts.
    root = process.bindings.objects[library.path].root
    if process.owner(root) is library.owner:
        return library.path
    return root


def judge_by_version(process: ProcessView, link: Link) -> Clash:
    """Judge a file that has every symbol. A later release of one series is taken to fit."""
    risk, difference = _compare_releases(link)
    user_owner = link.user.owner
    if user_owner is link.loaded.owner or process.depends(user_owner, link.loaded.owner):
        risk = Risk.LOW  # the publisher means to use that copy
    return Clash(link, risk, f"{difference}, but it has every symbol that is needed")


def _compare_releases(link: Link) -> tuple[Risk, str]:
    expected = release_of(link.intended) if link.intended else ()
    used = release_of(link.loaded)
    if not expected or not used:
        return Risk.POSSIBLE, "is a different build"
    if used < expected:
        return Risk.POSSIBLE, "is an older release"
    if used[0] != expected[0]:
        return Risk.POSSIBLE, "is a later major release"
    if used > expected:
        return Risk.LOW, "is a later release"
    return Risk.LOW, "is another build"


def providing_import(process: ProcessView, link: Link) -> str | None:
    """Name the import that has loaded a file, or an earlier import that has added its folder."""
    target = process.bindings.objects[link.loaded.path].cause.target
    owner = link.loaded.owner
    if owner is None or owner is link.user.owner:
        return target
    for module, dist in process.targets.items():
        if module == target:
            break
        if dist is owner:
            return module
        # A wheel that holds only libraries is made findable by a package that depends on it.
        if dist is not None and not owner.modules and owner.name in dist.requires:
            return module
    return target


def origin_of(process: ProcessView, link: Link) -> ClashOrigin:
    """Say which import has provided the loaded file, and whether another order would help."""
    target = providing_import(process, link)
    return ClashOrigin(
        name=_spelled_name(link),
        reason=f"{target or 'the process'} has already provided a file with that name",
        earlier_import=target if _depends_on_order(process, link, target) else None,
        shipper=link.loaded.owner,
    )


def _depends_on_order(process: ProcessView, link: Link, target: str | None) -> bool:
    # The user gets this file even when it comes first.
    if link.intended is link.loaded:
        return False
    # The user's own package has loaded the file.
    if process.loader_of(link.loaded.path) is link.user.owner:
        return False
    return target is not None and is_module(target)


def _spelled_name(link: Link) -> str:
    """Return the name in the letter case of the file, because needed DLLs are in lower case."""
    if link.name in link.loaded.name.lower():
        return link.loaded.name
    return link.name


def pins(link: Link) -> list[FixAction]:
    """Advise other releases of the two distributions."""
    assert link.user.owner is not None
    owners = [owner for owner in (link.loaded.owner, link.user.owner) if owner]
    goal = f"{link.user.owner.name} gets a copy of {_spelled_name(link)} that fits"
    return fixes.pin(owners, goal)
