"""Find a fixed set of names in a file's symbol tables, without decoding the other names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import SHN_INDICES

from wheelguard.binary.elf.image import Image
from wheelguard.binary.elf.reader import Elf
from wheelguard.binary.elf.symbols import STB_GLOBAL, SYMBOL_LAYOUTS
from wheelguard.binary.native_file import Buffer, Definition, SymbolMatches
from wheelguard.binary.word_tables import WORD_SIZE, Words, WordTable, every_word

#: C++ names share their first bytes, so long names are told apart by their first three words.
_HEAD_WORDS = 3
_HEAD_SIZE = _HEAD_WORDS * WORD_SIZE

_LOW_BIT_OF_EACH_BYTE = np.uint64(0x0101010101010101)
_HIGH_BIT_OF_EACH_BYTE = np.uint64(0x8080808080808080)


class SymbolSearcher:
    """Looks for a fixed set of symbol names.

    A symbol table may have millions of entries, so a loop in Python would be too slow. NumPy first
    rejects nearly all names by their first bytes, and only the few that are left are compared.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {name.encode(): name for name in names}
        self._max_length = max(len(name) for name in self._names)

        heads = b"".join(name[:_HEAD_SIZE].ljust(_HEAD_SIZE, b"\0") for name in self._names)
        first, second, third = np.frombuffer(heads, "<u8").reshape(-1, _HEAD_WORDS).T
        is_short = np.array([len(name) < _HEAD_SIZE for name in self._names])
        self._first_words = WordTable(_cut_at_nul(first))
        self._first_words_of_short_names = WordTable(_cut_at_nul(first[is_short]))
        self._heads = WordTable(_combine(first, second, third))

    def find(self, elf: Elf, image: Image) -> SymbolMatches:
        """Search the dynamic symbols, and then the full table if the file is not stripped."""
        matches = SymbolMatches()
        symbols = elf.symbols
        table = image.array(symbols.layout, symbols.offset, len(symbols.name), "the symbol table")
        name_offsets = _name_offsets(table, symbols.strings_offset, len(symbols.strings))
        for index, name in self._search(image.data, name_offsets):
            if symbols.exported[index]:
                matches.exported.add(name)
                if symbols.binding[index] == STB_GLOBAL:
                    matches.strong.add(name)
                matches.defined[name] = _definition(table[index])
            elif table[index]["section"] == SHN_INDICES.SHN_UNDEF:
                matches.imported.add(name)

        for name, definition in self._search_symtab(image):
            matches.defined.setdefault(name, definition)
        return matches

    def _search_symtab(self, image: Image) -> Iterator[tuple[str, Definition]]:
        """Yield the wanted definitions in ``.symtab``. A damaged table is ignored."""
        sections = {section.name: section for section in image.sections}
        symbols = sections.get(b".symtab")
        strings = sections.get(b".strtab")
        if symbols is None or strings is None:
            return
        if max(symbols.end, strings.end) > len(image.data):
            return

        layout = SYMBOL_LAYOUTS[image.bits]
        table = image.array(layout, symbols.offset, symbols.size // layout.itemsize, ".symtab")
        name_offsets = _name_offsets(table, strings.offset, strings.size)
        for index, name in self._search(image.data, name_offsets):
            if table[index]["section"] != SHN_INDICES.SHN_UNDEF:
                yield name, _definition(table[index])

    def _search(
        self, data: Buffer, name_offsets: npt.NDArray[np.intp]
    ) -> Iterator[tuple[int, str]]:
        """Yield the index and name of each wanted symbol, given the file offsets of all names."""
        indices = self._candidates(data, name_offsets)
        for index, offset in zip(indices.tolist(), name_offsets[indices].tolist(), strict=True):
            name, _, _ = bytes(data[offset : offset + self._max_length + 1]).partition(b"\0")
            if name in self._names:
                yield index, self._names[name]

    def _candidates(self, data: Buffer, name_offsets: npt.NDArray[np.intp]) -> npt.NDArray[np.intp]:
        """Return the indices of the wanted symbols, and of a few others."""
        # A name too close to the end of the file cannot be read as words, so it is a candidate.
        last_offset = len(data) - _HEAD_SIZE
        near_the_end = np.flatnonzero(name_offsets > last_offset)
        if last_offset < 0:
            return near_the_end

        words = every_word(data)
        offsets = np.minimum(name_offsets, last_offset)
        first_words = _cut_at_nul(words[offsets])
        indices = np.flatnonzero(self._first_words.may_contain(first_words))

        # The second test reads three words, so it runs only for the names that passed the first.
        offsets = offsets[indices]
        heads = _combine(words[offsets], words[offsets + WORD_SIZE], words[offsets + 2 * WORD_SIZE])
        may_be_long = self._heads.may_contain(heads)
        # The head of a short name includes the start of the next name, so its first word decides.
        may_be_short = self._first_words_of_short_names.may_contain(first_words[indices])
        return np.concatenate([near_the_end, indices[may_be_long | may_be_short]])


def _name_offsets(
    table: npt.NDArray[Any], strings_offset: int, strings_size: int
) -> npt.NDArray[np.intp]:
    """Return the file offset of each symbol's name. No offset lies past the string table's end."""
    return np.minimum(table["name"].astype(np.intp), strings_size) + strings_offset


def _cut_at_nul(words: Words) -> Words:
    """Clear everything after the first zero byte of each little-endian word."""
    # The lowest set bit of the result is the high bit of the first zero byte.
    mask = (words - _LOW_BIT_OF_EACH_BYTE) & ~words & _HIGH_BIT_OF_EACH_BYTE
    # This sets all bits up to that bit, or all 64 bits if the word has no zero byte.
    # Both steps work in place, to spare two more arrays.
    mask ^= mask - np.uint64(1)
    mask &= words
    return np.asarray(mask)


def _combine(first: Words, second: Words, third: Words) -> Words:
    """Hash three words into one. The factors are arbitrary primes."""
    return np.asarray(first + second * np.uint64(31) + third * np.uint64(1021))


def _definition(symbol: Any) -> Definition:
    return Definition(address=int(symbol["value"]), size=int(symbol["size"]))
