"""Group the references between two files by library, and tell which belong together."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import Signature, signatures, stem
from wheelguard.rules.names import RUNTIME, TEMPLATES, by_library, interface, last_word, namespace
from wheelguard.rules.process_view import ProcessView


@dataclass(frozen=True, eq=False)
class Interposition:
    """One object's references that are bound to ``provider`` instead of ``intended``."""

    user: BinaryFile
    intended: BinaryFile
    provider: BinaryFile
    crossed: frozenset[str]
    #: The object's references to the same library that are bound to ``intended``.
    stayed: frozenset[str]
    #: The interfaces that keep state and have symbols in both sets.
    split_interfaces: frozenset[str]

    @property
    def shares_objects(self) -> bool:
        """Whether the object builds and destroys C++ variables that are now the provider's."""
        own = self.user.elf.symbols
        shared = (name.startswith("_Z") for name in self.crossed & own.variables)
        return "__cxa_atexit" in own.imports and any(shared)


def interpositions(
    process: ProcessView, path: str, to: str, is_exhaustive: bool
) -> Iterator[tuple[str | None, Interposition]]:
    """Yield, by library, the references of an object that another file gets in place of its own."""
    user, provider = process.catalog.get(path), process.catalog.get(to)
    if user is None or provider is None:
        return
    bound, closure = process.bindings.bound[path], process.closure(path)
    # The trace also shows dlsym calls as bindings; only a relocation makes a reference.
    left = user.elf.symbols.references & bound[to]
    for intended in closure:
        if not left:
            break
        offered = intended.native.exports & left
        left -= offered
        is_runtime = process.is_runtime(intended.path) and process.is_runtime(to)
        if offered and intended is not provider and not is_runtime:
            kept = bound.get(intended.path, frozenset())
            yield from _split_by_library(user, intended, provider, offered, kept, is_exhaustive)


@functools.lru_cache(maxsize=256)
def _split_by_library(
    user: BinaryFile,
    intended: BinaryFile,
    provider: BinaryFile,
    taken: frozenset[str],
    kept: frozenset[str],
    is_exhaustive: bool,
) -> list[tuple[str | None, Interposition]]:
    """Group references by library. Cached, because every order with both files repeats this."""
    if not (crossed := _libraries(taken, intended, provider, is_exhaustive)):
        return []
    stayed = _libraries(kept & user.elf.symbols.references, intended, provider, is_exhaustive)
    # Where two copies of a library meet, their template code is a part of that library.
    named = (library for library in crossed if library not in (TEMPLATES, RUNTIME))
    main = max(named, key=lambda n: len(crossed[n]), default="")
    if main != "":
        inline = crossed.pop(TEMPLATES, set())
        crossed[main] |= inline if is_exhaustive else set()
    found = []
    for library, names in crossed.items():
        related, split = _related(intended, library, names, stayed.get(library, set()))
        if library == TEMPLATES and not is_exhaustive:
            others = stayed.get(library, set())
            related = _unstable(others, names, intended, provider)
            names.intersection_update(_unstable(names, others, intended, provider))
        if names:
            about = frozenset(names), frozenset(related), split
            found.append((library, Interposition(user, intended, provider, *about)))
    return found


def is_unstable(symbol: str) -> bool:
    """Say whether template code may lay its data out differently. Most of ``std`` is fixed."""
    runtime = signatures()[RUNTIME]
    is_function = symbol.startswith("_Z") and not symbol.startswith(("_ZT", "_ZG", "_ZZ"))
    return runtime.is_unstable(symbol) if runtime.owns(symbol) else is_function


def _unstable(names: Iterable[str], others: Iterable[str], *files: BinaryFile) -> set[str]:
    """Keep the template code that has relatives among the others: code of the same namespace.

    That of ``std`` counts if the string ABIs of the files differ.
    """
    differs = len({file.shared(_has_new_strings) for file in files}) > 1
    is_std = signatures()[RUNTIME].owns
    split = {namespace(name) for name in others if is_unstable(name) and not is_std(name)}
    unstable = filter(is_unstable, names)
    return {name for name in unstable if (differs if is_std(name) else namespace(name) in split)}


def _has_new_strings(file: BinaryFile) -> bool:
    new = (name for name in file.native.exports if "__cxx11" in name)
    return any(map(signatures()[RUNTIME].is_unstable, new))


def _related(
    intended: BinaryFile, library: str | None, crossed: set[str], stayed: set[str]
) -> tuple[set[str], frozenset[str]]:
    """Return the library's symbols among those that stayed, and the interfaces that are split."""
    signature = signatures().get(library or "")

    def stateful(symbols: set[str]) -> Iterable[str]:
        return filter(signature.keeps_state, symbols) if signature else symbols

    used = set(filter(None, map(interface, stateful(crossed))))
    related = {symbol for symbol in stayed if interface(symbol) in used}
    if signature is None and library != stem(intended.name):
        # Only the names tell the library from the rest of the file: by their start, or their end.
        endings = set(map(last_word, crossed))
        is_named_last = len(endings) == 1 < len(crossed) and None not in endings
        stayed = related | {name for name in stayed if is_named_last and last_word(name) in endings}
    return stayed, frozenset(filter(None, map(interface, stateful(related))))


def _libraries(
    symbols: frozenset[str], intended: BinaryFile, provider: BinaryFile, is_exhaustive: bool
) -> dict[str | None, set[str]]:
    """Group symbols by library. Weak symbols that belong to no library's copy are template code.

    Type information and a library's own weak symbols should merge, so only an exhaustive search
    has them. Unique symbols have a rule of their own.
    """
    own = intended.elf.symbols
    names = symbols - own.unique
    if not is_exhaustive:
        names = frozenset(name for name in names if not name.startswith(("_ZTI", "_ZTS")))
    known = [found.signature for found in (*intended.libraries, *provider.libraries)]
    whole = _whole(intended)
    if whole and all(f.signature.family is not whole.family for f in provider.libraries):
        whole = _whole(provider) or whole  # one library has a static copy of the other
    groups: dict[str | None, set[str]] = defaultdict(set)
    for signature, group in by_library(names, [*known, signatures()[RUNTIME]]).items():
        owner, strong = signature or whole, group & own.strong_exports
        is_inline = not strong or (signature is not None and signature.name == RUNTIME)
        if is_inline and not (whole and whole.name == RUNTIME):
            groups[TEMPLATES] |= {name for name in group - strong if name.startswith("_Z")}
            group.difference_update(groups[TEMPLATES])
        if counted := group if is_exhaustive else strong:
            groups[owner.family.name if owner else _shared_library(intended, provider)] |= counted
    return {library: group for library, group in groups.items() if group}


def _whole(file: BinaryFile) -> Signature | None:
    return next((found.signature for found in file.libraries if found.whole), None)


@functools.lru_cache(maxsize=256)
def _shared_library(*files: BinaryFile) -> str | None:
    """Name an unknown library after a file, if the two files share a name or most code."""
    if stem(files[0].name) == stem(files[1].name):
        return stem(files[0].name) if files[0].name.startswith("lib") else None
    smaller, larger = sorted(files, key=lambda file: len(file.native.strong_exports))
    strong = smaller.native.strong_exports
    is_copied = 2 * len(strong & larger.native.strong_exports) > len(strong)
    named = next((file for file in files if file.owner is None), smaller)
    return stem(named.name) if is_copied and named.name.startswith("lib") else None
