"""The headers and segments of an ELF file, with bounds-checked access to its bytes.

pyelftools parses the records. Its ``ELFFile`` is not used, because that class needs valid section
headers, which packed files lack, and trusts the sizes and counts in the file.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from elftools.elf.constants import P_FLAGS
from elftools.elf.structs import ELFStructs

from wheelguard.binary.memory_image import Region, Section
from wheelguard.binary.native_file import Buffer, FormatError, System
from wheelguard.host import limits

#: A record that pyelftools has parsed. Its fields have the names of the ELF specification.
Record = Any

MAGIC = b"\x7fELF"
_PAGE = 4096
_ARCHITECTURES = {"EM_X86_64": "x86_64", "EM_386": "i686", "EM_AARCH64": "aarch64"}
_MAX_SECTION_NAME = 32  # longer than any name that wheelguard looks for
_SECTION_HEADERS = {
    32: [("name", "u4"), ("", "V12"), ("offset", "u4"), ("size", "u4"), ("", "V16")],
    64: [("name", "u4"), ("", "V20"), ("offset", "u8"), ("size", "u8"), ("", "V24")],
}


class ElfError(FormatError):
    """The bytes are not a well-formed ELF object."""


def check_limit(limit: int, count: int, what: str) -> None:
    """Raise :class:`ElfError` if a count is above its limit."""
    if count > limit:
        raise ElfError(f"the file has more than {limit:,} {what}")


class Image:
    """An ELF file of either class and either byte order."""

    system: System = "linux"

    def __init__(self, data: Buffer) -> None:
        if data[:4] != MAGIC:
            raise ElfError("not an ELF file")
        if len(data) < 6 or data[4] not in (1, 2) or data[5] not in (1, 2):
            raise ElfError("unknown ELF class or byte order")
        self.data = data
        self.bits = 32 * data[4]
        self.little_endian = data[5] == 1
        self.header = header = next(self.records("Elf_Ehdr", 0, 1, "the ELF header"))
        #: A name such as ``EM_X86_64``, or a number if pyelftools has no name for the machine.
        self.machine = header.e_machine
        self.architecture = _ARCHITECTURES.get(self.machine, str(self.machine))
        if header.e_phnum and header.e_phentsize != self.size_of("Elf_Phdr"):
            raise ElfError("the program headers have the wrong size")
        check_limit(limits.MAX_SEGMENTS, header.e_phnum, "segments")
        self._segments = list(
            self.records("Elf_Phdr", header.e_phoff, header.e_phnum, "the program header table")
        )
        for segment in self.segments("PT_LOAD"):
            self._check_range(segment.p_offset, segment.p_filesz, "a loadable segment")

    def segments(self, kind: str) -> list[Record]:
        """Return the program headers of one type, such as ``PT_LOAD``."""
        return [segment for segment in self._segments if segment.p_type == kind]

    def size_of(self, struct: str) -> int:
        """Return the size in bytes of a structure such as ``Elf_Phdr``."""
        return _parser(struct, self.little_endian, self.bits)[1]

    def records(self, struct: str, offset: int, count: int, what: str) -> Iterator[Record]:
        """Parse consecutive structures. ``what`` names them in an error message."""
        parser, size = _parser(struct, self.little_endian, self.bits)
        self._check_range(offset, count * size, what)
        for at in range(offset, offset + count * size, size):
            yield parser.parse(self.data[at : at + size])

    def array(self, dtype: npt.DTypeLike, offset: int, count: int, what: str) -> npt.NDArray[Any]:
        """Return a table in the file as an array, without copying it."""
        item = np.dtype(dtype).newbyteorder("<" if self.little_endian else ">")
        self._check_range(offset, count * item.itemsize, what)
        return np.frombuffer(self.data, item, count, offset)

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
            end = segment.p_vaddr + segment.p_filesz
            if segment.p_memsz == segment.p_filesz and end <= address < end + -end % _PAGE:
                return int(segment.p_offset + address - segment.p_vaddr)
        return None

    def offset_of(self, address: int, what: str) -> int:
        """Return the file offset of a virtual address that a segment must map."""
        if (offset := self.find_offset(address)) is None:
            raise ElfError(f"{what} lies outside every segment")
        return offset

    def memory(self, address: int, size: int) -> bytes:
        """Return up to ``size`` bytes at a virtual address, or none if no segment maps it."""
        offset = self.find_offset(address)
        return b"" if offset is None else bytes(self.data[offset : offset + size])

    @functools.cached_property
    def regions(self) -> list[Region]:
        """The loadable segments."""
        return [
            Region(
                *(each.p_vaddr, each.p_offset, each.p_filesz),
                is_writable=bool(each.p_flags & P_FLAGS.PF_W),
                is_executable=bool(each.p_flags & P_FLAGS.PF_X),
            )
            for each in self.segments("PT_LOAD")
        ]

    @functools.cached_property
    def sections(self) -> list[Section]:
        """The sections, or none if their headers are missing or damaged: they are only a hint."""
        header = self.header
        if not header.e_shoff or not header.e_shstrndx < header.e_shnum <= limits.MAX_SECTIONS:
            return []
        try:
            table = self.array(_SECTION_HEADERS[self.bits], header.e_shoff, header.e_shnum, "")
            rows = table[["name", "offset", "size"]].tolist()
            strings = self.slice(rows[header.e_shstrndx][1], rows[header.e_shstrndx][2], "")
        except ElfError:
            return []
        return [
            Section(strings[name : name + _MAX_SECTION_NAME].partition(b"\0")[0], offset, size)
            for name, offset, size in rows
        ]

    def _check_range(self, offset: int, size: int, what: str) -> None:
        if offset + size > len(self.data):
            raise ElfError(f"the file is cut short: {what} runs past its end")


@functools.cache
def _parser(struct: str, little_endian: bool, bits: int) -> tuple[Any, int]:
    """Return pyelftools' parser for a structure, and the structure's size."""
    structs = ELFStructs(little_endian, bits)
    structs.create_basic_structs()
    structs.create_advanced_structs()
    parser = getattr(structs, struct)
    return parser, parser.sizeof()
