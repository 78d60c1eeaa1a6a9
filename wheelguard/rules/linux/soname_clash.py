"""Two files have the same soname, and the loaded file is not the one that an object expects."""

from __future__ import annotations

import dataclasses
import filecmp
from collections.abc import Callable, Iterator

from wheelguard.actions.action import FixAction
from wheelguard.binary.elf.symbols import STB_WEAK
from wheelguard.environment.distribution import Dist
from wheelguard.experiments.bindings import EditCopy
from wheelguard.experiments.experiment import Experiment, combine
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, stem
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.library_copies import library_of, version_of
from wheelguard.rules.name_clashes.builds import build_of, has_hashed_name, is_same_build
from wheelguard.rules.name_clashes.clash import (
    Clash,
    ClashGroup,
    Link,
    group_clashes,
    lacking_symbols,
)
from wheelguard.rules.name_clashes.description import ClashOrigin, clash_hazard
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the sonames. The first library with a name serves every later file."""
    builds = {}
    for name, path in process.by_name.items():
        loaded = process.bindings.objects[path]
        if "/" in name or loaded.root == process.bindings.executable:
            continue
        file = process.catalog.get(path)
        if file is None:
            continue
        builds[name] = build_of(file)
        names = frozenset([name])
        yield NameClaim(is_imposed=True, path=path, copy=builds[name], names=names)
        # A dlopen by name also gets an earlier library of that name.
        if loaded.root == path and loaded.name == name:
            yield NameClaim(is_imposed=False, path=path, copy=builds[name], names=names)

    users: dict[tuple[Dist | None, str], BinaryFile] = {}
    for file in process.files:
        party = process.loader_of(file.path)
        for name in file.native.needed:
            users[party, name] = file
    for (_party, name), user in users.items():
        if name in builds:
            names = frozenset([name])
            yield NameClaim(is_imposed=False, path=user.path, copy=builds[name], names=names)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, with one hazard for each library and pair of parties."""
    clashes = []
    for link in _wrong_links(process, is_same=is_same_build):
        clash = _judge(process, link)
        # One system library in place of another matters only if it cannot work.
        if clash.risk is Risk.LIKELY or _shipped_copies(link):
            clashes.append(clash)
    for group in group_clashes(process, clashes):
        yield _hazard(process, group)


def find_every(process: ProcessView, passing: ProcessView | None) -> Iterator[Hazard]:
    """Find all clashes. A passing process shows which file a ``dlopen`` by name should get."""
    clashes = [_judge(process, link) for link in _wrong_links(process, is_same=_is_same_file)]
    if passing is not None:
        for link in _wrong_dlopens(process, passing):
            clashes.append(Clash(link, Risk.POSSIBLE, "is another build"))
    for group in group_clashes(process, clashes):
        yield _hazard(process, group)


def _is_same_file(one: BinaryFile, other: BinaryFile) -> bool:
    """Tell whether two files are one build, and also have the same code."""
    if not is_same_build(one, other):
        return False
    # A hashed name already stands for the bytes before they were patched.
    return has_hashed_name(one) or filecmp.cmp(one.path, other.path, shallow=False)


def _wrong_links(
    process: ProcessView, *, is_same: Callable[[BinaryFile, BinaryFile], bool]
) -> Iterator[Link]:
    """Yield the needed names for which the loader does not use the file on the search path."""
    for user in process.files:
        for name, intended in process.search.intended(tuple(process.chain(user))).items():
            path = process.by_name.get(name)
            if not path or path == intended.path or process.is_runtime(path):
                continue
            loaded = process.catalog.get(path)
            if loaded is None or is_same(intended, loaded):
                continue
            yield Link(
                name=name, library=library_of(intended), user=user, intended=intended, loaded=loaded
            )


def _wrong_dlopens(process: ProcessView, passing: ProcessView) -> Iterator[Link]:
    """Yield the calls of ``dlopen`` that get another file in a passing process."""
    objects = process.bindings.objects
    for path, opened in passing.bindings.objects.items():
        if path != opened.root or path in objects:
            continue
        substitute = process.by_name.get(opened.name)
        if not substitute or opened.parent is None or opened.parent not in objects:
            continue
        user = process.catalog.get(opened.parent)
        intended = process.catalog.get(path)
        loaded = process.catalog.get(substitute)
        if user is None or intended is None or loaded is None:
            continue
        yield Link(
            name=opened.name,
            library=library_of(intended),
            user=user,
            intended=intended,
            loaded=loaded,
        )


