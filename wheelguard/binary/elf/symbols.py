"""The dynamic symbol table and the relocations that refer to it, as arrays."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import P_FLAGS, SHN_INDICES
from elftools.elf.enums import ENUM_ST_INFO_BIND, ENUM_ST_INFO_TYPE, ENUM_ST_VISIBILITY

from wheelguard.binary.elf.dynamic import Dynamic
from wheelguard.binary.elf.image import ElfError, Image, check_limit
from wheelguard.binary.elf.relocations import Relocations
from wheelguard.host import limits

STB_LOCAL = ENUM_ST_INFO_BIND["STB_LOCAL"]
STB_GLOBAL = ENUM_ST_INFO_BIND["STB_GLOBAL"]
STB_WEAK = ENUM_ST_INFO_BIND["STB_WEAK"]
STB_GNU_UNIQUE = ENUM_ST_INFO_BIND["STB_LOOS"]
STT_FUNC = ENUM_ST_INFO_TYPE["STT_FUNC"]
STT_TLS = ENUM_ST_INFO_TYPE["STT_TLS"]
STT_GNU_IFUNC = ENUM_ST_INFO_TYPE["STT_LOOS"]
STV_DEFAULT = ENUM_ST_VISIBILITY["STV_DEFAULT"]
STV_HIDDEN = ENUM_ST_VISIBILITY["STV_HIDDEN"]
STV_PROTECTED = ENUM_ST_VISIBILITY["STV_PROTECTED"]
#: The bit of a symbol's version that marks it as not the default version.
HIDDEN_VERSION = 0x8000
_EM_ALPHA = 0x9026  # Linux does not use the number that pyelftools has under this name

_DATA_TYPES = [ENUM_ST_INFO_TYPE[name] for name in ("STT_NOTYPE", "STT_OBJECT", "STT_COMMON")]
#: By ``st_info``, whether glibc binds to such a symbol. It ignores section and file names.
_BINDABLE = np.array(
    [
        info >> 4 in (STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE)
        and info & 0xF in (*_DATA_TYPES, STT_TLS, STT_FUNC, STT_GNU_IFUNC)
        for info in range(256)
    ]
)

_Mask = npt.NDArray[np.bool_]

_HEAD = [("name", "u4")]
_KIND = [("info", "u1"), ("other", "u1"), ("section", "u2")]
SYMBOL_LAYOUTS = {
    32: np.dtype([*_HEAD, ("value", "u4"), ("size", "u4"), *_KIND]),
    64: np.dtype([*_HEAD, *_KIND, ("value", "u8"), ("size", "u8")]),
}


class Symbols:
    """The dynamic symbols of one object. Each array has one element for each symbol."""

    def __init__(self, dynamic: Dynamic, relocations: Relocations) -> None:
        """Copy the tables into arrays that stay valid after the file is unmapped."""
        image = dynamic.image
        relocated = relocations.symbol[relocations.symbol != 0]
        count = self.offset = 0
        if "DT_SYMTAB" in dynamic.tags:
            count = max(_count_symbols(dynamic), int(relocated.max(initial=0)) + 1)
            self.offset = dynamic.offset("DT_SYMTAB")
        elif len(relocated):
            raise ElfError("there are relocations but no symbol table")
        check_limit(limits.MAX_SYMBOLS, count, "symbols")
        self.layout = SYMBOL_LAYOUTS[image.bits]
        table = image.array(self.layout, self.offset, count, "the symbol table")

        self.strings = dynamic.strings
        self.strings_offset = dynamic.offset("DT_STRTAB") if self.strings else 0
        self.name = table["name"].astype(np.uint32)
        if count:
            _check_names(self.strings, self.name)
        self.binding: npt.NDArray[np.uint8] = table["info"] >> 4
        self.type: npt.NDArray[np.uint8] = table["info"] & 0xF
        self.visibility: npt.NDArray[np.uint8] = table["other"] & 3
        self.version = np.ones(count, np.uint16)
        if "DT_VERSYM" in dynamic.tags:
            at = dynamic.offset("DT_VERSYM")
            self.version[:] = image.array("u2", at, count, "the version table")

        # A value of 0 is not an address. The linker adds such a symbol for each version.
        has_address = (table["value"] != 0) | (self.type == STT_TLS)
        defined = has_address & (table["section"] != SHN_INDICES.SHN_UNDEF)
        visible = (self.visibility == STV_DEFAULT) | (self.visibility == STV_PROTECTED)
        writable = (self.type == STT_TLS) | _is_writable(image, table["value"])
        #: Other objects can bind to the symbol.
        self.exported: _Mask = defined & visible & _BINDABLE.take(table["info"])
        #: The symbol is an exported variable that can change after loading.
        self.mutable: _Mask = self.exported & writable
        self._is_small: _Mask = table["size"] < image.bits // 8
        #: A relocation makes the loader look the symbol up, even if this object defines it.
        self.referenced = self._non_local(relocated) & visible
        #: The symbol is a thread-local variable that this object accesses at a fixed offset.
        self.initial_exec = self._non_local(relocations.initial_exec[: None if count else 0])
        self._tls_descriptors = relocations.tls_descriptors[: None if count else 0]
        self._selections: dict[bytes, frozenset[str]] = {}

    def _non_local(self, indices: npt.NDArray[np.intp]) -> _Mask:
        mask = np.zeros(len(self.name), np.bool_)
        mask[indices] = self.binding[indices] != STB_LOCAL
        return mask

    @cached_property
    def names(self) -> npt.NDArray[np.object_]:
        """Each symbol's name. Latin-1 keeps every byte as it is in the file."""
        text = self.strings.decode("latin-1")
        end = text.find
        names = np.empty(len(self.name), object)
        names[:] = [text[at : end("\0", at)] for at in self.name.tolist()]
        return names

    def select(self, mask: _Mask) -> frozenset[str]:
        """Return the names of the symbols for which a mask is true."""
        key = np.packbits(mask).tobytes()  # different callers often pass equal masks
        if key not in self._selections:
            self._selections[key] = frozenset(self.names[mask].tolist() if mask.any() else ())
        return self._selections[key]

    def visibility_offsets(self, names: Container[str]) -> tuple[int, ...]:
        """Return the file offset of ``st_other`` for each export that has one of these names."""
        first = self.offset + (5 if self.layout is SYMBOL_LAYOUTS[64] else 13)
        indices = (i for i in self.exported.nonzero()[0].tolist() if self.names[i] in names)
        return tuple(first + index * self.layout.itemsize for index in indices)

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
        """The references that put that block into static TLS if there is room."""
        indices = self._tls_descriptors
        return self.select(self._non_local(indices)) if len(indices) else frozenset()

    @cached_property
    def strong_exports(self) -> frozenset[str]:
        """The strong exports. Templates and inline functions have weak exports."""
        return self.select(self.exported & (self.binding == STB_GLOBAL))


