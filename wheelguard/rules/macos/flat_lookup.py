"""A lookup in the flat namespace finds another package's definition before the file's own."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.macos.model import flat_lookups
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.macos.shared_symbols import SharedSymbols, unrelated_providers
from wheelguard.rules.names import interface, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted

#: The message of a failure is searched for at most this many symbols.
_MOST_CLUES = 50


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the claims on the flat namespace: every export is in it, for flat lookups to find."""
    for file in process.files:
        if file.owner is None:
            continue
        exports = file.native.strong_exports
        yield NameClaim(is_imposed=True, path=file.path, copy=file.path, names=exports)
        for provider, symbols in process.bindings.bound.get(file.path, {}).items():
            looked_up = symbols & file.shared(flat_lookups)
            yield NameClaim(is_imposed=False, path=file.path, copy=provider, names=looked_up)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the lookups that end in another package, though the file's own libraries have them."""
    for user in process.files:
        if user.owner is None or not user.shared(flat_lookups):
            continue
        for provider, symbols in unrelated_providers(process, user):
            taken = symbols & user.shared(flat_lookups)
            if not taken:
                continue
            for shared in _passed_over(process, user, provider, taken):
                yield _hazard(process, user, shared)


def _passed_over(
    process: ProcessView, user: BinaryFile, provider: BinaryFile, taken: frozenset[str]
) -> Iterator[SharedSymbols]:
    """Group the symbols taken from a provider by the user's own file that defines them too."""
    siblings = [file for file in process.files if file.owner is user.owner and file is not user]
    remaining = taken
    for own in (user, *siblings):
        symbols = remaining & own.native.strong_exports
        if symbols:
            remaining -= symbols
            yield SharedSymbols(used=provider, own=own, symbols=symbols)


def _hazard(process: ProcessView, user: BinaryFile, shared: SharedSymbols) -> Hazard:
    provider = shared.used
    assert user.owner is not None
    assert provider.owner is not None
    symbols = sorted(shared.symbols)
    library = shared.library

    foreign_code = f"{provider.owner.name}'s {library or 'code'}"
    explanation = (
        f"{user.label} looks up {counted(len(symbols), 'symbol')} ({symbol_listing(symbols)}) in "
        "the flat namespace. dyld takes the first definition in load order, which is in "
        f"{provider.label}, and not in {shared.own.label}."
    )
    left_behind = _left_behind(process, user, shared)
    if left_behind:
        summary = f"{user.owner.name} runs partly on {foreign_code}"
        explanation += (
            f" Related symbols ({symbol_listing(left_behind)}) stay in {shared.own.label}. The two "
            "copies may lay out their data differently, so mixing their functions can corrupt it."
        )
    else:
        summary = f"{user.owner.name} runs on {foreign_code}"

    change = f"link {user.name} to its libraries, and without -flat_namespace"
    actions = (
        fixes.rebuild(user.owner, change),
        delocate.export_only_init(provider.owner, provider.name, library or "the symbols"),
    )
    providers_target = process.bindings.objects[provider.path].cause.target
    clues = set(symbols[:_MOST_CLUES])
    if library:
        clues.add(library)
    return Hazard(
        rule="split-library" if left_behind else "interposed-library",
        risk=_risk(shared),
        summary=summary,
        explanation=explanation,
        distributions=(provider.owner.name, user.owner.name),
        library=library,
        symbols=tuple(symbols),
        copies=shared.copies,
        fixes=actions,
        reorder=process.reordering(process.module_for(user.path), providers_target),
        signs=FailureSigns(affects=process.targets_using([user.path]), clues=frozenset(clues)),
    )


def _left_behind(process: ProcessView, user: BinaryFile, shared: SharedSymbols) -> list[str]:
    """List the symbols of the same interfaces that a user still takes from its own copy."""
    interfaces = {interface(symbol) for symbol in shared.symbols}
    interfaces.discard(None)
    from_own_copy = process.bindings.bound[user.path].get(shared.own.path, frozenset())
    return sorted(symbol for symbol in from_own_copy if interface(symbol) in interfaces)


def _risk(shared: SharedSymbols) -> Risk:
    if shared.is_same_release:
        return Risk.LOW
    if all("version" in symbol.lower() for symbol in shared.symbols):
        # A call that asks for a version keeps no state.
        return Risk.LOW
    return Risk.POSSIBLE
