"""What the clashes of DLL names and of install names share: judging two builds, and the report."""

from __future__ import annotations

import dataclasses
import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from wheelguard.actions.snippets import is_module
from wheelguard.environment.distribution import SYSTEM
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, stem
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.library_copies import copy_of, library_of, version_of
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, versioned


@dataclass(frozen=True)
class Link:
    """``user`` needs ``name`` and gets ``loaded``. With no ``intended``, it means the system's."""

    name: str
    user: BinaryFile
    intended: BinaryFile | None
    loaded: BinaryFile


@dataclass(frozen=True)
class Clash:
    """A link to the wrong file. ``problem`` continues the words "That file"."""

    link: Link
    risk: Risk
    problem: str
    symbols: tuple[str, ...] = ()


def links(process: ProcessView) -> Iterator[Link]:
    """Yield each library that a package's file needs, with the file that has answered."""
    for user in process.files:
        answers = process.bindings.links.get(user.path, {}) if user.owner else {}
        for name, path in answers.items():
            if not process.is_runtime(path) and (loaded := process.catalog.get(path)):
                intended = process.search.intended(tuple(process.chain(user))).get(name)
                yield Link(name, user, intended, loaded)


def claims(
    process: ProcessView, key: Callable[[BinaryFile, str], str | None]
) -> Iterator[NameClaim]:
    """A loaded library imposes its build on later files. ``key`` is what the loader compares."""
    for file in process.files:
        if file.owner and not file.is_extension and (name := key(file, "")):
            yield NameClaim(True, imposer(process, file), file.shared(_build), frozenset([name]))
    needs = {(f.owner, name): f for f in process.files if f.owner for name in f.native.needed}
    for (_, name), user in needs.items():
        loaded = process.catalog.get(path) if (path := process.link(user, name)) else None
        if wanted := key(user, name):
            build = loaded.shared(_build) if loaded else SYSTEM.name
            yield NameClaim(False, user.path, build, frozenset([wanted]))


def imposer(process: ProcessView, file: BinaryFile) -> str:
    """Return the file that answers for a library: itself, or another package's that loads it."""
    root = process.bindings.objects[file.path].root
    is_only_libraries = file.owner is not None and not file.owner.modules
    return root if is_only_libraries and process.owner(root) is not file.owner else file.path


def _build(file: BinaryFile) -> str:
    """Return what tells two builds of a library apart. A hashed name stands for the contents."""
    native = file.native
    if is_hashed(file.name):
        return repr(native.needed)
    exports = zlib.crc32("\0".join(sorted(native.exports)).encode(errors="replace"))
    return repr((native.needed, native.constants, exports, _version(file)))


def is_same_build(one: BinaryFile, other: BinaryFile) -> bool:
    """Tell whether two files are copies of one build."""
    return one is other or one.shared(_build) == other.shared(_build)


def _version(file: BinaryFile) -> str | None:
    stated = file.pe.file_version if file.native.system == "windows" else None
    return version_of(file) or (".".join(map(str, stated)) if stated and any(stated) else None)


def _release(file: BinaryFile) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", _version(file) or "")))


def lacking(link: Link, symbols: Iterable[str], risk: Risk) -> Clash:
    """Describe a file that does not export what its user imports."""
    names = tuple(sorted(symbols))
    problem = f"lacks {counted(len(names), 'symbol')} ({symbol_listing(names)})"
    return Clash(link, risk, problem, names)


def by_version(process: ProcessView, link: Link) -> Clash:
    """Judge a file that has every symbol. A later release of one series is taken to fit."""
    ours, theirs = _release(link.intended) if link.intended else (), _release(link.loaded)
    if not (ours and theirs):
        risk, problem = Risk.POSSIBLE, "is a different build"
    elif theirs < ours:
        risk, problem = Risk.POSSIBLE, "is an older release"
    elif theirs[0] != ours[0]:
        risk, problem = Risk.POSSIBLE, "is a later major release"
    else:
        risk, problem = Risk.LOW, "is a later release" if theirs > ours else "is another build"
    owners = link.user.owner, link.loaded.owner
    is_meant = owners[0] is owners[1] or process.depends(*owners)
    problem += ", but it has every symbol that is needed"
    return Clash(link, Risk.LOW if is_meant else risk, problem)


def worst(process: ProcessView, clashes: Iterable[Clash]) -> Iterator[tuple[Clash, Hazard]]:
    """Yield the worst clash for each library and pair of parties, with its basic hazard."""
    groups = defaultdict(list)
    for clash in clashes:
        loaded, user = clash.link.loaded, clash.link.user
        groups[library_of(loaded), process.loader_of(loaded.path), user.owner].append(clash)
    for group in groups.values():
        clash = max(group, key=lambda each: each.risk)
        affects = process.targets_using(each.link.user.path for each in group)
        yield clash, _hazard(process, clash, affects)


def provider_module(process: ProcessView, link: Link) -> str | None:
    """Name the import that has loaded the file, or else the import that has added its folder."""
    target, owner = process.bindings.objects[link.loaded.path].cause.target, link.loaded.owner
    if owner is None or owner is link.user.owner:
        return target
    for module, dist in takewhile(lambda each: each[0] != target, process.targets.items()):
        # A wheel that holds only libraries is made findable by a package that depends on it.
        if dist is owner or (dist and not owner.modules and owner.name in dist.requires):
            return module
    return target


def _hazard(process: ProcessView, clash: Clash, affects: frozenset[str]) -> Hazard:
    link = clash.link
    user, intended, loaded = link.user, link.intended, link.loaded
    name = loaded.name if link.name in loaded.name.lower() else link.name  # in its own case
    assert user.owner is not None
    first, library = process.loader_of(loaded.path), library_of(loaded)
    target = provider_module(process, link)
    who = user.name if user.owner is loaded.owner else user.owner.name

    def described(file: BinaryFile) -> str:
        return f"{versioned(library_of(file), _version(file))} ({file.label})"

    summary = f"{who} gets {(loaded.owner or SYSTEM).name}'s copy of {name}"
    how = f"{user.label} needs {name} and gets {described(loaded)}."
    if intended is not loaded:
        how = (
            f"{user.label} needs {name} and expects "
            f"{described(intended) if intended else 'the copy of the system'}. But "
            f"{target or 'the process'} has already provided a file with that name, so the loader "
            f"uses {described(loaded)}."
        )
    files = [file for file in dict.fromkeys([loaded, intended]) if file]
    owners = [owner for owner in dict.fromkeys([loaded.owner, user.owner]) if owner]
    goal = f"{user.owner.name} gets a copy of {name} that fits"
    is_order = intended is not loaded and first is not user.owner and is_module(target or "")
    return Hazard(
        rule="soname-clash",
        risk=clash.risk,
        summary=summary,
        explanation=f"{how} That file {clash.problem}.",
        distributions=tuple(dict.fromkeys(d.name for d in (first, *owners) if d)),
        library=library,
        symbols=clash.symbols,
        copies=tuple(dataclasses.replace(copy_of(f), version=_version(f)) for f in files),
        fixes=tuple(fixes.pin(owners, goal)),
        reorder=process.reordering(process.module_for(user.path), target) if is_order else None,
        identity=Identity(
            source=("soname-clash", loaded.owner.name, library) if loaded.owner else (),
            variant=loaded.path,
        ),
        signs=FailureSigns(
            affects=affects, clues=frozenset({library, stem(name), *clash.symbols[:50]})
        ),
    )