def _check_names(strings: bytes, names: npt.NDArray[np.uint32]) -> None:
    """Reject names that lie outside the string table, or overlap enough to exhaust memory."""
    if strings.find(b"\0", int(names.max())) < 0:
        raise ElfError("a symbol's name lies outside the string table")
    starts = np.sort(names)
    is_inside = np.frombuffer(strings, np.uint8).take(starts[1:].astype(np.intp) - 1) != 0
    left = limits.MB + limits.MAX_NAME_SHARING * len(strings)
    for at in starts[1:][is_inside | (starts[1:] == starts[:-1])].tolist():
        if (left := left - (strings.find(b"\0", at) - at)) < 0:
            raise ElfError("the symbol names overlap too much")


def _is_writable(image: Image, addresses: npt.NDArray[np.uint64]) -> _Mask:
    writable = np.zeros(len(addresses), np.bool_)
    for segment in (*image.segments("PT_LOAD"), *image.segments("PT_GNU_RELRO")):
        start = np.uint64(segment.p_vaddr)
        inside = (addresses >= start) & (addresses - start < np.uint64(segment.p_memsz))
        writable[inside] = segment.p_type == "PT_LOAD" and bool(segment.p_flags & P_FLAGS.PF_W)
    return writable


def _count_symbols(dynamic: Dynamic) -> int:
    """Work out the number of symbols from the hash table. ELF does not store that number."""
    image, what = dynamic.image, "the hash table"
    if "DT_GNU_HASH" in dynamic.tags:
        at = dynamic.offset("DT_GNU_HASH")
        bucket_count, first, bloom_words = image.array("u4", at, 3, what).tolist()
        buckets = at + 16 + bloom_words * image.bits // 8
        last = int(image.array("u4", buckets, bucket_count, what).max(initial=0))
        if last < max(first, 1):
            return int(first)
        return last + _chain_length(image, buckets + 4 * (bucket_count + last - first))
    if "DT_HASH" in dynamic.tags:
        wide = image.bits == 64 and image.machine in ("EM_S390", _EM_ALPHA)
        return int(image.array("u8" if wide else "u4", dynamic.offset("DT_HASH"), 2, what)[1])
    return 0


def _chain_length(image: Image, at: int) -> int:
    """Return the length of a chain in the GNU hash table. An odd word ends the chain."""
    room = max(len(image.data) - at, 0) // 4
    for limit in (64, limits.MAX_SYMBOLS):
        ends = image.array("u4", at, min(room, limit), "the hash table") & 1
        if ends.any():
            return int(ends.argmax()) + 1
    raise ElfError("a chain of the hash table has no end")
