"""Symbols that two images define, and the library that they belong to."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules.library_copies import library_of
from wheelguard.rules.names import by_library, namespace
from wheelguard.rules.process_view import ProcessView


def unrelated_providers(
    process: ProcessView, user: BinaryFile
) -> Iterator[tuple[BinaryFile, frozenset[str]]]:
    """Yield each file of an unrelated package that an image uses, with the symbols it takes."""
    for path, symbols in process.bindings.bound.get(user.path, {}).items():
        provider = process.catalog.get(path)
        if provider is None or provider.owner in (None, user.owner):
            continue
        # A package and its dependency are built to share.
        if not process.depends(user.owner, provider.owner):
            yield provider, symbols


@dataclass(frozen=True)
class SharedSymbols:
    """Symbols that dyld takes from ``used``, although ``own`` defines them too."""

    used: BinaryFile
    own: BinaryFile
    symbols: frozenset[str]

    @cached_property
    def library(self) -> str | None:
        """The known library that has most of the symbols, or else their first C++ namespace."""
        known = self._known_library()
        if known:
            return known
        own_name = library_of(self.own)
        if own_name == library_of(self.used) and not self.own.is_extension:
            # The files are two copies of one dylib.
            return own_name
        namespaces = (namespace(symbol) for symbol in self.symbols)
        return min((name for name in namespaces if name), default=None)

    def _known_library(self) -> str | None:
        copies = (*self.used.libraries, *self.own.libraries)
        signatures = {copy.signature.name: copy.signature for copy in copies}
        counts = {}
        for signature, symbols in by_library(self.symbols, list(signatures.values())).items():
            if signature:
                counts[signature.name] = len(symbols)
        # The name breaks a tie, because the groups come in the order of a set.
        return max(counts, key=lambda name: (counts[name], name), default=None)

    @cached_property
    def copies(self) -> tuple[Copy, Copy]:
        """The copy that is used, and the copy that is passed over."""
        return self._copy_in(self.used), self._copy_in(self.own)

    @property
    def is_same_release(self) -> bool:
        """Whether both files have one version of the library, or else just the same exports."""
        used, own = self.copies
        if used.version and own.version:
            return used.version == own.version
        return self.used.native.exports == self.own.native.exports

    def _copy_in(self, file: BinaryFile) -> Copy:
        versions = (copy.version for copy in file.libraries if copy.signature.name == self.library)
        return Copy(file.owner_name, self.library, next(versions, None), file.label)
