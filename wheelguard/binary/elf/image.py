"""The headers and segments of an ELF file, with bounds-checked access to its bytes.

pyelftools gives the constants. Its ``ELFFile`` is not used, because that class needs valid section
headers, which packed files lack, and trusts the sizes and counts in the file.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import P_FLAGS
from elftools.elf.enums import ENUM_E_MACHINE, ENUM_P_TYPE_BASE

from wheelguard.binary import magic
from wheelguard.binary.elf.records import Header, Segment, layouts_for, segment_from
from wheelguard.binary.memory_image import Region, Section
from wheelguard.binary.native_file import Buffer, FormatError, System
from wheelguard.host import limits

SegmentType = Literal["PT_LOAD", "PT_DYNAMIC", "PT_TLS", "PT_GNU_RELRO", "PT_GNU_STACK"]

# The offsets of the two bytes that say how to read the rest of the file, and their values.
_EI_CLASS = 4
_EI_DATA = 5
_BITS_BY_CLASS = {1: 32, 2: 64}
_ELFDATA2LSB = 1
_ELFDATA2MSB = 2

_PAGE_SIZE = 4096
_ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_386": "i686", "EM_AARCH64": "aarch64"}
_MAX_SECTION_NAME = 32  # longer than any name that wheelguard looks for
_MACHINE_NAMES = {number: name for name, number in ENUM_E_MACHINE.items()}


class ElfError(FormatError):
    """The bytes are not a well-formed ELF object."""


def check_count(count: int, limit: int, what: str) -> None:
    """Raise :class:`ElfError` if a count is above its limit."""
    if count > limit:
        raise ElfError(f"the file has more than {limit:,} {what}")


class Image:
    """An ELF file of either class and either byte order.

    The methods that take ``what`` raise :class:`ElfError` if the bytes lie outside the file.
    ``what`` names those bytes in the message.
    """

    system: System = "linux"

    def __init__(self, data: Buffer) -> None:
        if data[: magic.MAGIC_SIZE] != magic.ELF:
            raise ElfError("not an ELF file")
        if not _has_known_encoding(data):
            raise ElfError("unknown ELF class or byte order")
        self.data = data
        self.bits = _BITS_BY_CLASS[data[_EI_CLASS]]
        #: The size of an address in bytes.
        self.word_size = self.bits // 8
        self.little_endian = data[_EI_DATA] == _ELFDATA2LSB
        self.layouts = layouts_for(little_endian=self.little_endian, bits=self.bits)

        self.header = Header(*self.record(self.layouts.header, offset=0, what="the ELF header"))
        #: A name such as ``EM_X86_64``, or a number if pyelftools has no name for the machine.
        self.machine: Any = _MACHINE_NAMES.get(self.header.e_machine, self.header.e_machine)
        self.architecture = _ARCHITECTURES.get(self.machine, str(self.machine))
        self._segments_by_type: dict[int, list[Segment]] = {}
        for segment in self._read_program_headers():
            self._segments_by_type.setdefault(segment.p_type, []).append(segment)
        for segment in self.segments("PT_LOAD"):
            self._check_range(segment.p_offset, segment.p_filesz, "a loadable segment")

    def segments(self, segment_type: SegmentType) -> Sequence[Segment]:
        """Return the program headers of one type."""
        return self._segments_by_type.get(ENUM_P_TYPE_BASE[segment_type], ())

    def record(self, layout: struct.Struct, offset: int, what: str) -> tuple[int, ...]:
        """Return the fields of the record at a file offset."""
        self._check_range(offset, layout.size, what)
        return layout.unpack_from(self.data, offset)

    def array(
        self, dtype: np.dtype[Any] | str, offset: int, count: int, what: str
    ) -> npt.NDArray[Any]:
        """Return a table in the file as an array, without copying it."""
        item = _with_byte_order(dtype, "<" if self.little_endian else ">")
        self._check_range(offset, count * item.itemsize, what)
        return np.frombuffer(self.data, item, count, offset)

    def words(self, offset: int, count: int, what: str) -> npt.NDArray[Any]:
        """Return a table of unsigned numbers that have the size of an address."""
        return self.array(f"u{self.word_size}", offset, count, what)

    def slice(self, offset: int, size: int, what: str) -> bytes:
        """Copy a range of the file's bytes."""
        self._check_range(offset, size, what)
        return bytes(self.data[offset : offset + size])

    def find_offset(self, address: int) -> int | None:
        """Return the file offset of a virtual address, or None if no segment maps it."""
        segments = self.segments("PT_LOAD")
        for segment in segments:
            if 0 <= address - segment.p_vaddr < segment.p_filesz:
                return segment.p_offset + address - segment.p_vaddr
        # Segments are mapped in whole pages, and some patched files rely on that.
        for segment in segments:
            if _is_in_last_page(address, segment):
                return segment.p_offset + address - segment.p_vaddr
        return None

    def offset_of(self, address: int, what: str) -> int:
        """Return the file offset of a virtual address that a segment must map."""
        offset = self.find_offset(address)
        if offset is None:
            raise ElfError(f"{what} lies outside every segment")
        return offset

    def memory(self, address: int, size: int) -> bytes:
        """Return up to ``size`` bytes at a virtual address, or none if no segment maps it."""
        offset = self.find_offset(address)
        if offset is None:
            return b""
        return bytes(self.data[offset : offset + size])

    @functools.cached_property
    def regions(self) -> list[Region]:
        """The loadable segments."""
        return [
            Region(
                address=segment.p_vaddr,
                offset=segment.p_offset,
                size=segment.p_filesz,
                is_writable=bool(segment.p_flags & P_FLAGS.PF_W),
                is_executable=bool(segment.p_flags & P_FLAGS.PF_X),
            )
            for segment in self.segments("PT_LOAD")
        ]

    @functools.cached_property
    def sections(self) -> list[Section]:
        """The sections, or an empty list if their headers are missing or damaged.

        The loader never reads the section headers, so a file with damaged headers is not corrupt.
        """
        header = self.header
        if not header.e_shoff:
            return []
        if header.e_shnum > limits.MAX_SECTIONS or header.e_shstrndx >= header.e_shnum:
            return []
        try:
            return self._read_sections()
        except ElfError:
            return []

    def _read_sections(self) -> list[Section]:
        layout = self.layouts.section
        table_size = self.header.e_shnum * layout.size
        rows = list(layout.iter_unpack(self.slice(self.header.e_shoff, table_size, "the sections")))
        _, names_offset, names_size = rows[self.header.e_shstrndx]
        names = self.slice(names_offset, names_size, "the names of the sections")

        sections = []
        for name_offset, offset, size in rows:
            name, _, _ = names[name_offset : name_offset + _MAX_SECTION_NAME].partition(b"\0")
            sections.append(Section(name, offset, size))
        return sections

    def _read_program_headers(self) -> list[Segment]:
        start = self.header.e_phoff
        count = self.header.e_phnum
        layout = self.layouts.segment
        if count and self.header.e_phentsize != layout.size:
            raise ElfError("the program headers have the wrong size")
        check_count(count, limits.MAX_SEGMENTS, "segments")
        table = self.slice(start, count * layout.size, "the program header table")
        return [segment_from(fields, self.bits) for fields in layout.iter_unpack(table)]

    def _check_range(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise ElfError(f"the file is cut short: {what} runs past its end")


def _has_known_encoding(data: Buffer) -> bool:
    if len(data) <= _EI_DATA:
        return False
    return data[_EI_CLASS] in _BITS_BY_CLASS and data[_EI_DATA] in (_ELFDATA2LSB, _ELFDATA2MSB)


def _is_in_last_page(address: int, segment: Segment) -> bool:
    """Tell whether an address lies after a segment's end, but is mapped with its last page."""
    if segment.p_memsz != segment.p_filesz:  # the loader puts zeros after the file's bytes
        return False
    end = segment.p_vaddr + segment.p_filesz
    rest_of_page = -end % _PAGE_SIZE
    return end <= address < end + rest_of_page


@functools.cache
def _with_byte_order(dtype: np.dtype[Any] | str, order: Literal["<", ">"]) -> np.dtype[Any]:
    return np.dtype(dtype).newbyteorder(order)
