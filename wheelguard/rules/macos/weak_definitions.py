"""dyld merges a weak definition that holds state, so two copies of a library share one variable.

Most merged definitions are templates, inline functions and type information, which are the same in
every copy. Their number says nothing, so only variables count here.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.macos.shared_symbols import SharedSymbols
from wheelguard.rules.names import namespace, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted

#: Virtual tables, type information, guards, and what belongs to the one libc++ of the system.
_NO_STATE = re.compile(r"_ZT[VTCISHW]|_ZG[VR]|_ZZ*N?[rVK]*S[tsabiod]|_Z(n[wa]|d[la])")


def _state(file: BinaryFile) -> frozenset[str]:
    """Return the variables that a file defines weakly."""
    variables = file.macho.weak_definitions & file.macho.variables
    return frozenset(name for name in variables if not _NO_STATE.match(name))


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """The first image that has a weak variable imposes its copy on all later images."""
    for file in (file for file in process.files if file.owner):
        state = file.shared(_state)
        yield NameClaim(True, file.path, file.path, state)
        for provider, symbols in process.bindings.bound.get(file.path, {}).items() if state else ():
            yield NameClaim(False, file.path, provider, state & symbols)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the merged variables, with one hazard for each library and pair of packages."""
    groups: dict[object, list[SharedSymbols]] = defaultdict(list)
    for user in (file for file in process.files if file.owner and file.shared(_state)):
        for path, symbols in process.bindings.bound.get(user.path, {}).items():
            provider = process.catalog.get(path)
            if not provider or provider.owner in (None, user.owner):
                continue
            if process.depends(user.owner, provider.owner):  # they are built to share
                continue
            by_namespace = defaultdict(set)
            for name in symbols & user.shared(_state) & user.macho.weak_lookups:
                by_namespace[namespace(name)].add(name)
            for names in by_namespace.values():
                shared = SharedSymbols(provider, user, frozenset(names))
                groups[shared.library, provider.owner, user.owner].append(shared)
    for group in groups.values():
        yield _hazard(process, max(group, key=lambda each: (_risk(each), len(each.symbols))))


def _risk(shared: SharedSymbols) -> Risk:
    """A variable with a guard is built at run time. Others are mostly flags and tables."""
    guards = (f"_ZGV{name.removeprefix('_Z')}" for name in shared.symbols)
    is_built = not shared.own.native.exports.isdisjoint(guards)
    return Risk.POSSIBLE if is_built and not shared.is_same_release else Risk.LOW


def _hazard(process: ProcessView, shared: SharedSymbols) -> Hazard:
    files, symbols = (shared.used, shared.own), sorted(shared.symbols)
    dists = [file.owner for file in files if file.owner]
    names, library = sorted(dist.name for dist in dists), shared.library
    what, risk = library or "this code", _risk(shared)
    harm = "If the two copies lay out that data differently, they corrupt it or deadlock on it."
    if risk is Risk.LOW:
        harm = "The copies are of one release, or the data has no constructor, so harm is unlikely."
    return Hazard(
        rule="unique-symbol",
        risk=risk,
        summary=(
            f"{names[0]} and {names[1]} share the state of "
            + (f"their two copies of {library}" if library else symbol_listing(symbols))
        ),
        explanation=(
            f"{shared.used.label} and {shared.own.label} each have a weak definition of "
            f"{counted(len(symbols), 'variable')} ({symbol_listing(symbols)}). dyld keeps the "
            f"first definition for the whole process, in spite of the two-level namespace. {harm}"
        ),
        distributions=tuple(dist.name for dist in dists),
        library=library,
        symbols=tuple(symbols),
        copies=shared.copies,
        fixes=(
            *fixes.pin(dists, f"only one package exports {what}, or both have one version of it"),
            *(delocate.export_only_init(f.owner, f.name, what) for f in files if f.owner),
        ),
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=frozenset(filter(None, [library, "mutex lock failed"])),
        ),
    )
