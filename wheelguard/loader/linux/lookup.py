"""glibc's symbol lookup, done for all of one object's references at once.

This is the hottest part of a prediction, so it works on NumPy masks and on sets of names in
place of single symbols.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from wheelguard.binary.elf.symbols import HIDDEN_VERSION, STV_PROTECTED
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import add_symbols

# A symbol's version is an index into the object's versions, and a flag that hides the symbol.
_VERSION_INDEX_MASK = HIDDEN_VERSION - 1
_UNVERSIONED = 1
_FIRST_VERSION = 2

#: An object gets indexed after this many failed lookups for each symbol that it has.
_MISSES_BEFORE_INDEXING = 16


class VersionedSymbols:
    """One object's references and exports, grouped by symbol version."""

    def __init__(self, file: BinaryFile) -> None:
        self.elf = file.elf

    @cached_property
    def references(self) -> dict[str | None, frozenset[str]]:
        """The references, by the version that they ask for."""
        symbols = self.elf.symbols
        version_names = {index: name for index, (_, name, _) in self.elf.needed_versions.items()}
        version_names.update(self.elf.defined_versions)
        indices = symbols.version & _VERSION_INDEX_MASK

        references: dict[str | None, frozenset[str]] = {}
        for index in set(indices[symbols.referenced].tolist()):
            names = symbols.select(symbols.referenced & (indices == index))
            add_symbols(references, version_names.get(index), names)
        return references

    @cached_property
    def protected(self) -> frozenset[str]:
        """The references that bind to the object itself, whatever their lookup finds."""
        symbols = self.elf.symbols
        return symbols.select(symbols.referenced & (symbols.visibility == STV_PROTECTED))

    @cached_method
    def exports(self, version: str | None) -> frozenset[str]:
        """Return the exports that satisfy a reference with this version."""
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


class SymbolResolver:
    """Binds references. Results are cached, since most objects have one scope in every order."""

    def __init__(self) -> None:
        #: How many names were looked up in each object without success.
        self._misses: dict[BinaryFile, int] = {}
        self._indexed: set[BinaryFile] = set()
        #: The indexed objects that export each name.
        self._exporters: dict[str, tuple[BinaryFile, ...]] = {}

    @cached_method
    def bind(
        self, user: BinaryFile, scope: tuple[BinaryFile, ...]
    ) -> Mapping[BinaryFile, frozenset[str]]:
        """Return the symbols bound to each provider. The first definition wins, even if weak."""
        bound: dict[BinaryFile, frozenset[str]] = {}
        for version, wanted in user.shared(VersionedSymbols).references.items():
            unbound = wanted
            for provider in self._possible_providers(scope, wanted):
                exports = provider.shared(VersionedSymbols).exports(version)
                found = unbound & exports
                if not found:
                    # An intersection looks up each member of the smaller set.
                    self._count_misses(provider, min(len(unbound), len(exports)))
                    continue
                add_symbols(bound, provider, found)
                unbound = unbound - found
                if not unbound:
                    break
        return bound

    def _possible_providers(
        self, scope: Sequence[BinaryFile], wanted: frozenset[str]
    ) -> Sequence[BinaryFile]:
        """Leave out the indexed objects that have none of the names, to avoid quadratic time."""
        if self._indexed.isdisjoint(scope):
            return scope
        exporters: set[BinaryFile] = set()
        # Many names have the same exporters, so there are few distinct groups.
        for group in set(map(self._exporters.get, wanted)):
            if group is not None:
                exporters.update(group)
        return [file for file in scope if file in exporters or file not in self._indexed]

    def _count_misses(self, file: BinaryFile, count: int) -> None:
        """Count failed lookups in an object, and index the object once that is worth the cost."""
        if file in self._indexed:
            return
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
