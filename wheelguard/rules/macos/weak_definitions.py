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
from wheelguard.rules.macos.shared_symbols import SharedSymbols, unrelated_providers
from wheelguard.rules.names import namespace, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted

#: Virtual tables, type information, guards, and what belongs to the one libc++ of the system.
_NO_STATE = re.compile(r"_ZT[VTCISHW]|_ZG[VR]|_ZZ*N?[rVK]*S[tsabiod]|_Z(n[wa]|d[la])")


def _weak_state(file: BinaryFile) -> frozenset[str]:
    """Return the variables that a file defines weakly."""
    variables = file.macho.weak_definitions & file.macho.variables
    return frozenset(name for name in variables if not _NO_STATE.match(name))


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the claims on weak variables. The first image imposes its copy on all later images."""
    for file in process.files:
        if file.owner is None:
            continue
        state = file.shared(_weak_state)
        if not state:
            continue
        yield NameClaim(is_imposed=True, path=file.path, copy=file.path, names=state)
        for provider, symbols in process.bindings.bound.get(file.path, {}).items():
            yield NameClaim(is_imposed=False, path=file.path, copy=provider, names=state & symbols)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the merged variables, with one hazard for each library and pair of packages."""
    groups = defaultdict(list)
    for user in process.files:
        if user.owner is None or not user.shared(_weak_state):
            continue
        for shared in _merged_variables(process, user):
            groups[shared.library, shared.used.owner, user.owner].append(shared)
    for group in groups.values():
        worst = max(group, key=lambda shared: (_risk(shared), len(shared.symbols)))
        yield _hazard(process, worst)


def _merged_variables(process: ProcessView, user: BinaryFile) -> Iterator[SharedSymbols]:
    """Yield the weak variables that an image takes from other packages, grouped by namespace."""
    for provider, symbols in unrelated_providers(process, user):
        by_namespace = defaultdict(set)
        for name in symbols & user.shared(_weak_state) & user.macho.weak_lookups:
            by_namespace[namespace(name)].add(name)
        for names in by_namespace.values():
            yield SharedSymbols(used=provider, own=user, symbols=frozenset(names))


def _risk(shared: SharedSymbols) -> Risk:
    """Return how likely the merging of some variables is to do harm."""
    # A variable with a guard is built at run time. The others are mostly flags and tables.
    guards = (f"_ZGV{name.removeprefix('_Z')}" for name in shared.symbols)
    if shared.own.native.exports.isdisjoint(guards):
        return Risk.LOW
    return Risk.LOW if shared.is_same_release else Risk.POSSIBLE


def _hazard(process: ProcessView, shared: SharedSymbols) -> Hazard:
    files = (shared.used, shared.own)
    dists = [file.owner for file in files if file.owner]
    symbols = sorted(shared.symbols)
    risk = _risk(shared)

    one, other = sorted(dist.name for dist in dists)
    clues = {"mutex lock failed"}
    if shared.library:
        state_of = f"their two copies of {shared.library}"
        clues.add(shared.library)
    else:
        state_of = symbol_listing(symbols)

    if risk is Risk.LOW:
        harm = "The copies are of one release, or the data has no constructor, so harm is unlikely."
    else:
        harm = "If the two copies lay out that data differently, they corrupt it or deadlock on it."
    explanation = (
        f"{shared.used.label} and {shared.own.label} each have a weak definition of "
        f"{counted(len(symbols), 'variable')} ({symbol_listing(symbols)}). dyld keeps the "
        f"first definition for the whole process, in spite of the two-level namespace. {harm}"
    )

    code = shared.library or "this code"
    actions = fixes.pin(dists, f"only one package exports {code}, or both have one version of it")
    for file in files:
        if file.owner:
            actions.append(delocate.export_only_init(file.owner, file.name, code))

    affected = process.targets_using(file.path for file in files)
    return Hazard(
        rule="unique-symbol",
        risk=risk,
        summary=f"{one} and {other} share the state of {state_of}",
        explanation=explanation,
        distributions=tuple(dist.name for dist in dists),
        library=shared.library,
        symbols=tuple(symbols),
        copies=shared.copies,
        fixes=tuple(actions),
        signs=FailureSigns(affects=affected, clues=frozenset(clues)),
    )
