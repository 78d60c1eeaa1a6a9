"""The dynamic symbol table and the relocations that refer to it, as arrays."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import P_FLAGS, SHN_INDICES
from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE, ENUM_ST_VISIBILITY

from wheelguard.binary.elf.dynamic import Dynamic
from wheelguard.binary.elf.hash_table import count_symbols
from wheelguard.binary.elf.image import ElfError, Image, check_count
from wheelguard.binary.elf.records import Segment
from wheelguard.binary.elf.relocations import Relocations
from wheelguard.host import limits

STB_LOCAL = ENUM_ST_INFO_BIND["STB_LOCAL"]
STB_GLOBAL = ENUM_ST_INFO_BIND["STB_GLOBAL"]
STB_WEAK = ENUM_ST_INFO_BIND["STB_WEAK"]
STB_GNU_UNIQUE = ENUM_ST_INFO_BIND["STB_LOOS"]
STT_NOTYPE = ENUM_ST_INFO_TYPE["STT_NOTYPE"]
STT_OBJECT = ENUM_ST_INFO_TYPE["STT_OBJECT"]
STT_COMMON = ENUM_ST_INFO_TYPE["STT_COMMON"]
STT_FUNC = ENUM_ST_INFO_TYPE["STT_FUNC"]
STT_TLS = ENUM_ST_INFO_TYPE["STT_TLS"]
STT_GNU_IFUNC = ENUM_ST_INFO_TYPE["STT_LOOS"]
STV_DEFAULT = ENUM_ST_VISIBILITY["STV_DEFAULT"]
STV_HIDDEN = ENUM_ST_VISIBILITY["STV_HIDDEN"]
STV_PROTECTED = ENUM_ST_VISIBILITY["STV_PROTECTED"]
#: The bit of a symbol's version that marks it as not the default version.
HIDDEN_VERSION = 0x8000

#: The layout of a symbol, by class.
SYMBOL_LAYOUTS = {
    32: np.dtype(
        [
            ("name", "u4"),
            ("value", "u4"),
            ("size", "u4"),
            ("info", "u1"),
            ("other", "u1"),
            ("section", "u2"),
        ]
    ),
    64: np.dtype(
        [
            ("name", "u4"),
            ("info", "u1"),
            ("other", "u1"),
            ("section", "u2"),
            ("value", "u8"),
            ("size", "u8"),
        ]
    ),
}
#: The offset of ``st_other`` in a symbol, by class.
_OTHER_OFFSETS = {32: 13, 64: 5}

# ``st_info`` holds the binding and the type, and ``st_other`` holds the visibility.
_BINDING_SHIFT = 4
_TYPE_BITS = 0xF
_VISIBILITY_BITS = 0x3

_Mask = npt.NDArray[np.bool_]


def _is_bindable(info: int) -> bool:
    """Tell whether glibc binds to a symbol with this ``st_info``."""
    if info >> _BINDING_SHIFT not in (STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE):
        return False
    # The other types are the names of sections and files.
    code_and_data = (STT_NOTYPE, STT_OBJECT, STT_COMMON, STT_TLS, STT_FUNC, STT_GNU_IFUNC)
    return info & _TYPE_BITS in code_and_data


#: The answer for every value of ``st_info``, so that one lookup tests a whole symbol table.
_BINDABLE = np.array([_is_bindable(info) for info in range(256)])


class Symbols:
    """The dynamic symbols of one object. Each array has one element for each symbol.

    A large library has hundreds of thousands of symbols. So they are arrays in place of objects,
    and their names are decoded only when a caller asks for them.
    """

    def __init__(self, dynamic: Dynamic, relocations: Relocations) -> None:
        """Copy the tables into arrays that stay valid after the file is unmapped."""
        image = dynamic.image
        relocated = relocations.symbols
        count = _symbol_count(dynamic, relocated)
        #: The file offset of the symbol table.
        self.offset = dynamic.offset("DT_SYMTAB") if count else 0
        check_count(count, limits.MAX_SYMBOLS, "symbols")
        self.layout = SYMBOL_LAYOUTS[image.bits]
        self._other_offset = _OTHER_OFFSETS[image.bits]
        table = image.array(self.layout, self.offset, count, "the symbol table")

        self.strings = dynamic.strings
        self.strings_offset = dynamic.offset("DT_STRTAB") if self.strings else 0
        #: The offset of the symbol's name in ``strings``.
        self.name = table["name"].astype(np.uint32)
        if count:
            _check_names(self.strings, self.name)
        self.binding: npt.NDArray[np.uint8] = table["info"] >> _BINDING_SHIFT
        self.type: npt.NDArray[np.uint8] = table["info"] & _TYPE_BITS
        self.visibility: npt.NDArray[np.uint8] = table["other"] & _VISIBILITY_BITS
        self.version = _read_versions(dynamic, count)

        is_tls = self.type == STT_TLS
        # A value of 0 is not an address. The linker adds such a symbol for each version.
        # For a thread-local variable the value is an offset in its block, and so may be 0.
        values = table["value"].astype(np.uint64)
        has_address = (values != 0) | is_tls
        defined = has_address & (table["section"] != SHN_INDICES.SHN_UNDEF)
        visible = (self.visibility == STV_DEFAULT) | (self.visibility == STV_PROTECTED)
        writable = is_tls | _is_writable(image, values)
        #: Other objects can bind to the symbol.
        self.exported: _Mask = defined & visible & _BINDABLE.take(table["info"])
        #: The symbol is an exported variable that can change after loading.
        self.mutable: _Mask = self.exported & writable
        self._is_small: _Mask = table["size"] < image.word_size
        #: A relocation makes the loader look the symbol up, even if this object defines it.
        self.referenced = self._non_local(relocated) & visible
        #: The symbol is a thread-local variable that this object accesses at a fixed offset.
        self.initial_exec = self._non_local(relocations.initial_exec)
        self._tls_descriptors = relocations.tls_descriptors
        self._selections: dict[bytes, frozenset[str]] = {}

    def _non_local(self, indices: npt.NDArray[np.intp]) -> _Mask:
        """Return a mask of the symbols that have one of these indices and are not local."""
        mask = np.zeros(len(self.name), np.bool_)
        # An object without a symbol table may still have relocations for the index 0.
        if len(mask):
            mask[indices] = self.binding[indices] != STB_LOCAL
        return mask

    @cached_property
    def names(self) -> npt.NDArray[np.object_]:
        """Each symbol's name. Latin-1 keeps every byte as it is in the file."""
        text = self.strings.decode("latin-1")
        find = text.find  # looked up once, because the next loop runs for every symbol
        names = np.empty(len(self.name), object)
        names[:] = [text[start : find("\0", start)] for start in self.name.tolist()]
        return names

    def select(self, mask: _Mask) -> frozenset[str]:
        """Return the names of the symbols for which a mask is true."""
        key = np.packbits(mask).tobytes()  # different callers often pass equal masks
        if key not in self._selections:
            # For an empty selection, the names need not be decoded at all.
            selected = self.names[mask].tolist() if mask.any() else []
            self._selections[key] = frozenset(selected)
        return self._selections[key]

    def visibility_offsets(self, names: Container[str]) -> tuple[int, ...]:
        """Return the file offset of ``st_other`` for each export that has one of these names."""
        offsets = []
        for index in np.flatnonzero(self.exported).tolist():
            if self.names[index] in names:
                offsets.append(self.offset + index * self.layout.itemsize + self._other_offset)
        return tuple(offsets)

    @cached_property
    def exports(self) -> frozenset[str]:
        """The names that other objects can bind to."""
        return self.select(self.exported)

    @cached_property
    def references(self) -> frozenset[str]:
        """The names that the loader looks up."""
        return self.select(self.referenced)

    @cached_property
    def imports(self) -> frozenset[str]:
        """The references that the object does not define itself."""
        return self.select(self.referenced & ~self.exported)

    @cached_property
    def variables(self) -> frozenset[str]:
        """The exports that can change after loading."""
        return self.select(self.mutable)

    @cached_property
    def small_variables(self) -> frozenset[str]:
        """The variables that are too small to hold a pointer."""
        return self.select(self.mutable & self._is_small)

    @cached_property
    def unique(self) -> frozenset[str]:
        """The exports that have a single instance in the whole process."""
        return self.select(self.exported & (self.binding == STB_GNU_UNIQUE))

    @cached_property
    def unique_variables(self) -> frozenset[str]:
        """The variables that have a single instance in the whole process."""
        return self.select(self.mutable & (self.binding == STB_GNU_UNIQUE))

    @cached_property
    def static_tls(self) -> frozenset[str]:
        """The references that put their provider's thread-local block into static TLS."""
        return self.select(self.initial_exec)

    @cached_property
    def tls_descriptors(self) -> frozenset[str]:
        """The references that put their provider's block into static TLS if there is room."""
        if len(self._tls_descriptors) == 0:
            return frozenset()
        return self.select(self._non_local(self._tls_descriptors))

    @cached_property
    def strong_exports(self) -> frozenset[str]:
        """The strong exports. Templates and inline functions have weak exports."""
        return self.select(self.exported & (self.binding == STB_GLOBAL))


