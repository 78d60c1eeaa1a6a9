"""Work out the number of dynamic symbols from the hash table. ELF does not store that number."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from wheelguard.binary.elf.dynamic import Dynamic
from wheelguard.binary.elf.image import ElfError, Image
from wheelguard.host import limits

_WHAT = "the hash table"
_EM_ALPHA = 0x9026  # Linux does not use the number that pyelftools has under this name

#: The size of a header field, a bucket and an entry of a chain in the GNU hash table.
_ENTRY_SIZE = 4
_HEADER_FIELDS = 4
#: Nearly every chain is shorter than this.
_SHORT_CHAIN = 64


def count_symbols(dynamic: Dynamic) -> int:
    """Return the number of symbols that the hash table shows, or 0 if there is no hash table."""
    if "DT_GNU_HASH" in dynamic.tags:
        return _count_in_gnu_table(dynamic.image, dynamic.offset("DT_GNU_HASH"))
    if "DT_HASH" in dynamic.tags:
        return _count_in_sysv_table(dynamic.image, dynamic.offset("DT_HASH"))
    return 0


def _count_in_sysv_table(image: Image, offset: int) -> int:
    """Return the length of the table's array of chains, which has one entry for each symbol."""
    # These two machines have entries of 64 bits, although the specification says 32.
    is_wide = image.bits == 64 and image.machine in ("EM_S390", _EM_ALPHA)
    header = image.array("u8" if is_wide else "u4", offset, count=2, what=_WHAT)
    _bucket_count, chain_count = header.tolist()
    return int(chain_count)


def _count_in_gnu_table(image: Image, offset: int) -> int:
    """Return the index after the last chain. The symbols are sorted by their chains.

    The table consists of a header, a Bloom filter, the buckets and the chains.
    """
    bucket_count, first_hashed, bloom_words = _entries(image, offset, count=3).tolist()
    buckets_offset = offset + _HEADER_FIELDS * _ENTRY_SIZE + bloom_words * image.word_size
    chains_offset = buckets_offset + bucket_count * _ENTRY_SIZE

    # A bucket holds the index of its chain's first symbol, or 0 if the chain is empty.
    last_start = int(_entries(image, buckets_offset, bucket_count).max(initial=0))
    if last_start == 0 or last_start < first_hashed:
        return int(first_hashed)
    last_chain_offset = chains_offset + (last_start - first_hashed) * _ENTRY_SIZE
    return last_start + _chain_length(image, last_chain_offset)


def _chain_length(image: Image, offset: int) -> int:
    """Return the length of a chain in the GNU hash table. An odd entry ends the chain."""
    entries_in_file = max(len(image.data) - offset, 0) // _ENTRY_SIZE
    # The short attempt comes first, so that the rest of the file is not read for nothing.
    for max_length in (_SHORT_CHAIN, limits.MAX_SYMBOLS):
        is_last = _entries(image, offset, min(entries_in_file, max_length)) & 1
        if is_last.any():
            return int(is_last.argmax()) + 1
    raise ElfError("a chain of the hash table has no end")


def _entries(image: Image, offset: int, count: int) -> npt.NDArray[np.uint32]:
    return image.array("u4", offset, count, _WHAT)
