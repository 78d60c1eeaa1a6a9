"""Two files have the same soname, and the loaded file is not the one that an object expects."""

from __future__ import annotations

import filecmp
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from wheelguard.binary.elf.symbols import STB_WEAK
from wheelguard.environment.distribution import SYSTEM
from wheelguard.experiments.bindings import EditCopy
from wheelguard.experiments.experiment import Experiment, combine
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, stem
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.library_copies import copy_of, library_of, version_of
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing, versioned


@dataclass(frozen=True)
class _Clash:
    """``user`` needs ``name`` and gets ``loaded``, but its own search path has ``intended``."""

    name: str
    user: BinaryFile
    intended: BinaryFile
    loaded: BinaryFile
    risk: Risk
    problem: str
    symbols: tuple[str, ...] = ()


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """A loaded library imposes its build on every later file that needs a library of its name."""
    objects, executable = process.bindings.objects, process.bindings.executable
    builds = {
        name: (path, file.shared(_build))
        for name, path in process.by_name.items()
        if "/" not in name and objects[path].root != executable
        if (file := process.catalog.get(path))
    }
    for name, (path, build) in builds.items():
        yield NameClaim(True, path, build, frozenset([name]))
        if objects[path].root == path and objects[path].name == name:  # opened by its name
            yield NameClaim(False, path, build, frozenset([name]))
    needs = {
        (process.loader_of(f.path), name): f for f in process.files for name in f.native.needed
    }
    for (_, name), user in needs.items():
        if name in builds:
            yield NameClaim(False, user.path, builds[name][1], frozenset([name]))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find soname clashes, one for each library and pair of parties."""
    clashes = _clashes(process)
    return _grouped(
        process,
        (c for c in clashes if c.risk is Risk.LIKELY or c.loaded.owner or c.intended.owner),
    )


def find_every(process: ProcessView, passing: ProcessView | None) -> Iterator[Hazard]:
    """Find all clashes. A passing process shows which file a ``dlopen`` by name should get."""
    opened = _opened(process, passing) if passing else ()
    return _grouped(process, [*_clashes(process, _is_same_file), *opened])


def _opened(process: ProcessView, passing: ProcessView) -> Iterator[_Clash]:
    get, objects = process.catalog.get, process.bindings.objects
    for path, each in passing.bindings.objects.items():
        other = process.by_name.get(each.name)
        if path == each.root and path not in objects and other and each.parent in objects:
            user, intended, loaded = get(str(each.parent)), get(path), get(other)
            if user and intended and loaded:
                yield _Clash(each.name, user, intended, loaded, Risk.POSSIBLE, "is another build")


def _grouped(process: ProcessView, found: Iterable[_Clash]) -> Iterator[Hazard]:
    groups = defaultdict(list)
    for clash in found:
        parties = process.loader_of(clash.loaded.path), process.loader_of(clash.user.path)
        groups[library_of(clash.intended), parties].append(clash)
    failures = process.failures

    def weight(clash: _Clash) -> tuple[bool, Risk]:
        return any(name in each.text for each in failures for name in clash.symbols), clash.risk

    for clashes in groups.values():
        yield _hazard(process, max(clashes, key=weight), clashes)


def _build(file: BinaryFile) -> str:
    """Return what tells two builds of a library apart. A hashed name stands for the contents."""
    elf = file.elf
    if is_hashed(elf.soname or file.name):
        return repr(elf.needed)
    return repr((elf.needed, elf.constants, zlib.crc32(elf.symbols.strings)))


def _is_same_build(one: BinaryFile, other: BinaryFile) -> bool:
    return one.shared(_build) == other.shared(_build)


def _is_same_file(one: BinaryFile, other: BinaryFile) -> bool:
    """Compare the code too. A hashed name already stands for the bytes before they were patched."""
    return _is_same_build(one, other) and (
        is_hashed(one.native.soname or one.name) or filecmp.cmp(one.path, other.path, shallow=False)
    )


def _clashes(
    process: ProcessView, is_same: Callable[[BinaryFile, BinaryFile], bool] = _is_same_build
) -> Iterator[_Clash]:
    for user in process.files:
        for name, intended in process.search.intended(tuple(process.chain(user))).items():
            path = process.by_name.get(name)
            if not path or path == intended.path or process.is_runtime(path):
                continue
            loaded = process.catalog.get(path)
            if loaded and not is_same(intended, loaded):
                about = _compatibility(process, name, user, intended, loaded)
                yield _Clash(name, user, intended, loaded, *about)


def _compatibility(
    process: ProcessView, name: str, user: BinaryFile, intended: BinaryFile, loaded: BinaryFile
) -> tuple[Risk, str, tuple[str, ...]]:
    defined = set(loaded.elf.defined_versions.values())
    needs = user.elf.needed_versions.values()
    versions = [v for file, v, weak in needs if file == name and not weak and v not in defined]
    if versions and defined:
        return Risk.LIKELY, f"lacks the symbol version {listing(sorted(versions))}", ()

    ours = user.elf.symbols
    required = ours.select(ours.referenced & ~ours.exported & (ours.binding != STB_WEAK))
    lacking = (required & intended.native.exports) - loaded.native.exports
    if symbols := sorted(lacking.difference(*process.bindings.bound.get(user.path, {}).values())):
        names = symbol_listing(symbols)
        return Risk.LIKELY, f"lacks {counted(len(symbols), 'symbol')} ({names})", tuple(symbols)

    if is_hashed(name):
        # One build twice. This matters if the user also needs a dependency that differs.
        own = set(intended.native.needed) - set(loaded.native.needed)
        foreign = sorted(set(loaded.native.needed) - set(intended.native.needed))
        problem = f"depends on {listing(foreign) or 'no other library'}"
        problem += f" instead of {listing(sorted(own))}" if own else " as well"
        is_shared = any(not own.isdisjoint(file.native.needed) for file in process.chain(user))
        return Risk.POSSIBLE if is_shared else Risk.LOW, problem, ()
    release = version_of(intended)
    is_declared = bool(user.owner and loaded.owner) and process.depends(user.owner, loaded.owner)
    is_same = is_declared or (release is not None and release == version_of(loaded))
    problem = "is a different build, but it has every symbol that is needed"
    return Risk.LOW if is_same else Risk.POSSIBLE, problem, ()


def _renaming(process: ProcessView, clash: _Clash) -> Iterator[Experiment]:
    """Return edits that rename the library in one distribution, preferably the earlier one.

    The later one may open more files from native code, where a scratch copy cannot replace them.
    """
    dist = clash.loaded.owner or clash.intended.owner
    opener = process.bindings.objects[clash.loaded.path].parent
    # One distribution may ship a library for the files of another.
    users = (
        file.owner
        for file in process.files
        if clash.name in file.native.needed and file.owner is not clash.intended.owner
        if dist is clash.loaded.owner
        if process.search.find(clash.name, process.chain(file), as_built=True) is clash.loaded
    )
    dists = filter(None, dict.fromkeys([dist, *(users if process.is_observed else ())]))
    for file in (file for each in dists for file in process.catalog.files(each)):
        if clash.loaded.owner is clash.intended.owner:  # only the first copy and its own users
            chain = process.chain(file) if file.path in process.bindings.objects else [file]
            if clash.loaded not in (file, process.search.find(clash.name, chain, as_built=True)):
                continue
        if clash.name in (*file.names, *file.native.needed) or file.path == opener:
            yield EditCopy(file, "rename", frozenset([clash.name]))


def _hazard(process: ProcessView, clash: _Clash, clashes: list[_Clash]) -> Hazard:
    user, intended, loaded = clash.user, clash.intended, clash.loaded
    first, victim = process.loader_of(loaded.path), process.loader_of(user.path)
    who = user.name if victim is None or victim is loaded.owner else victim.name
    folder = loaded.path.rpartition("/")[0]
    is_on_path = folder in map(process.catalog.site.resolve, process.glibc_search.library_path)
    target = process.bindings.objects[loaded.path].cause.target
    shipped = [file for file in (intended, loaded) if file.owner]
    owners = [file.owner for file in reversed(shipped) if file.owner]
    advice = [fixes.rename_library(process.catalog, file, clash.name) for file in shipped]
    how = f"{target or 'the process'} has already loaded a file with that name"
    if is_on_path:
        how = "LD_LIBRARY_PATH is searched first and has a file with that name"
        rest = ":".join(
            f
            for f in process.glibc_search.library_path
            if process.catalog.site.resolve(f) != folder
        )
        text = f"remove {folder} from LD_LIBRARY_PATH"
        advice.insert(0, fixes.export(process, text, "LD_LIBRARY_PATH", rest))
    elif len(owners) == 2 and owners[0] is owners[1]:
        text = f"ship one copy of {clash.name}, or give the two copies different sonames"
        advice = [fixes.rebuild(owners[0], text)]
        text = f"load {intended.label} first, so that every file uses that copy"
        advice.append(fixes.preload(process, text, intended.path))
    elif len(owners) == 2:
        advice[:0] = fixes.pin(owners, f"only one package ships {clash.name}")
    expected, used = (
        f"{versioned(library_of(f), version_of(f))} ({f.label})" for f in (intended, loaded)
    )
    return Hazard(
        rule="soname-clash",
        risk=clash.risk,
        summary=(
            f"{loaded.owner.name} has two copies of {clash.name}, and {who} gets the wrong one"
            if loaded.owner and loaded.owner is intended.owner
            else f"{who} gets {(loaded.owner or SYSTEM).name}'s copy of {clash.name}"
        ),
        explanation=(
            f"{user.label} needs {clash.name} and expects {expected}. But {how}, so the loader "
            f"uses {used}. That file {clash.problem}."
        ),
        distributions=tuple(dict.fromkeys(d.name for d in (first, loaded.owner, victim) if d)),
        library=library_of(intended),
        symbols=clash.symbols,
        copies=(copy_of(loaded), copy_of(intended)),
        fixes=tuple(advice),
        reorder=None if is_on_path else process.reordering(process.module_for(user.path), target),
        is_mild=clash.risk < Risk.LIKELY and len(owners) < 2 and not is_on_path,
        undo=combine(edit for each in clashes for edit in _renaming(process, each)),
        identity=Identity(
            source=("soname-clash", owners[0].name, library_of(intended)) if owners else (),
            variant=loaded.path,
        ),
        signs=FailureSigns(
            affects=process.targets_using(each.user.path for each in clashes),
            clues=frozenset(
                {library_of(intended), *clash.symbols[:50], *(stem(c.name) for c in clashes)}
            ),
        ),
    )
