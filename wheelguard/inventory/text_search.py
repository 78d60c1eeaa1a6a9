"""Find many texts in one pass over a file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from wheelguard.binary.native_file import Buffer
from wheelguard.binary.word_tables import SLOT_BITS, WordTable, every_word

#: A quad is four bytes at an offset that is a multiple of four.
_QUAD_SIZE = 4
#: A run of seven bytes covers a whole quad wherever it starts.
_KEY_SIZE = 7
_KEY_BITS = np.uint64((1 << (8 * _KEY_SIZE)) - 1)
#: 2**32 divided by the golden ratio. The high bits of a product depend on all bits of the quad.
_QUAD_MULTIPLIER = np.uint32(0x9E3779B1)
_QUAD_SHIFT = np.uint32(32 - SLOT_BITS)
#: A column with the distances that a key's first whole quad may have from the key's start.
_SKIPS = np.arange(_QUAD_SIZE, dtype=np.uint8).reshape(-1, 1)

_CHUNK_SIZE = 1 << 18  # small enough for the processor's cache
#: A key that starts in a chunk may end after it, so this many more bytes are read.
_CHUNK_OVERLAP = 16
_MAX_HITS_PER_TEXT = 256

# How rare a byte is among string constants.
_COMMON_LETTERS = b"etaoinsr"
_COMMON_LETTER_SCORE = 0
_LETTER_SCORE = 1
_OTHER_SCORE = 4
#: For each byte of a key, how many of the key's four possible quads include that byte.
_POSITION_WEIGHTS = (1, 2, 3, 4, 3, 2, 1)


class _KeyedText(NamedTuple):
    """A wanted text, and the place of its key."""

    text: str
    encoded: bytes
    key_offset: int


class TextSearcher:
    """Looks for a fixed set of texts. Each character stands for one byte, as in Latin-1.

    A scan searches every file for hundreds of texts, so one search for each text would be too slow.

    Each text has a key: its seven bytes that look rarest. A table lookup for each quad of the file
    finds where a key could be. A second lookup tests the whole key. Only the places that pass both
    tests are compared in Python.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._texts_by_key: dict[int, list[_KeyedText]] = {}
        for keyed in _choose_keys(texts):
            key_bytes = keyed.encoded[keyed.key_offset : keyed.key_offset + _KEY_SIZE]
            key = int.from_bytes(key_bytes, "little")
            self._texts_by_key.setdefault(key, []).append(keyed)

        keys = np.array(list(self._texts_by_key), np.uint64)
        self._keys = WordTable(keys)
        #: By a quad's slot: bit ``n`` says that a key has the quad ``n`` bytes after its start.
        self._quad_flags = np.zeros(1 << SLOT_BITS, np.uint8)
        for skip in range(_QUAD_SIZE):
            quads = (keys >> np.uint64(8 * skip)).astype(np.uint32)
            self._quad_flags[_quad_slots(quads)] |= 1 << skip

    def find(self, data: Buffer, ranges: Iterable[tuple[int, int]]) -> dict[str, list[int]]:
        """Return the offsets at which each text lies wholly inside one of the ranges."""
        hits: dict[str, list[int]] = {}
        for start, end in ranges:
            for text, offset in self._search_range(data, start, end):
                offsets = hits.setdefault(text, [])
                if len(offsets) < _MAX_HITS_PER_TEXT:
                    offsets.append(offset)
        return hits

    def _search_range(self, data: Buffer, start: int, end: int) -> Iterator[tuple[str, int]]:
        """Yield each text that lies wholly inside a range, with its offset."""
        for chunk_start in range(start, end, _CHUNK_SIZE):
            chunk_end = min(chunk_start + _CHUNK_SIZE, end)
            for key_start, key in self._possible_keys(data, chunk_start, chunk_end):
                for text, encoded, key_offset in self._texts_by_key.get(key, ()):
                    text_start = key_start - key_offset
                    text_end = text_start + len(encoded)
                    if text_start < start or text_end > end:
                        continue
                    if data[text_start:text_end] == encoded:
                        yield text, text_start

    def _possible_keys(self, data: Buffer, start: int, end: int) -> Iterator[tuple[int, int]]:
        """Return the file offset and the value of each possible key that starts in a chunk."""
        size = end - start
        chunk = bytes(data[start : end + _CHUNK_OVERLAP]).ljust(size + _CHUNK_OVERLAP, b"\0")
        offsets = self._possible_key_offsets(chunk, size)
        keys = every_word(chunk)[offsets] & _KEY_BITS
        likely = self._keys.may_contain(keys).nonzero()[0]
        return zip((offsets[likely] + start).tolist(), keys[likely].tolist(), strict=True)

    def _possible_key_offsets(self, chunk: bytes, size: int) -> npt.NDArray[np.intp]:
        """Return the offsets below ``size`` at which the quads allow a key to start."""
        # This is the hottest code of the search. take(), compress() and nonzero() on booleans are
        # used because they are faster than indexing with an array.
        quad_count = size // _QUAD_SIZE + 2  # the quad of the last key may lie in the overlap
        quads = np.frombuffer(chunk, "<u4", quad_count)
        flags = self._quad_flags.take(_quad_slots(quads))
        indices = flags.astype(np.bool_).nonzero()[0]
        flags = flags.take(indices)

        # These two arrays have a row for each skip, and a column for each quad with any flag.
        has_flag = (flags & (1 << _SKIPS)).astype(np.bool_)
        offsets = (_QUAD_SIZE * indices - _SKIPS).compress(has_flag.ravel())
        return offsets.compress((offsets >= 0) & (offsets < size))


def _choose_keys(texts: Iterable[str]) -> Iterator[_KeyedText]:
    """Yield each text with the place of its rarest seven bytes."""
    encoded_texts = {text: text.encode("latin-1") for text in texts}
    # All texts are scored in one call, which is faster than a call for each text.
    scores = _rarity_scores(b"".join(encoded_texts.values()))
    start = 0
    for text, encoded in encoded_texts.items():
        if len(encoded) < _KEY_SIZE:
            raise ValueError(f"{text!r} is shorter than {_KEY_SIZE} bytes")
        key_count = len(encoded) - _KEY_SIZE + 1
        key_offset = int(scores[start : start + key_count].argmax())
        yield _KeyedText(text, encoded, key_offset)
        start += len(encoded)


def _rarity_scores(text: bytes) -> npt.NDArray[np.int64]:
    """Score the key at each offset. Keys that are not plain lower-case words score higher."""
    score_by_byte = np.full(256, _OTHER_SCORE)
    score_by_byte[ord("a") : ord("z") + 1] = _LETTER_SCORE
    score_by_byte[list(_COMMON_LETTERS)] = _COMMON_LETTER_SCORE

    text_bytes = np.frombuffer(text, np.uint8)
    scores = score_by_byte[text_bytes]
    # Runs of one byte, such as spaces or zeros, are common in every file.
    repeats_previous_byte = text_bytes[1:] == text_bytes[:-1]
    scores[1:][repeats_previous_byte] = 0
    return np.convolve(scores, _POSITION_WEIGHTS, mode="valid")


def _quad_slots(quads: npt.NDArray[np.uint32]) -> npt.NDArray[np.uint32]:
    slots = quads * _QUAD_MULTIPLIER
    slots >>= _QUAD_SHIFT  # in place, to spare an array
    return slots
