"""glibc's symbol lookup, done for all of one object's references at once.

This is the hottest part of a prediction, so it works on NumPy masks and on sets of names in
place of single symbols.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelguard.binary.elf.symbols import HIDDEN_VERSION, STV_PROTECTED
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile

# A symbol's version is an index into the object's versions, and a flag that hides the symbol.
_VERSION_INDEX_MASK = HIDDEN_VERSION - 1
_UNVERSIONED = 1
_FIRST_VERSION = 2

#: An object gets indexed after this many failed lookups for each symbol that it has.
_MISSES_BEFORE_INDEXING = 8


class VersionedSymbols:
    """One object's references and exports, grouped by symbol version."""

    def __init__(self, file: BinaryFile) -> None:
        self.elf = file.elf
        self._exports: dict[str | None, frozenset[str]] = {}

    @cached_property
    def own_references(self) -> frozenset[str]:
        """The references that the object also defines."""
        symbols = self.elf.symbols
        return symbols.select(symbols.referenced & symbols.exported)

    @cached_property
    def references(self) -> dict[str | None, list[frozenset[str]]]:
        """The references by the version that they ask for, with the object's own names apart.

        Nearly each of these sets is then found whole in one provider, and need not be copied.
        """
        symbols = self.elf.symbols
        version_names = {index: name for index, (_, name, _) in self.elf.needed_versions.items()}
        version_names.update(self.elf.defined_versions)
        indices = symbols.version & _VERSION_INDEX_MASK

        is_import = symbols.referenced & ~symbols.exported
        imports: dict[int, list[str]] = defaultdict(list)
        if is_import.any():
            import_names = symbols.names[is_import].tolist()
            for index, name in zip(indices[is_import].tolist(), import_names, strict=True):
                imports[index].append(name)

        is_own = symbols.referenced & symbols.exported
        own_indices = set(indices[is_own].tolist())
        references: dict[str | None, list[frozenset[str]]] = defaultdict(list)
        for index in set(indices[symbols.referenced].tolist()):
            groups = references[version_names.get(index)]
            if index in imports:
                groups.append(frozenset(imports[index]))
            if index in own_indices:
                groups.append(symbols.select(is_own & (indices == index)))
        return references

    @cached_property
    def protected(self) -> frozenset[str]:
        """The references that bind to the object itself, whatever their lookup finds."""
        symbols = self.elf.symbols
        return symbols.select(symbols.referenced & (symbols.visibility == STV_PROTECTED))

    def exports(self, version: str | None) -> frozenset[str]:
        """Return the exports that satisfy a reference with this version."""
        if version not in self._exports:
            self._exports[version] = self._find_exports(version)
        return self._exports[version]

    def _find_exports(self, version: str | None) -> frozenset[str]:
        defined = self.elf.defined_versions
        if version is None or not defined:
            return self._default_exports()
        indices = tuple(index for index, name in defined.items() if name == version)
        return self._exports_with_version(indices)

    @cached_method
    def _default_exports(self) -> frozenset[str]:
        """Return the exports that have their default version, the oldest version, or no version."""
        symbols = self.elf.symbols
        is_default = symbols.version < HIDDEN_VERSION
        is_oldest = (symbols.version & _VERSION_INDEX_MASK) <= _FIRST_VERSION
        return symbols.select(symbols.exported & (is_default | is_oldest))

    @cached_method
    def _exports_with_version(self, wanted_indices: tuple[int, ...]) -> frozenset[str]:
        """Return the exports that have one of these version indices, or no version.

        All versions that the object does not define have no index, and so share one cached result.
        """
        symbols = self.elf.symbols
        indices = symbols.version & _VERSION_INDEX_MASK
        mask = symbols.version <= _UNVERSIONED
        for index in wanted_indices:
            mask = mask | (indices == index)
        return symbols.select(symbols.exported & mask)


@dataclass(frozen=True)
class Lookup:
    """What the search of a scope finds for one object's references. Many processes share it."""

    #: The symbols that were found in each provider.
    found: Mapping[BinaryFile, frozenset[str]]

    @cached_property
    def unique(self) -> Mapping[BinaryFile, frozenset[str]]:
        """Those of the symbols that their provider marks as ``STB_GNU_UNIQUE``."""
        unique = {}
        for provider, symbols in self.found.items():
            if names := provider.elf.symbols.unique & symbols:
                unique[provider] = names
        return unique


