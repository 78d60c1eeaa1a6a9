"""glibc's symbol lookup, done for all of one object's references at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

from wheelguard.binary.elf.symbols import HIDDEN_VERSION, STV_PROTECTED
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile

_UNVERSIONED, _FIRST_VERSION = 1, 2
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
        names = {index: name for index, (_, name, _) in self.elf.needed_versions.items()}
        names.update(self.elf.defined_versions)
        index = symbols.version & (HIDDEN_VERSION - 1)
        references: dict[str | None, frozenset[str]] = {}
        for each in set(index[symbols.referenced].tolist()):
            group = symbols.select(symbols.referenced & (index == each))
            version = names.get(each)
            references[version] = references[version] | group if version in references else group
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
            return self._exports(None)
        return self._exports(tuple(index for index, name in defined.items() if name == version))

    @cached_method
    def _exports(self, indices: tuple[int, ...] | None) -> frozenset[str]:
        symbols = self.elf.symbols
        index = symbols.version & (HIDDEN_VERSION - 1)
        if indices is None:  # the default version, or the oldest
            fits = (symbols.version < HIDDEN_VERSION) | (index <= _FIRST_VERSION)
        else:
            fits = symbols.version <= _UNVERSIONED
            for each in indices:
                fits |= index == each
        return symbols.select(symbols.exported & fits)


class SymbolResolver:
    """Binds references. Results are cached, since most objects have one scope in every order."""

    def __init__(self) -> None:
        self._misses: dict[BinaryFile, int] = {}
        self._indexed: set[BinaryFile] = set()
        #: The indexed objects that export each name.
        self._holders: dict[str, tuple[BinaryFile, ...]] = {}

    @cached_method
    def bind(
        self, user: BinaryFile, scope: tuple[BinaryFile, ...]
    ) -> Mapping[BinaryFile, frozenset[str]]:
        """Return the symbols bound to each provider. The first definition wins, even if weak."""
        bound: dict[BinaryFile, frozenset[str]] = {}
        for version, wanted in user.shared(VersionedSymbols).references.items():
            left = wanted
            for provider in self._possible_providers(scope, wanted):
                offered = provider.shared(VersionedSymbols).exports(version)
                if not (hits := left & offered):
                    self._count_misses(provider, min(len(left), len(offered)))
                else:
                    bound[provider] = bound[provider] | hits if provider in bound else hits
                    if not (left := left - hits):
                        break
        return bound

    def _possible_providers(
        self, scope: Sequence[BinaryFile], wanted: frozenset[str]
    ) -> Sequence[BinaryFile]:
        """Leave out the indexed objects that have none of the names, to avoid quadratic time."""
        if self._indexed.isdisjoint(scope):
            return scope
        groups = filter(None, set(map(self._holders.get, wanted)))
        holders = {file for group in groups for file in group}
        return [file for file in scope if file in holders or file not in self._indexed]

    def _count_misses(self, file: BinaryFile, names: int) -> None:
        misses = self._misses[file] = self._misses.get(file, 0) + names
        if (
            misses > _MISSES_BEFORE_INDEXING * len(file.elf.symbols.name)
            and file not in self._indexed
        ):
            self._indexed.add(file)
            exports = file.elf.symbols.exports
            before = list(map(self._holders.get, exports))
            after = {group: (*(group or ()), file) for group in set(before)}
            self._holders.update(zip(exports, map(after.__getitem__, before), strict=True))
