"""Everything that the data files look for in a native file, ready to be searched in one pass."""

from __future__ import annotations

import functools
import threading

from wheelguard.binary.any_format import NativeFileReader
from wheelguard.inventory import capabilities, rust_crates
from wheelguard.inventory.signature import OwnSignatures, Signature, own_signatures, signatures
from wheelguard.inventory.text_search import TextSearcher

_lock = threading.Lock()


class SearchIndex:
    """The searchers for the texts and symbols of all signatures and capabilities."""

    def __init__(self) -> None:
        texts: set[str] = set()
        symbols = set(capabilities.OPENERS)
        for info in capabilities.known().values():
            texts.update(info.texts)
            symbols.update(info.symbols)
        symbol_texts = {capabilities.symbol_text(symbol) for symbol in symbols}
        #: What a file's ``texts`` may hold.
        self.capability_texts = frozenset(texts | symbol_texts)

        texts.update(rust_crates.PATH_MARKS)
        #: By text or symbol, the names of the libraries of which it can show a copy.
        self._libraries_by_evidence: dict[str, list[str]] = {}
        for name, signature in signatures().items():
            own_texts = set(signature.marks)
            for group in signature.texts:
                own_texts.update(group)
            own_symbols = {*signature.defines, *signature.renamed, *signature.exports}
            for evidence in own_texts | own_symbols:
                self._libraries_by_evidence.setdefault(evidence, []).append(name)

            texts.update(own_texts, signature.unless, signature.license_texts)
            symbols.update(own_symbols)
            for source in signature.versions:
                texts.update(source.after, source.near)
                if source.function:
                    symbols.add(source.function)
                if source.variable:
                    symbols.add(source.variable)

        self.text_searcher = TextSearcher(texts)
        self.reader = NativeFileReader(symbols)

    def candidates(self, found: set[str], named: str | None) -> list[Signature]:
        """Return the signatures for which there is any evidence, each original before its forks.

        ``found`` are the texts and symbols in a file. ``named`` is the library of the file's name.
        """
        names = {named}
        for evidence in found:
            names.update(self._libraries_by_evidence.get(evidence, ()))
        return [signature for name, signature in signatures().items() if name in names]


def shared_index() -> SearchIndex:
    """Return the index, which is built on the first call."""
    # Without the lock, each thread that starts to read a file would build an index of its own.
    with _lock:
        return _build_index(own_signatures())


@functools.lru_cache(maxsize=1)
def _build_index(own: OwnSignatures) -> SearchIndex:
    """Build the index, once for each choice of a project's own signatures."""
    return SearchIndex()