class SymbolResolver:
    """Binds references.

    An object has another scope in nearly every process. But only the few members of a scope that
    export one of its names can affect the result, and those are mostly the same.
    """

    def __init__(self) -> None:
        #: For each user, the objects that were compared with it.
        self._compared: dict[BinaryFile, set[BinaryFile]] = {}
        #: For each user, those of the compared objects that may export a name that it refers to.
        self._related: dict[BinaryFile, set[BinaryFile]] = {}
        #: How many names were looked up in each object without success.
        self._misses: dict[BinaryFile, int] = {}
        self._indexed: set[BinaryFile] = set()
        #: The indexed objects that export each name.
        self._exporters: dict[str, tuple[BinaryFile, ...]] = {}

    def bind(self, user: BinaryFile, scope: Sequence[BinaryFile]) -> Lookup:
        """Return the symbols bound to each provider. The first definition wins, even if weak."""
        if user not in self._compared:
            # Most objects define some of their own references, so that is not tested.
            self._compared[user] = {user}
            self._related[user] = {user}
        compared = self._compared[user]
        related = self._related[user]
        if not compared.issuperset(scope):
            strangers = set(scope) - compared
            related |= self._exporting_any(user.elf.symbols.imports, strangers)
            own_references = user.shared(VersionedSymbols).own_references
            related |= self._exporting_any(own_references, strangers - related)
            compared |= strangers
        return self._search(user, tuple(filter(related.__contains__, scope)))

    @cached_method
    def _search(self, user: BinaryFile, providers: tuple[BinaryFile, ...]) -> Lookup:
        parts: dict[BinaryFile, list[frozenset[str]]] = defaultdict(list)
        versioned = [provider.shared(VersionedSymbols) for provider in providers]
        for version, groups in user.shared(VersionedSymbols).references.items():
            unbound = groups
            for provider, symbols in zip(providers, versioned, strict=True):
                exports = symbols.exports(version)
                remaining = []
                for names in unbound:
                    if names <= exports:
                        parts[provider].append(names)
                    elif found := names & exports:
                        parts[provider].append(found)
                        remaining.append(names - found)
                    else:
                        remaining.append(names)
                unbound = remaining
                if not unbound:
                    break
        return Lookup({provider: _union(sets) for provider, sets in parts.items()})

    def _exporting_any(self, names: frozenset[str], files: set[BinaryFile]) -> set[BinaryFile]:
        """Return the files that export any of some names, with whatever version."""
        exporters: set[BinaryFile] = set()
        # Without the index, the time would grow with the square of the number of objects.
        indexed = files & self._indexed
        if indexed:
            # Many names have the same exporters, so there are few distinct groups.
            for group in set(map(self._exporters.get, names)):
                if group is not None:
                    exporters |= indexed.intersection(group)

        for file in files - indexed:
            exports = file.elf.symbols.exports
            # Unlike isdisjoint(), this uses the hashes in the sets, and need not visit each name.
            if names & exports:
                exporters.add(file)
            else:
                # An intersection looks up each member of the smaller set.
                self._count_misses(file, min(len(names), len(exports)))
        return exporters

    def _count_misses(self, file: BinaryFile, count: int) -> None:
        """Count failed lookups in an object, and index the object once that is worth the cost."""
        misses = self._misses.get(file, 0) + count
        self._misses[file] = misses
        if misses > _MISSES_BEFORE_INDEXING * len(file.elf.symbols.name):
            self._index(file)

    def _index(self, file: BinaryFile) -> None:
        """Add a file to the exporters of each name that it exports."""
        self._indexed.add(file)
        names = file.elf.symbols.exports
        old_groups = list(map(self._exporters.get, names))
        # Names with the same exporters share one tuple, which keeps the index small.
        extended: dict[tuple[BinaryFile, ...] | None, tuple[BinaryFile, ...]] = {}
        for group in set(old_groups):
            extended[group] = (file,) if group is None else (*group, file)
        new_groups = [extended[group] for group in old_groups]
        self._exporters.update(zip(names, new_groups, strict=True))


def _union(sets: Sequence[frozenset[str]]) -> frozenset[str]:
    """Join some sets. A single set is shared and not copied, since sets can be large."""
    if len(sets) == 1:
        return sets[0]
    return frozenset().union(*sets)
