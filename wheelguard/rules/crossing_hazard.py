"""Put a crossing into words, for the rules that differ only in how complete it is."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wheelguard.inventory.catalog import Native
from wheelguard.inventory.detect import Found
from wheelguard.inventory.signature import signatures, stem
from wheelguard.model import Copy, Fix
from wheelguard.prose import listing
from wheelguard.rules import fixes
from wheelguard.rules.crossings import Crossing, Diversion
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.names import interface, readable
from wheelguard.rules.scene import Scene


def _shared_start(one: str, other: str) -> int:
    differing = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


@dataclass(frozen=True)
class Account:
    """The facts of one crossing, named for people."""

    scene: Scene
    crossing: Crossing

    @property
    def example(self) -> Diversion:
        """The diversion that the explanation is about."""
        return self.crossing.diversions[0]

    @property
    def victim(self) -> str:
        """Whose references cross."""
        return self.crossing.victim.name if self.crossing.victim else "the standard library"

    @property
    def culprit(self) -> str:
        """Whose copy they end in."""
        return self.crossing.culprit.name if self.crossing.culprit else "the system"

    @property
    def library(self) -> str:
        """The library's name, or else a description."""
        return self.crossing.library or f"code ({self.examples(self.example.crossed, 2)})"

    def found_in(self, file: Native) -> Found | None:
        """What the inventory knows of the library's copy in a file."""
        name = self.crossing.library
        return next((f for f in file.libraries if f.signature.family.name == name), None)

    def copy(self, file: Native, symbols: Iterable[str] = ()) -> Copy:
        """The library's copy in a file."""
        found = self.found_in(file)
        name, version = (found.signature.name, found.version) if found else (None, None)
        owner = file.owner.name if file.owner else None
        return Copy(owner, name or self.crossing.library, version, file.label, (*sorted(symbols),))

    def examples(self, symbols: frozenset[str], most: int = 4) -> str:
        """Some symbols by name: first those with a close relative in the other copy."""
        example = self.example
        others = sorted((example.crossed | example.stayed) - symbols)

        def rank(name: str) -> tuple[bool, int, int, str]:
            at = bisect.bisect(others, name)
            near = (_shared_start(name, other) for other in others[max(at - 1, 0) : at + 1])
            return interface(name) not in example.divided, -max(near, default=0), len(name), name

        ranked = sorted(symbols, key=rank)
        return listing([*readable(ranked[:most]), *ranked[most:]], most)

    def background(self) -> str:
        """Two sentences: how the stranger's copy became global, and which copy was meant."""
        home, provider = self.example.home, self.example.provider
        theirs = f"{self._describe(provider)} ({provider.label})"
        if (load := self.scene.made_global.get(provider.path)) is None:
            first = f"The interpreter starts with {self.culprit}'s {theirs} in the global scope."
        else:
            opener = self.scene.opener(load)
            whose = "its" if opener and opener is provider.owner else f"{self.culprit}'s"
            where = load.cause.location or f"a dlopen of {self.scene.catalog.site.label(load.root)}"
            who = opener.name if opener else "A load with RTLD_GLOBAL"
            first = f"{who} makes {whose} {theirs} global, at {where}."
        if home.owner is None:
            has = "was linked against the system's"
        else:
            has = (
                "has its own" if home.owner is self.crossing.victim else f"uses {home.owner.name}'s"
            )
        return f"{first} {self.victim} {has} {self._describe(home)} ({home.label})."

    def hazard(self, rule: str, risk: Risk, summary: str, explanation: str) -> Hazard:
        """The hazard, with all that the rules have in common."""
        crossing, example, objects = self.crossing, self.example, self.scene.bindings.objects
        load = self.scene.made_global.get(example.provider.path)
        opener = load and self.scene.opener(load)
        crossed = {symbol for each in crossing.diversions for symbol in each.crossed}
        stayed = {symbol for each in crossing.diversions for symbol in each.stayed}
        copies = self.copy(example.provider, crossed), self.copy(example.home, stayed)
        parties = (opener, crossing.culprit, crossing.victim)
        affects = {objects[each.user.path].cause.target for each in crossing.diversions}
        affects |= {name for name, dist in self.scene.targets.items() if dist is crossing.victim}
        files = [file for each in crossing.diversions for file in (each.home, each.provider)]
        clues = {stem(file.name) for file in files if self._is_library(file)}
        clues |= {crossing.library or "", *self._dependents()}
        return Hazard(
            rule=rule,
            risk=risk,
            summary=summary,
            explanation=f"{self.background()} {explanation}",
            distributions=tuple(dict.fromkeys(dist.name for dist in parties if dist)),
            library=copies[0].library
            if copies[0].library == copies[1].library
            else crossing.library,
            symbols=copies[0].symbols,
            copies=copies,
            location=load.cause.location if load else None,
            fixes=tuple(self._fixes()),
            reorder=self._reorder(),
            affects=frozenset(filter(None, affects)),
            clues=frozenset(filter(None, clues)),
            formats=frozenset(crossing.signature.formats if crossing.signature else ()),
        )

    def _describe(self, file: Native) -> str:
        copy = self.copy(file)
        return " ".join(filter(None, [copy.library or "copy of the same code", copy.version]))

    def _is_library(self, file: Native) -> bool:
        """Whether a file is the library itself, and did not link it statically."""
        found = self.found_in(file)
        return found.whole if found else stem(file.name) == self.crossing.library

    def _dependents(self) -> list[str]:
        """The victim's libraries that are built on this one."""
        names = {f.signature.name for d in self.crossing.diversions for f in d.user.libraries}
        return sorted(name for name in names if self.crossing.library in signatures()[name].uses)

    def _reorder(self) -> tuple[str, str] | None:
        load = self.scene.made_global.get(self.example.provider.path)
        if self.crossing.victim:
            first = self.scene.module_of(self.crossing.victim)
        else:
            root = self.scene.bindings.objects[self.example.user.path].root
            first = root.rpartition("/")[2].partition(".")[0] if "/lib-dynload/" in root else None
        if not (load and first and load.cause.target):
            return None
        opener = self.scene.opener(load)
        # One target can bring in both parties.
        second = (
            load.cause.target
            if load.cause.target != first
            else opener and self.scene.module_of(opener)
        )
        return (first, second) if second and second != first else None

    def _fixes(self) -> Iterator[Fix]:
        provider, home = self.example.provider, self.example.home
        if load := self.scene.made_global.get(provider.path):
            yield from fixes.load_locally(self.scene, load)
        for file in (provider, home):
            if file.owner and not self._is_library(file):
                yield fixes.hide_symbols(file, self.crossing.library)
        versions = {self.copy(file).version for file in (provider, home)}
        if self.crossing.library and provider.owner:
            if None not in versions and len(versions) > 1:
                yield fixes.update(provider.owner, [self.crossing.library])
                if home.owner:
                    yield fixes.update(home.owner, [self.crossing.library, *self._dependents()])
            yield fixes.stop_bundling(provider.owner, self.crossing.library)