def _intended(link: Link) -> BinaryFile:
    """Return the intended file. On Linux, a link is examined only if that file was found."""
    assert link.intended is not None
    return link.intended


def _shipped_copies(link: Link) -> list[BinaryFile]:
    """Return those of the intended and the loaded file that belong to a distribution."""
    return [file for file in (_intended(link), link.loaded) if file.owner]


def _judge(process: ProcessView, link: Link) -> Clash:
    """Say how well the loaded file can take the place of the intended file."""
    versions = _missing_versions(link)
    if versions:
        return Clash(link, Risk.LIKELY, f"lacks the symbol version {listing(versions)}")

    symbols = _missing_symbols(process, link)
    if symbols:
        clash = lacking_symbols(link, symbols, Risk.LIKELY)
        is_named = _is_any_in_a_failure(process, symbols)
        return dataclasses.replace(clash, is_named_by_failure=is_named)

    if is_hashed(link.name):
        return _judge_by_dependencies(process, link)

    problem = "is a different build, but it has every symbol that is needed"
    # A package that declares the other as a dependency means to share the library.
    if process.depends(link.user.owner, link.loaded.owner):
        return Clash(link, Risk.LOW, problem)
    release = version_of(_intended(link))
    if release is not None and release == version_of(link.loaded):
        return Clash(link, Risk.LOW, problem)
    return Clash(link, Risk.POSSIBLE, problem)


def _missing_versions(link: Link) -> list[str]:
    defined = set(link.loaded.elf.defined_versions.values())
    # The loader accepts a library that has no symbol versions at all.
    if not defined:
        return []
    missing = []
    for version in link.user.elf.needed_versions.values():
        if version.file == link.name and not version.is_weak and version.name not in defined:
            missing.append(version.name)
    return sorted(missing)


def _missing_symbols(process: ProcessView, link: Link) -> set[str]:
    table = link.user.elf.symbols
    required = table.select(table.referenced & ~table.exported & (table.binding != STB_WEAK))
    expected = required & _intended(link).native.exports
    missing = set(expected - link.loaded.native.exports)
    # Any other file in the user's scope may define a symbol instead.
    for bound in process.bindings.bound.get(link.user.path, {}).values():
        missing -= bound
    return missing


def _is_any_in_a_failure(process: ProcessView, symbols: set[str]) -> bool:
    """Tell whether the message of any failure has one of the symbols."""
    messages = "\n".join(failure.text for failure in process.failures)
    return any(symbol in messages for symbol in symbols)


def _judge_by_dependencies(process: ProcessView, link: Link) -> Clash:
    """Judge two copies of one build, which a repair tool has linked to different dependencies."""
    expected = set(_intended(link).native.needed)
    used = set(link.loaded.native.needed)
    dropped = expected - used
    added = listing(sorted(used - expected)) or "no other library"
    if dropped:
        problem = f"depends on {added} instead of {listing(sorted(dropped))}"
    else:
        problem = f"depends on {added} as well"

    # The difference matters if the user's files also need a dependency that was dropped.
    for file in process.chain(link.user):
        if not dropped.isdisjoint(file.native.needed):
            return Clash(link, Risk.POSSIBLE, problem)
    return Clash(link, Risk.LOW, problem)


def _hazard(process: ProcessView, group: ClashGroup) -> Hazard:
    clash = group.worst
    link = clash.link
    is_on_path = _is_on_library_path(process, link.loaded)
    are_both_shipped = len(_shipped_copies(link)) == 2

    renames: list[Experiment] = []
    if process.is_observed:  # only a real process can be repeated with an experiment
        for member in group.clashes:
            renames += _renames(process, member.link)

    return clash_hazard(
        process,
        group,
        _origin(process, link, is_on_path=is_on_path),
        fixes=_fixes(process, link, is_on_path=is_on_path),
        undo=combine(renames),
        clues=[stem(member.link.name) for member in group.clashes],
        is_mild=clash.risk < Risk.LIKELY and not are_both_shipped and not is_on_path,
    )


