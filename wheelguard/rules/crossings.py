"""Find the references that the global scope takes away from the copy they were linked against.

Sharing a name proves nothing. What counts is that the loader did bind a reference to a stranger's
definition although the object's own dependencies offer one.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from wheelguard.inventory.catalog import Native
from wheelguard.inventory.signature import Signature, signatures, stem
from wheelguard.rules.names import interface
from wheelguard.rules.scene import Scene
from wheelguard.sources.distribution import Dist


@dataclass(frozen=True, eq=False)
class Diversion:
    """One object's references that went to ``provider`` instead of ``home``."""

    user: Native
    home: Native
    provider: Native
    crossed: frozenset[str]
    #: Its references to the same library that did end in ``home``.
    stayed: frozenset[str]
    #: The interfaces with state that are in both sets.
    divided: frozenset[str]


@dataclass(frozen=True, eq=False)
class Crossing:
    """All of one party's diversions to another party's copy of one library."""

    #: None is the interpreter with its standard library, or the system.
    victim: Dist | None
    culprit: Dist | None
    library: str | None
    #: The most telling comes first.
    diversions: list[Diversion] = field(default_factory=list)

    @property
    def signature(self) -> Signature | None:
        """What is known about the library."""
        return signatures().get(self.library or "")

    @property
    def is_split(self) -> bool:
        """Whether some object's references end in both copies."""
        return any(diversion.stayed for diversion in self.diversions)


def find_crossings(scene: Scene) -> list[Crossing]:
    """Every crossing in a process."""
    found: dict[tuple[Dist | None, Dist | None, str | None], Crossing] = {}
    for path, providers in scene.bindings.bound.items():
        for provider in providers:
            if path in scene.reached and _is_stranger(scene, path, provider):
                for library, diversion in _diversions(scene, path, provider):
                    key = scene.reached[path], diversion.provider.owner, library
                    if key[0] is not key[1]:
                        found.setdefault(key, Crossing(*key)).diversions.append(diversion)
    for crossing in found.values():
        crossing.diversions.sort(key=_how_telling)
    return list(found.values())


def _how_telling(each: Diversion) -> tuple[bool, bool, bool, int, str]:
    inner = each.user is each.home and any(found.whole for found in each.user.libraries)
    return not each.divided, not each.stayed, inner, -len(each.crossed), each.user.path


def _is_stranger(scene: Scene, user: str, provider: str) -> bool:
    return (
        scene.owner(user) is not scene.owner(provider)
        and not scene.is_runtime(provider)
        and scene.through_global_scope(user, provider)
    )


def _diversions(scene: Scene, path: str, to: str) -> Iterator[tuple[str | None, Diversion]]:
    user, provider = scene.catalog.get(path), scene.catalog.get(to)
    if user is None or provider is None:
        return
    bound, references = scene.bindings.bound[path], user.elf.symbols.references.keys()
    # The trace also shows dlsym calls as bindings; only a relocation makes a reference.
    left = references & bound[to]
    for home in scene.closure(path):
        at_home = left & home.elf.symbols.exports.keys()
        left -= at_home
        if home.owner is provider.owner:
            continue
        # Weak definitions are templates and inline functions, which are meant to be merged.
        is_strong = home.elf.symbols.is_strong
        by_library = defaultdict(set)
        for symbol in filter(is_strong, at_home):
            by_library[_library(symbol, home, provider)].add(symbol)
        if not by_library:
            continue
        kept = references & home.elf.symbols.exports.keys() & bound.get(home.path, frozenset())
        for library, crossed in by_library.items():
            yield (
                library,
                _diversion(user, home, provider, library, crossed, set(filter(is_strong, kept))),
            )


def _diversion(
    user: Native,
    home: Native,
    provider: Native,
    library: str | None,
    crossed: set[str],
    kept: set[str],
) -> Diversion:
    signature = signatures().get(library or "")

    def interfaces(symbols: set[str]) -> set[str]:
        stateful = filter(signature.keeps_state, symbols) if signature else symbols
        return {name for symbol in stateful if (name := interface(symbol))}

    used = interfaces(crossed)
    stayed = {symbol for symbol in kept if _library(symbol, home, provider) == library}
    if signature is None and library != stem(home.name):
        # Nothing marks this library off from the rest of the file, except how its names begin.
        stayed = {symbol for symbol in stayed if interface(symbol) in used}
    divided = used & interfaces(stayed)
    return Diversion(
        user, home, provider, frozenset(crossed), frozenset(stayed), frozenset(divided)
    )


def _library(symbol: str, home: Native, provider: Native) -> str | None:
    for found in (*home.libraries, *provider.libraries):
        if found.signature.owns(symbol):
            return found.signature.family.name
    for found in home.libraries:
        if found.whole:
            return found.signature.family.name
    return _shared_library(home, provider)


@functools.lru_cache(maxsize=256)
def _shared_library(*files: Native) -> str | None:
    """A file names the library if the other holds a copy of most of it, or has the same name."""
    if stem(files[0].name) == stem(files[1].name):
        return stem(files[0].name) if files[0].name.startswith("lib") else None
    smaller, larger = sorted(files, key=lambda file: len(file.elf.symbols.exports))
    exports = smaller.elf.symbols.exports.keys()
    is_copied = 2 * len(exports & larger.elf.symbols.exports.keys()) > len(exports)
    return stem(smaller.name) if is_copied and smaller.name.startswith("lib") else None
