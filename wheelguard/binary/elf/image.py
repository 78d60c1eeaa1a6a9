"""The headers and segments of an ELF file, with bounds-checked access to its bytes.

pyelftools parses the records. Its ``ELFFile`` is not used, because that class needs valid section
headers, which packed files lack, and trusts the sizes and counts in the file.
"""

from __future__ import annotations

import functools
from typing import Any, Literal, NamedTuple

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import P_FLAGS
from elftools.elf.structs import ELFStructs

from wheelguard.binary import magic
from wheelguard.binary.memory_image import Region, Section
from wheelguard.binary.native_file import Buffer, FormatError, System
from wheelguard.host import limits

#: A record that pyelftools has parsed. Its fields have the names of the ELF specification.
Record = Any
Structure = Literal[
    "Elf_Ehdr", "Elf_Phdr", "Elf_Dyn", "Elf_Verdef", "Elf_Verdaux", "Elf_Verneed", "Elf_Vernaux"
]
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
#: The layout of a section header, by class. The fields without a name are not needed.
_SECTION_HEADERS = {
    32: [("name", "u4"), ("", "V12"), ("offset", "u4"), ("size", "u4"), ("", "V16")],
    64: [("name", "u4"), ("", "V20"), ("offset", "u8"), ("size", "u8"), ("", "V24")],
}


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
        self._parsers = _record_parsers(little_endian=self.little_endian, bits=self.bits)

        self.header = self.record("Elf_Ehdr", offset=0, what="the ELF header")
        #: A name such as ``EM_X86_64``, or a number if pyelftools has no name for the machine.
        self.machine = self.header.e_machine
        self.architecture = _ARCHITECTURES.get(self.machine, str(self.machine))
        self._segments = self._read_program_headers()
        for segment in self.segments("PT_LOAD"):
            self._check_range(segment.p_offset, segment.p_filesz, "a loadable segment")

    def segments(self, segment_type: SegmentType) -> list[Record]:
        """Return the program headers of one type."""
        return [segment for segment in self._segments if segment.p_type == segment_type]

    def size_of(self, structure: Structure) -> int:
        """Return the size of a structure in bytes."""
        return self._parsers[structure].size

    def record(self, structure: Structure, offset: int, what: str) -> Record:
        """Parse the structure at a file offset."""
        parser = self._parsers[structure]
        return parser.struct.parse(self.slice(offset, parser.size, what))

    def array(self, dtype: npt.DTypeLike, offset: int, count: int, what: str) -> npt.NDArray[Any]:
        """Return a table in the file as an array, without copying it."""
        item = np.dtype(dtype).newbyteorder("<" if self.little_endian else ">")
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
                return int(segment.p_offset + address - segment.p_vaddr)
        # Segments are mapped in whole pages, and some patched files rely on that.
        for segment in segments:
            if _is_in_last_page(address, segment):
                return int(segment.p_offset + address - segment.p_vaddr)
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
        # Parsing these headers one by one with pyelftools would slow a large scan noticeably.
        layout = _SECTION_HEADERS[self.bits]
        table = self.array(layout, self.header.e_shoff, self.header.e_shnum, "the section table")
        rows = table[["name", "offset", "size"]].tolist()
        _, names_offset, names_size = rows[self.header.e_shstrndx]
        names = self.slice(names_offset, names_size, "the names of the sections")

        sections = []
        for name_offset, offset, size in rows:
            name, _, _ = names[name_offset : name_offset + _MAX_SECTION_NAME].partition(b"\0")
            sections.append(Section(name, offset, size))
        return sections

    def _read_program_headers(self) -> list[Record]:
        start = self.header.e_phoff
        count = self.header.e_phnum
        size = self.size_of("Elf_Phdr")
        if count and self.header.e_phentsize != size:
            raise ElfError("the program headers have the wrong size")
        check_count(count, limits.MAX_SEGMENTS, "segments")
        what = "the program header table"
        self._check_range(start, count * size, what)
        return [self.record("Elf_Phdr", start + index * size, what) for index in range(count)]

    def _check_range(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise ElfError(f"the file is cut short: {what} runs past its end")


def _has_known_encoding(data: Buffer) -> bool:
    if len(data) <= _EI_DATA:
        return False
    return data[_EI_CLASS] in _BITS_BY_CLASS and data[_EI_DATA] in (_ELFDATA2LSB, _ELFDATA2MSB)


def _is_in_last_page(address: int, segment: Record) -> bool:
    """Tell whether an address lies after a segment's end, but is mapped with its last page."""
    if segment.p_memsz != segment.p_filesz:  # the loader puts zeros after the file's bytes
        return False
    end: int = segment.p_vaddr + segment.p_filesz
    rest_of_page = -end % _PAGE_SIZE
    return end <= address < end + rest_of_page


class _RecordParser(NamedTuple):
    """pyelftools' parser for one structure, and the size of that structure."""

    struct: Any
    size: int


@functools.cache
def _record_parsers(*, little_endian: bool, bits: int) -> dict[Structure, _RecordParser]:
    """Return the parsers for one class and byte order. All such files share them."""
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    by_name: dict[Structure, Any] = {
        "Elf_Ehdr": structs.Elf_Ehdr,
        "Elf_Phdr": structs.Elf_Phdr,
        "Elf_Dyn": structs.Elf_Dyn,
        "Elf_Verdef": structs.Elf_Verdef,
        "Elf_Verdaux": structs.Elf_Verdaux,
        "Elf_Verneed": structs.Elf_Verneed,
        "Elf_Vernaux": structs.Elf_Vernaux,
    }
    return {name: _RecordParser(struct, struct.sizeof()) for name, struct in by_name.items()}
