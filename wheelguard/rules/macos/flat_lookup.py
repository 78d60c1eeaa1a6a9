"""A lookup in the flat namespace finds another package's definition before the file's own."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.macos.model import flat_lookups
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.macos.shared_symbols import SharedSymbols, interfaces
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Every export is in the flat namespace, and only a flat lookup can meet it."""
    for file in (file for file in process.files if file.owner):
        yield NameClaim(True, file.path, file.path, file.native.strong_exports)
        for provider, symbols in process.bindings.bound.get(file.path, {}).items():
            yield NameClaim(False, file.path, provider, symbols & file.shared(flat_lookups))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the lookups that end in another package, though the file's own libraries have them."""
    for user in (file for file in process.files if file.owner and file.shared(flat_lookups)):
        bound = process.bindings.bound.get(user.path, {})
        for provider in filter(None, map(process.catalog.get, bound)):
            if provider.owner in (None, user.owner) or process.depends(user.owner, provider.owner):
                continue
            taken = bound[provider.path] & user.shared(flat_lookups)
            for own in _own_files(process, user) if taken else ():
                if symbols := taken & own.native.strong_exports:
                    taken -= symbols
                    yield _hazard(process, user, SharedSymbols(provider, own, symbols))


def _own_files(process: ProcessView, user: BinaryFile) -> list[BinaryFile]:
    return [user, *(f for f in process.files if f.owner is user.owner and f is not user)]


def _hazard(process: ProcessView, user: BinaryFile, shared: SharedSymbols) -> Hazard:
    provider, own, symbols = shared.used, shared.own, sorted(shared.symbols)
    assert user.owner is not None
    assert provider.owner is not None
    kept = process.bindings.bound[user.path].get(own.path, frozenset())
    left = sorted(name for name in kept if interfaces([name]) & interfaces(symbols))
    library, first = shared.library, process.bindings.objects[provider.path].cause.target
    what = library or "code"
    explanation = (
        f"{user.label} looks up {counted(len(symbols), 'symbol')} ({symbol_listing(symbols)}) in "
        f"the flat namespace. dyld takes the first definition in load order, which is in "
        f"{provider.label}, and not in {own.label}."
    )
    if left:
        explanation += (
            f" Related symbols ({symbol_listing(left)}) stay in {own.label}. The two copies may "
            "lay out their data differently, so mixing their functions can corrupt it."
        )
    is_query = all("version" in name.lower() for name in symbols)  # such a call keeps no state
    advice = f"link {user.name} to its libraries, and without -flat_namespace"
    return Hazard(
        rule="split-library" if left else "interposed-library",
        risk=Risk.LOW if shared.is_same_release or is_query else Risk.POSSIBLE,
        summary=f"{user.owner.name} runs {'partly ' * bool(left)}on {provider.owner.name}'s {what}",
        explanation=explanation,
        distributions=(provider.owner.name, user.owner.name),
        library=library,
        symbols=tuple(symbols),
        copies=shared.copies,
        fixes=(
            fixes.rebuild(user.owner, advice),
            delocate.export_only_init(provider.owner, provider.name, library or "the symbols"),
        ),
        reorder=process.reordering(process.module_for(user.path), first),
        signs=FailureSigns(
            affects=process.targets_using([user.path]),
            clues=frozenset(filter(None, [library, *symbols[:50]])),
        ),
    )