def _symbol_count(dynamic: Dynamic, relocated: npt.NDArray[np.intp]) -> int:
    """Return the length of the symbol table, given the indices that relocations use."""
    if "DT_SYMTAB" not in dynamic.tags:
        if len(relocated):
            raise ElfError("there are relocations but no symbol table")
        return 0
    # The hash table of an object that exports nothing may not cover the imports.
    highest_index = int(relocated.max(initial=0))
    return max(count_symbols(dynamic), highest_index + 1)


def _read_versions(dynamic: Dynamic, count: int) -> npt.NDArray[np.uint16]:
    """Return each symbol's version index. The index 1 means that the symbol has no version."""
    if "DT_VERSYM" not in dynamic.tags:
        return np.ones(count, np.uint16)
    table = dynamic.image.array("u2", dynamic.offset("DT_VERSYM"), count, "the version table")
    return table.astype(np.uint16)


def _check_names(strings: bytes, name_offsets: npt.NDArray[np.uint32]) -> None:
    """Reject names that lie outside the string table, or overlap enough to exhaust memory."""
    if strings.find(b"\0", int(name_offsets.max())) < 0:
        raise ElfError("a symbol's name lies outside the string table")

    # A name that has bytes of its own costs no more than the string table does. So only the names
    # that may share their bytes with the name before them are measured, which is slow.
    starts = np.sort(name_offsets)
    earlier_starts = starts[:-1]
    later_starts = starts[1:]
    byte_before = np.frombuffer(strings, np.uint8).take(later_starts.astype(np.intp) - 1)
    is_tail = byte_before != 0
    is_repeated = later_starts == earlier_starts

    bytes_left = limits.MB + limits.MAX_NAME_SHARING * len(strings)
    for start in later_starts[is_tail | is_repeated].tolist():
        bytes_left -= strings.find(b"\0", start) - start
        if bytes_left < 0:
            raise ElfError("the symbol names overlap too much")


def _is_writable(image: Image, addresses: npt.NDArray[np.uint64]) -> _Mask:
    """Return a mask of the addresses that can be written to once the object is loaded."""
    writable = np.zeros(len(addresses), np.bool_)
    for segment in image.segments("PT_LOAD"):
        writable[_is_inside(addresses, segment)] = bool(segment.p_flags & P_FLAGS.PF_W)
    # The loader makes this part of a writable segment read-only after the relocations.
    for segment in image.segments("PT_GNU_RELRO"):
        writable[_is_inside(addresses, segment)] = False
    return writable


def _is_inside(addresses: npt.NDArray[np.uint64], segment: Segment) -> _Mask:
    # The segment's end is not computed, because in a damaged file it may not fit into 64 bits.
    start = np.uint64(segment.p_vaddr)
    return (addresses >= start) & (addresses - start < np.uint64(segment.p_memsz))