def _folder_of(file: BinaryFile) -> str:
    return file.path.rpartition("/")[0]


def _is_on_library_path(process: ProcessView, file: BinaryFile) -> bool:
    site = process.catalog.site
    folder = _folder_of(file)
    return any(site.resolve(entry) == folder for entry in process.glibc_search.library_path)


def _origin(process: ProcessView, link: Link, *, is_on_path: bool) -> ClashOrigin:
    if is_on_path:
        earlier_import = None
        reason = "LD_LIBRARY_PATH is searched first and has a file with that name"
    else:
        earlier_import = process.bindings.objects[link.loaded.path].cause.target
        reason = f"{earlier_import or 'the process'} has already loaded a file with that name"
    owner = link.loaded.owner
    return ClashOrigin(
        name=link.name,
        reason=reason,
        earlier_import=earlier_import,
        shipper=owner or _intended(link).owner,
        is_duplicate=owner is not None and owner is _intended(link).owner,
    )


def _fixes(process: ProcessView, link: Link, *, is_on_path: bool) -> list[FixAction]:
    intended = _intended(link)
    new_sonames = [
        fixes.rename_library(process.catalog, file, link.name) for file in _shipped_copies(link)
    ]
    if is_on_path:
        return [_remove_from_library_path(process, _folder_of(link.loaded)), *new_sonames]
    if link.loaded.owner is None or intended.owner is None:
        return new_sonames
    if link.loaded.owner is intended.owner:
        change = f"ship one copy of {link.name}, or give the two copies different sonames"
        goal = f"load {intended.label} first, so that every file uses that copy"
        return [fixes.rebuild(intended.owner, change), fixes.preload(process, goal, intended.path)]
    pins = fixes.pin([link.loaded.owner, intended.owner], f"only one package ships {link.name}")
    return [*pins, *new_sonames]


def _remove_from_library_path(process: ProcessView, folder: str) -> FixAction:
    site = process.catalog.site
    kept = [entry for entry in process.glibc_search.library_path if site.resolve(entry) != folder]
    goal = f"remove {folder} from LD_LIBRARY_PATH"
    return fixes.export(process, goal, "LD_LIBRARY_PATH", ":".join(kept))


def _renames(process: ProcessView, link: Link) -> Iterator[Experiment]:
    """Yield the edits that give one of the two copies another soname, in all files that use it."""
    has_both_copies = link.loaded.owner is _intended(link).owner
    opener = process.bindings.objects[link.loaded.path].parent
    for dist in _distributions_to_edit(process, link):
        for file in process.catalog.files(dist):
            # With both copies in one distribution, only the first copy and its own users change.
            if has_both_copies and not _belongs_to_loaded_copy(process, link, file):
                continue
            has_name = link.name in file.names or link.name in file.native.needed
            if has_name or file.path == opener:
                yield EditCopy(file, "rename", frozenset([link.name]))


def _distributions_to_edit(process: ProcessView, link: Link) -> list[Dist]:
    """Return the distributions in which to rename a library, preferably those of the first copy.

    The later one may open more files from native code, where a scratch copy cannot replace them.
    """
    later = _intended(link).owner
    if link.loaded.owner is None and later is not None:
        return [later]

    owners = [link.loaded.owner]
    # One distribution may ship a library for the files of another.
    for file in process.files:
        if link.name not in file.native.needed or file.owner is later:
            continue
        if process.search.find(link.name, process.chain(file), as_built=True) is link.loaded:
            owners.append(file.owner)
    return [owner for owner in dict.fromkeys(owners) if owner]


def _belongs_to_loaded_copy(process: ProcessView, link: Link, file: BinaryFile) -> bool:
    """Tell whether a file is the loaded copy, or finds that copy on its own search path."""
    if file is link.loaded:
        return True
    chain = process.chain(file) if file.path in process.bindings.objects else [file]
    return process.search.find(link.name, chain, as_built=True) is link.loaded
