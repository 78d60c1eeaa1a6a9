"""Describe a crossing, and build the parts of its hazard that several rules share."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os.path import commonprefix

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import STANDARD_LIBRARY, SYSTEM
from wheelguard.experiments.bindings import EditCopy, Unbind
from wheelguard.experiments.experiment import NO_CHANGE, Experiment, combine
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.releases import is_old
from wheelguard.inventory.signature import signatures, stem
from wheelguard.loader.linux.search import system_cache
from wheelguard.model import Copy, RuleName
from wheelguard.rules import fixes
from wheelguard.rules.hazard import (
    GLOBAL_LOAD,
    CrossingHazard,
    FailureSigns,
    Hazard,
    Identity,
    Risk,
)
from wheelguard.rules.linux.crossings import Crossing
from wheelguard.rules.linux.interpositions import Interposition
from wheelguard.rules.names import TEMPLATES, by_library, interface, namespace, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing, versioned

_MOST_RANKED = 500


def unbinding(
    process: ProcessView, user: str, provider: BinaryFile, names: frozenset[str]
) -> Experiment:
    """Return the undo that keeps an object from finding some symbols in a provider."""
    loaded = process.bindings.objects[user]
    if process.bindings.objects[provider.path].root == loaded.root:  # it is not in memory before
        return EditCopy(provider, "hide", names) if provider.owner else NO_CHANGE
    moments = dict.fromkeys([loaded.cause.opened, *([None] if loaded.is_lazy else [])])
    return combine(Unbind(moment, provider, names) for moment in moments)


@dataclass(frozen=True)
class CrossingDescription:
    """The names, sentences and fixes for one crossing."""

    process: ProcessView
    crossing: Crossing

    @property
    def example(self) -> Interposition:
        """The most relevant interposition, whose files the explanation names."""
        return self.crossing.interpositions[0]

    @property
    def victim(self) -> str:
        """The name of the party whose references are redirected."""
        return (self.crossing.victim or STANDARD_LIBRARY).name

    @property
    def culprit(self) -> str:
        """The name of the party whose copy the references are bound to."""
        return (self.crossing.culprit or SYSTEM).name

    @property
    def library(self) -> str:
        """The library's name, or else a description."""
        if self.crossing.route == "capture" and self.crossing.library == TEMPLATES:
            return stem(self.example.user.name)
        if self.crossing.library:
            return self.crossing.library
        groups = Counter(
            namespace(name) or interface(name) for name in sorted(self.example.crossed)
        )
        return f"{groups.most_common(1)[0][0] or 'shared'} code"

    @property
    def used_copy(self) -> str:
        """The copy that the references are bound to, as the object of a sentence."""
        is_own = self.crossing.is_within_wheel
        return self.example.provider.name if is_own else f"{self.culprit}'s copy"

    @property
    def is_one_party(self) -> bool:
        """Whether one distribution has both copies, and is also the victim."""
        return self.crossing.is_within_wheel and self.crossing.victim is self.crossing.culprit

    @property
    def name(self) -> str | None:
        """The library's name for the report: the fork's, if both copies are that fork."""
        names = {self.copy(file).library for file in (self.example.intended, self.example.provider)}
        return names.pop() if len(names) == 1 else self.crossing.library

    @property
    def is_same_release(self) -> bool:
        """Whether both copies are known to be one version of one library."""
        own, theirs = self.copy(self.example.intended), self.copy(self.example.provider)
        return bool(own.version) and own.version == theirs.version and own.library == theirs.library

    @property
    def clues(self) -> frozenset[str]:
        """The names by which an error message may refer to the library."""
        files = [
            file for each in self.crossing.interpositions for file in (each.intended, each.provider)
        ]
        names = [stem(file.name) for file in files if self._is_library(file)]
        return frozenset(filter(None, [self.crossing.library, *names, *self._dependents()]))

    def found_in(self, file: BinaryFile) -> LibraryCopy | None:
        """Return the inventory's record of the library's copy in a file."""
        name = self.crossing.library
        return next((f for f in file.libraries if f.signature.family.name == name), None)

    def copy(self, file: BinaryFile, symbols: Iterable[str] = ()) -> Copy:
        """Return the report's record of the library's copy in a file."""
        found = self.found_in(file)
        name, version = (found.signature.name, found.version) if found else (None, None)
        owner = file.owner_name
        return Copy(owner, name or self.crossing.library, version, file.label, (*sorted(symbols),))

    def examples(self, symbols: frozenset[str], in_other_copy: frozenset[str]) -> str:
        """List symbols, starting with those that have a close relative in the other copy."""
        example, others, names = self.example, sorted(in_other_copy), sorted(symbols)

        def rank(name: str) -> tuple[bool, int, int, str]:
            at = bisect.bisect(others, name)
            neighbours = others[max(at - 1, 0) : at + 1]
            near = (len(commonprefix([name, other])) for other in neighbours)  # noqa: RUF071
            return (
                interface(name) not in example.split_interfaces,
                -max(near, default=0),
                len(name),
                name,
            )

        return symbol_listing([*sorted(names[:_MOST_RANKED], key=rank), *names[_MOST_RANKED:]], 4)

    def background(self) -> str:
        """Say how the culprit's copy became global, which copy was intended, and who uses it."""
        intended, provider = self.example.intended, self.example.provider
        theirs = f"{self.describe(provider)} ({provider.label})"
        if self.crossing.route != "global":
            first = f"{self.culprit}'s {theirs} comes first among the files that load together."
        elif (load := self.process.made_global.get(provider.path)) is None:
            first = f"The interpreter starts with {self.culprit}'s {theirs} in the global scope."
        else:
            opener = self.process.opener(load)
            whose = "its" if opener and opener is provider.owner else f"{self.culprit}'s"
            opened = self.process.catalog.site.label(str(load.root))
            where = load.cause.location or f"a dlopen of {opened} by native code"
            caller = self.process.caller(load)
            who = caller.name if caller else "A load with RTLD_GLOBAL"
            first = f"{who} makes {whose} {theirs} global, at {where}."
        owner = intended.owner or SYSTEM
        whose = "its own" if owner is self.crossing.victim else f"{owner.name}'s"
        whose = "another copy of" if self.crossing.is_within_wheel else whose
        users = dict.fromkeys(each.user for each in self.crossing.interpositions)
        return (
            f"{first} In {listing([file.name for file in users])}, {self.victim} expects {whose} "
            f"{self.describe(intended)} ({intended.label})."
        )

    def hazard(self, rule: RuleName, risk: Risk, summary: str, explanation: str) -> Hazard:
        """Build the hazard for a crossing that is no capture."""
        process, crossing, example = self.process, self.crossing, self.example
        load = process.made_global.get(example.provider.path)
        used = self.copy(example.provider, crossing.crossed)
        parties = (load and process.opener(load), crossing.culprit, crossing.victim)
        names = tuple(dict.fromkeys(dist.name for dist in parties if dist))
        # Whoever opens a system library from native code is a party, but no part of the id.
        caller = load and process.caller(load)
        others = (caller.name,) if caller and caller.name not in names else ()
        undos = (
            unbinding(process, e.user.path, e.provider, e.crossed) for e in crossing.interpositions
        )
        return CrossingHazard(
            rule=rule,
            risk=risk,
            summary=summary,
            explanation=f"{self.background()} {explanation}",
            distributions=(*others, *names),
            library=self.name,
            symbols=used.symbols,
            copies=(used, self.copy(example.intended, crossing.stayed)),
            location=load.cause.location if load else None,
            fixes=tuple(self._fixes()),
            reorder=self._reorder(),
            undo=combine(undos),
            interfaces=example.split_interfaces,
            is_opaque=example.user.native.packed or example.provider.native.packed,
            identity=Identity(
                subjects=names if others else (),
                source=(GLOBAL_LOAD, caller.name) if caller and crossing.route == "global" else (),
                variant=f"{self.victim} {example.provider.path}",
            ),
            signs=FailureSigns(
                affects=process.targets_using(each.user.path for each in crossing.interpositions),
                through_stdlib=crossing.victim is None,
                clues=self.clues,
                formats=frozenset(crossing.signature.formats if crossing.signature else ()),
            ),
        )

    def describe(self, file: BinaryFile) -> str:
        """Return the name and version of the library's copy in a file."""
        copy = self.copy(file)
        return versioned(copy.library or "copy of the same code", copy.version)

    def _is_library(self, file: BinaryFile) -> bool:
        """Whether a file is the library itself, and not a file that links it statically."""
        if found := self.found_in(file):
            return found.whole
        if stem(file.name) == self.crossing.library:
            return True
        example, exports = self.example, file.native.exports
        if self.crossing.library == TEMPLATES:
            return False
        if file.is_extension or len(exports) > 2 * (len(example.crossed) + len(example.stayed)):
            return False
        other = example.intended if file is example.provider else example.provider
        return exports - other.native.exports <= example.stayed

    def _static_copies(self) -> list[BinaryFile]:
        """Return those of the two files that are in a wheel and link the library statically."""
        files = self.example.provider, self.example.intended
        return [file for file in files if file.owner and not self._is_library(file)]

    def _dependents(self) -> list[str]:
        """Return the victim's libraries that are built on the affected library."""
        names = {f.signature.name for d in self.crossing.interpositions for f in d.user.libraries}
        return sorted(name for name in names if self.crossing.library in signatures()[name].uses)

    def hide_symbols(self, file: BinaryFile) -> FixAction:
        """Advise hiding a file's copy. For a static copy, an edited scratch file can try that."""
        patch = None
        if self.process.is_observed and file in self._static_copies():
            names = self.crossing.crossed | self.crossing.stayed
            if signature := self.crossing.signature:
                groups = by_library(file.native.strong_exports, [signature])
                names = names.union(groups.get(signature, ()))
            patch = EditCopy(file, "hide", names)
        return fixes.hide_symbols(file, self.crossing.library, patch)

    def _system_copy(self) -> BinaryFile | None:
        """Return the system's copy of the library, if there is one."""
        if self.example.intended.owner is None:
            return self.example.intended
        stems = self.crossing.signature.files if self.crossing.signature else ()
        names = sorted(name for name in system_cache() if name.partition(".so.")[0] in stems)
        found = (self.process.search.find(name, [self.example.user]) for name in names)
        return next((file for file in found if file and file.owner is None), None)

    def _reorder(self) -> tuple[str, str] | None:
        load = self.process.made_global.get(self.example.provider.path)
        first = self.process.module_for(self.example.user.path)
        if self.crossing.victim:
            first = self.process.module_of(self.crossing.victim)
        if not (load and first):
            return None
        # One target can bring in both parties, and the user's script can make the load.
        second, opener = load.cause.target, self.process.caller(load)
        if second in (first, None):
            second = self.process.module_of(opener) if opener else None
        return self.process.reordering(first, second)

    def _fixes(self) -> Iterator[FixAction]:
        provider, intended = self.example.provider, self.example.intended
        if load := self.process.made_global.get(provider.path):
            yield from fixes.load_locally(self.process, load)
        if self.process.is_observed:  # these fixes are offered only where they can be run
            if self.crossing.route == "global":
                yield from fixes.bind_deeply(self.process, self.example.user.path)
            elif self._is_library(intended):
                advice = f"preload {intended.name}, so that every file uses that copy"
                yield fixes.preload(self.process, advice, intended.path)
            if provider.owner and (system := self._system_copy()):
                advice = f"preload {SYSTEM.name}'s {self.library}, so that both packages use it"
                soname = system.native.soname or system.path
                yield fixes.preload(self.process, advice, soname)
        yield from (self.hide_symbols(f) for f in self._static_copies())
        versions = {self.copy(file).version for file in (provider, intended)}
        if self.crossing.is_within_wheel and provider.owner:
            yield fixes.rebuild(provider.owner, f"ship and load only one copy of {self.library}")
        elif self.crossing.library not in (None, TEMPLATES) and provider.owner:
            if None not in versions and len(versions) > 1:
                yield from self._updates()
            yield fixes.stop_bundling(provider.owner, self.library)

    def _updates(self) -> Iterator[FixAction]:
        """Advise a current release to the publisher of each copy that is old."""
        for file in (self.example.provider, self.example.intended):
            copy = self.copy(file)
            if file.owner and copy.library and is_old(copy.library, copy.version):
                yield fixes.rebuild(file.owner, f"rebuild with a current release of {copy.library}")
