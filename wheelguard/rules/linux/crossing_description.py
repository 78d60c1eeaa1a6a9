"""The names and sentences with which several rules describe a crossing."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple

from wheelguard.environment.distribution import STANDARD_LIBRARY, SYSTEM
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.signature import signatures, stem
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Copy
from wheelguard.rules.linux.crossings import Crossing
from wheelguard.rules.linux.interpositions import Interposition
from wheelguard.rules.names import TEMPLATES, interface, namespace, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing, versioned

#: A crossing can have many thousands of symbols, and a sentence shows only a few.
_MOST_RANKED = 500


class _ExampleRank(NamedTuple):
    """The sort key of a symbol. The best example has the smallest key."""

    splits_no_interface: bool
    negated_common_prefix: int
    length: int
    symbol: str


@dataclass(frozen=True)
class CrossingDescription:
    """The names and sentences for one crossing."""

    process: ProcessView
    crossing: Crossing

    @property
    def example(self) -> Interposition:
        """The most relevant interposition, whose files the explanation names."""
        return self.crossing.interpositions[0]

    @property
    def global_load(self) -> GlobalLoad | None:
        """The load that made the culprit's copy global, if there was one after start-up."""
        return self.process.made_global.get(self.example.provider.path)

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
        """What a sentence calls the library. An unknown library is named after its symbols."""
        if self.crossing.route == "capture" and self.crossing.library == TEMPLATES:
            return stem(self.example.user.name)
        if self.crossing.library:
            return self.crossing.library
        prefixes = Counter(
            namespace(symbol) or interface(symbol) for symbol in sorted(self.example.crossed)
        )
        [(commonest, _count)] = prefixes.most_common(1)
        return f"{commonest or 'shared'} code"

    @property
    def reported_library(self) -> str | None:
        """The ``library`` of the finding. That is a fork's name if both copies are that fork."""
        expected = self.copy(self.example.intended).library
        if expected == self.copy(self.example.provider).library:
            return expected
        return self.crossing.library

    @property
    def used_copy(self) -> str:
        """The copy that the references are bound to, as the object of a sentence."""
        if self.crossing.is_within_wheel:
            return self.example.provider.name
        return f"{self.culprit}'s copy"

    @property
    def is_one_party(self) -> bool:
        """Whether one distribution has both copies, and is also the victim."""
        return self.crossing.is_within_wheel and self.crossing.victim is self.crossing.culprit

    @property
    def is_same_release(self) -> bool:
        """Whether both copies are known to be one version of one library."""
        expected = self.copy(self.example.intended)
        used = self.copy(self.example.provider)
        if not expected.version:
            return False
        return expected.version == used.version and expected.library == used.library

    @property
    def formats(self) -> frozenset[str]:
        """The sample formats whose decoding uses the library."""
        signature = self.crossing.signature
        return frozenset(signature.formats if signature else ())

    @property
    def clues(self) -> frozenset[str]:
        """The names by which an error message may refer to the library."""
        names = {self.crossing.library}
        for interposition in self.crossing.interpositions:
            for file in (interposition.intended, interposition.provider):
                if self.is_whole_library(file):
                    names.add(stem(file.name))
            # The error may come from a library that is built on this one, as libpng is on zlib.
            for copy in interposition.user.libraries:
                if self.crossing.library in signatures()[copy.signature.name].uses:
                    names.add(copy.signature.name)
        return frozenset(name for name in names if name)

    def copy(self, file: BinaryFile, symbols: Iterable[str] = ()) -> Copy:
        """Return the report's record of the library's copy in a file."""
        found = self._found_in(file)
        return Copy(
            distribution=file.owner_name,
            library=found.signature.name if found else self.crossing.library,
            version=found.version if found else None,
            file=file.label,
            symbols=tuple(sorted(symbols)),
        )

    def describe(self, file: BinaryFile) -> str:
        """Return the name and version of the library's copy in a file."""
        copy = self.copy(file)
        return versioned(copy.library or "copy of the same code", copy.version)

    def is_whole_library(self, file: BinaryFile) -> bool:
        """Tell whether a file is the library itself, and does not merely link it statically."""
        found = self._found_in(file)
        if found is not None:
            return found.whole
        if stem(file.name) == self.crossing.library:
            return True
        if self.crossing.library == TEMPLATES or file.is_extension:
            return False

        # Without a signature, a file counts as the library if it exports little else.
        example = self.example
        exports = file.native.exports
        if len(exports) > 2 * (len(example.crossed) + len(example.stayed)):
            return False
        other = example.intended if file is example.provider else example.provider
        return exports - other.native.exports <= example.stayed

    def examples(self, symbols: frozenset[str], in_other_copy: frozenset[str]) -> str:
        """List symbols, starting with those that have a close relative in the other copy."""
        others = sorted(in_other_copy)

        def rank(symbol: str) -> _ExampleRank:
            return _ExampleRank(
                splits_no_interface=interface(symbol) not in self.example.split_interfaces,
                negated_common_prefix=-_longest_common_prefix(symbol, others),
                length=len(symbol),
                symbol=symbol,
            )

        names = sorted(symbols)
        ranked = sorted(names[:_MOST_RANKED], key=rank)
        return symbol_listing(ranked + names[_MOST_RANKED:], most=4)

    def background(self) -> str:
        """Say why the culprit's copy comes first, which copy was intended, and who expects it."""
        return f"{self._why_it_comes_first()} {self._what_was_expected()}"

    def _why_it_comes_first(self) -> str:
        provider = self.example.provider
        copy = f"{self.describe(provider)} ({provider.label})"
        if self.crossing.route != "global":
            return f"{self.culprit}'s {copy} comes first among the files that load together."
        load = self.global_load
        if load is None:
            return f"The interpreter starts with {self.culprit}'s {copy} in the global scope."

        caller = self.process.caller(load)
        who = caller.name if caller else "A load with RTLD_GLOBAL"
        opener = self.process.opener(load)
        is_own_copy = opener is not None and opener is provider.owner
        whose = "its" if is_own_copy else f"{self.culprit}'s"
        opened = self.process.catalog.site.label(str(load.root))
        where = load.cause.location or f"a dlopen of {opened} by native code"
        return f"{who} makes {whose} {copy} global, at {where}."

    def _what_was_expected(self) -> str:
        intended = self.example.intended
        owner = intended.owner or SYSTEM
        if self.crossing.is_within_wheel:
            whose = "another copy of"
        elif owner is self.crossing.victim:
            whose = "its own"
        else:
            whose = f"{owner.name}'s"
        users = dict.fromkeys(interposition.user for interposition in self.crossing.interpositions)
        return (
            f"In {listing([file.name for file in users])}, {self.victim} expects {whose} "
            f"{self.describe(intended)} ({intended.label})."
        )

    def _found_in(self, file: BinaryFile) -> LibraryCopy | None:
        """Return the inventory's record of the library's copy in a file."""
        for copy in file.libraries:
            if copy.signature.family.name == self.crossing.library:
                return copy
        return None


def _longest_common_prefix(symbol: str, sorted_symbols: Sequence[str]) -> int:
    """Return the most leading characters that a symbol shares with any symbol of a sorted list."""
    # The closest relative is one of the two neighbours in the sort order.
    position = bisect.bisect(sorted_symbols, symbol)
    neighbours = sorted_symbols[max(position - 1, 0) : position + 1]
    prefixes = [commonprefix([symbol, neighbour]) for neighbour in neighbours]  # noqa: RUF071
    return max((len(prefix) for prefix in prefixes), default=0)
