"""The small records of an ELF file. Their fields have the names of the ELF specification.

pyelftools can parse these too. But a scan reads tens of thousands of them, and ``struct`` is many
times faster.
"""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple


class Header(NamedTuple):
    """The fields of the ELF header that wheelguard needs."""

    e_type: int
    e_machine: int
    e_phoff: int
    e_shoff: int
    e_phentsize: int
    e_phnum: int
    e_shnum: int
    e_shstrndx: int


class Segment(NamedTuple):
    """A program header, in the order of the fields in a file of 64 bits."""

    p_type: int
    p_flags: int
    p_offset: int
    p_vaddr: int
    p_filesz: int
    p_memsz: int
    p_align: int


class Layouts(NamedTuple):
    """The layout of each record, for one class and byte order. Unused fields are padding."""

    header: struct.Struct
    segment: struct.Struct
    #: sh_name, sh_offset, sh_size
    section: struct.Struct
    #: vd_flags, vd_ndx, vd_aux, vd_next
    defined_version: struct.Struct
    #: vda_name
    version_name: struct.Struct
    #: vn_file, vn_aux, vn_next
    needed_file: struct.Struct
    #: vna_flags, vna_other, vna_name, vna_next
    needed_version: struct.Struct


@functools.cache
def layouts_for(*, little_endian: bool, bits: int) -> Layouts:
    """Return the layouts of the records in files of one class and byte order."""
    order = "<" if little_endian else ">"
    if bits == 64:
        header = "16x H H 4x 8x Q Q 6x H H 2x H H"
        segment = "I I Q Q 8x Q Q Q"
        section = "I 20x Q Q 24x"
    else:
        header = "16x H H 4x 4x I I 6x H H 2x H H"
        segment = "I I I 4x I I I I"
        section = "I 12x I I 16x"
    return Layouts(
        header=struct.Struct(order + header),
        segment=struct.Struct(order + segment),
        section=struct.Struct(order + section),
        defined_version=struct.Struct(order + "2x H H 6x I I"),
        version_name=struct.Struct(order + "I 4x"),
        needed_file=struct.Struct(order + "4x I I I"),
        needed_version=struct.Struct(order + "4x H H I I"),
    )


def segment_from(fields: tuple[int, ...], bits: int) -> Segment:
    """Return a program header. The two classes have the flags in different places."""
    if bits == 64:
        return Segment(*fields)
    p_type, p_offset, p_vaddr, p_filesz, p_memsz, p_flags, p_align = fields
    return Segment(p_type, p_flags, p_offset, p_vaddr, p_filesz, p_memsz, p_align)
