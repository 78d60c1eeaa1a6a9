"""The relocation tables, and what they say about thread-local storage and constructors."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
from elftools.elf.enums import ENUM_D_TAG

from wheelguard.binary.elf.dynamic import Dynamic
from wheelguard.binary.elf.image import ElfError, check_limit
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
#: Likewise, the types for a TLS descriptor. It gets static TLS only if there is room.
_DESCRIPTORS: dict[str, tuple[int, ...]] = {
    "EM_386": (41,),
    "EM_ARM": (13,),
    "EM_X86_64": (36,),
    "EM_AARCH64": (1031,),
    "EM_RISCV": (12,),
    "EM_LOONGARCH": (13, 14),
}
_MAX_CONSTRUCTORS = 10_000


class Relocations:
    """The relocations of one object, as arrays. In a table without addends, each addend is 0."""

    def __init__(self, dynamic: Dynamic) -> None:
        self.address, info, self.addend = _read_tables(dynamic).T
        shift = np.uint64(32 if dynamic.image.bits == 64 else 8)
        kind = info & ((np.uint64(1) << shift) - np.uint64(1))
        self.symbol = (info >> shift).astype(np.intp)

        def symbols_of(types: dict[str, tuple[int, ...]]) -> npt.NDArray[np.intp]:
            found = (self.symbol[kind == each] for each in types.get(dynamic.image.machine, ()))
            return np.concatenate([self.symbol[:0], *found])

        #: The symbols that must lie in static TLS. Symbol 0 stands for the object's own block.
        self.initial_exec = symbols_of(_INITIAL_EXEC)
        #: The symbols that are accessed through a TLS descriptor, in the same form.
        self.tls_descriptors = symbols_of(_DESCRIPTORS)


def _read_tables(dynamic: Dynamic) -> npt.NDArray[np.uint64]:
    """Return the address, info and addend of each relocation in all tables."""
    image, tags, word = dynamic.image, dynamic.tags, dynamic.image.bits // 8
    tables = [np.zeros((0, 3), np.uint64)]
    plt_has_addends = tags.get("DT_PLTREL") == ENUM_D_TAG["DT_RELA"]
    for tag, size, words in (
        ("DT_REL", "DT_RELSZ", 2),
        ("DT_RELA", "DT_RELASZ", 3),
        ("DT_JMPREL", "DT_PLTRELSZ", 3 if plt_has_addends else 2),
    ):
        if tag in tags and tags.get(size):
            count = tags[size] // (word * words)
            rows = image.array(f"u{word}", dynamic.offset(tag), count * words, "a relocation table")
            check_limit(limits.MAX_RELOCATIONS, sum(map(len, tables)) + count, "relocations")
            rows = rows.reshape(-1, words).astype(np.uint64, copy=False)
            tables.append(rows if words == 3 else np.pad(rows, ((0, 0), (0, 1))))
    return np.concatenate(tables)


def find_constructors(dynamic: Dynamic, relocations: Relocations) -> tuple[int, ...]:
    """Return the file offsets of the functions that run when the object is loaded."""
    image, word = dynamic.image, dynamic.image.bits // 8
    start = dynamic.tags.get("DT_INIT_ARRAY")
    count = min(dynamic.tags.get("DT_INIT_ARRAYSZ", 0) // word, _MAX_CONSTRUCTORS)
    if start is None or not count:
        return ()
    try:
        stored = image.array(f"u{word}", dynamic.offset("DT_INIT_ARRAY"), count, "").tolist()
    except ElfError:  # a packed file has no readable constructors, but is not corrupt
        return ()
    inside = relocations.address - np.uint64(start) < np.uint64(count * word)
    addresses = {*stored, *relocations.addend[inside & (relocations.symbol == 0)].tolist()} - {0}
    return tuple(sorted(filter(None, map(image.find_offset, addresses))))
