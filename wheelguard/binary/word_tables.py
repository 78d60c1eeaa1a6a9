"""Hash tables of 64-bit words, with which a search rejects most places of a file at once.

A table has no keys, only one flag for each slot. So a lookup may say yes to a word that was never
added, and the caller must still compare the bytes. A lookup never says no to a word that was added.
"""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from wheelguard.binary.native_file import Buffer

WORD_SIZE = 8
#: A table has ``2 ** SLOT_BITS`` slots.
SLOT_BITS = 18

#: 2**64 divided by the golden ratio. The high bits of a product depend on all bits of the key.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(64 - SLOT_BITS)

Words = npt.NDArray[np.uint64]


def every_word(data: Buffer) -> Words:
    """Return a view with the eight bytes that start at each offset. Nothing is copied."""
    count = len(data) - WORD_SIZE + 1
    return np.ndarray(shape=(count,), dtype="<u8", buffer=data, strides=(1,))


class WordTable:
    """A set of words that can be asked about a whole array at once."""

    def __init__(self, words: Words) -> None:
        self._is_used = np.zeros(1 << SLOT_BITS, np.bool_)
        self._is_used[_slots(words)] = True

    def may_contain(self, words: Words) -> npt.NDArray[np.bool_]:
        """Return a mask that is true for the words in the table, and for few other words."""
        return self._is_used.take(_slots(words))


def _slots(words: Words) -> npt.NDArray[np.intp]:
    return ((words * _HASH_MULTIPLIER) >> _HASH_SHIFT).astype(np.intp)
