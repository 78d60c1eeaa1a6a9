"""The relocation tables, and what they say about thread-local storage and constructors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import numpy.typing as npt
from elftools.elf.enums import ENUM_D_TAG

from wheelguard.binary.elf.dynamic import Dynamic, DynamicTag
from wheelguard.binary.elf.image import ElfError, check_count
from wheelguard.host import limits

#: By machine, the relocation types that access a thread-local variable at a fixed offset.
#: They are numbers because pyelftools has no names for several of them.
_INITIAL_EXEC: dict[str, tuple[int, ...]] = {
    "EM_386": (14, 37),
    "EM_PPC": (73,),
    "EM_PPC64": (73,),
    "EM_S390": (56,),
    "EM_ARM": (19,),
    "EM_X86_64": (18,),
    "EM_AARCH64": (1030,),
    "EM_RISCV": (10, 11),
    "EM_LOONGARCH": (10, 11),
}
#: By machine, the types for a TLS descriptor. Its variable gets static TLS only if there is room.
_DESCRIPTORS: dict[str, tuple[int, ...]] = {
    "EM_386": (41,),
    "EM_ARM": (13,),
    "EM_X86_64": (36,),
    "EM_AARCH64": (1031,),
    "EM_RISCV": (12,),
    "EM_LOONGARCH": (13, 14),
}
_MAX_CONSTRUCTORS = 10_000
#: By class, how many low bits of ``r_info`` hold the type. The high bits hold the symbol's index.
_TYPE_BITS = {32: 8, 64: 32}
#: A relocation has an address and an info word. In some tables it also has an addend.
_WORDS_WITHOUT_ADDEND = 2
_WORDS_WITH_ADDEND = 3
#: The columns of a table.
_ADDRESS = 0
_INFO = 1


class _RelocationTable(NamedTuple):
    """The tags that describe one relocation table, and the size of its entries."""

    address_tag: DynamicTag
    size_tag: DynamicTag
    words_per_entry: int


class Relocations:
    """The relocations of one object, as arrays."""

    def __init__(self, dynamic: Dynamic) -> None:
        #: One row for each relocation: the address, the info and, in some tables, the addend.
        #: A table may have millions of rows, so these are views of the file and not copies.
        self._tables = _read_tables(dynamic)
        infos = [table[:, _INFO] for table in self._tables]
        info = np.concatenate([np.empty(0, np.uint64), *infos])
        self._type_bits = _TYPE_BITS[dynamic.image.bits]
        #: The index of the symbol of each relocation that has one.
        self.symbols = self._symbols_of(info[info >= 1 << self._type_bits])

        machine = dynamic.image.machine
        types = info & np.uint64((1 << self._type_bits) - 1)
        #: The symbols that must lie in static TLS. Symbol 0 stands for the object's own block.
        self.initial_exec = self._symbols_with(info, types, _INITIAL_EXEC.get(machine, ()))
        #: The symbols that are accessed through a TLS descriptor, in the same form.
        self.tls_descriptors = self._symbols_with(info, types, _DESCRIPTORS.get(machine, ()))

    def _symbols_of(self, info: npt.NDArray[np.uint64]) -> npt.NDArray[np.intp]:
        return (info >> np.uint64(self._type_bits)).astype(np.intp)

    def _symbols_with(
        self,
        info: npt.NDArray[np.uint64],
        types: npt.NDArray[np.uint64],
        wanted_types: tuple[int, ...],
    ) -> npt.NDArray[np.intp]:
        """Return the symbol of each relocation that has one of the wanted types."""
        if not wanted_types:
            return np.empty(0, np.intp)
        return self._symbols_of(np.concatenate([info[types == wanted] for wanted in wanted_types]))

    def addends_in(self, start: int, size: int) -> list[int]:
        """Return the addends of the relocations without a symbol in a range of addresses."""
        addends = []
        for table in self._tables:
            if table.shape[1] == _WORDS_WITHOUT_ADDEND:
                continue
            # The numbers are unsigned, so an address before the range has a huge distance.
            distances = table[:, _ADDRESS] - np.uint64(start)
            [indices] = (distances < np.uint64(size)).nonzero()
            for _address, info, addend in table[indices].tolist():
                if info >> self._type_bits == 0:
                    addends.append(addend)
        return addends


def _read_tables(dynamic: Dynamic) -> list[npt.NDArray[np.uint64]]:
    """Return the relocation tables, with one row for each relocation."""
    image = dynamic.image
    tables = []
    total = 0
    for table in _possible_tables(dynamic):
        size = dynamic.tags.get(table.size_tag)
        if table.address_tag not in dynamic.tags or not size:
            continue
        count = size // (image.word_size * table.words_per_entry)
        offset = dynamic.offset(table.address_tag)
        words = image.words(offset, count * table.words_per_entry, "a relocation table")
        total += count
        check_count(total, limits.MAX_RELOCATIONS, "relocations")
        tables.append(words.reshape(count, table.words_per_entry).astype(np.uint64, copy=False))
    return tables


def _possible_tables(dynamic: Dynamic) -> list[_RelocationTable]:
    if dynamic.tags.get("DT_PLTREL") == ENUM_D_TAG["DT_RELA"]:
        plt_words = _WORDS_WITH_ADDEND
    else:
        plt_words = _WORDS_WITHOUT_ADDEND
    return [
        _RelocationTable("DT_REL", "DT_RELSZ", _WORDS_WITHOUT_ADDEND),
        _RelocationTable("DT_RELA", "DT_RELASZ", _WORDS_WITH_ADDEND),
        _RelocationTable("DT_JMPREL", "DT_PLTRELSZ", plt_words),
    ]


def find_constructors(dynamic: Dynamic, relocations: Relocations) -> tuple[int, ...]:
    """Return the file offsets of the functions that run when the object is loaded."""
    offsets = []
    for address in _constructor_addresses(dynamic, relocations):
        offset = dynamic.image.find_offset(address)
        if offset:
            offsets.append(offset)
    return tuple(sorted(offsets))


def _constructor_addresses(dynamic: Dynamic, relocations: Relocations) -> set[int]:
    image = dynamic.image
    start = dynamic.tags.get("DT_INIT_ARRAY")
    count = min(dynamic.tags.get("DT_INIT_ARRAYSZ", 0) // image.word_size, _MAX_CONSTRUCTORS)
    if start is None or not count:
        return set()
    try:
        stored = image.words(dynamic.offset("DT_INIT_ARRAY"), count, "the list of constructors")
    except ElfError:  # a packed file has no readable constructors, but is not corrupt
        return set()

    # A linker may leave the array empty, and give each address as the addend of a relocation.
    relocated = relocations.addends_in(start, count * image.word_size)
    return {*stored.tolist(), *relocated} - {0}
