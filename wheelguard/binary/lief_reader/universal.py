"""Choose one machine's slice of a universal Mach-O file."""

from __future__ import annotations

import struct
from typing import NamedTuple

from wheelguard.binary import magic
from wheelguard.binary.native_file import Buffer, FormatError

#: The known machines by their CPU type, in the order in which their slices are preferred.
ARCHITECTURES = {0x0100000C: "aarch64", 0x01000007: "x86_64", 7: "i686"}

_MAX_SLICES = 32
#: The magic number and the number of slices.
_HEADER_SIZE = 8
#: An entry in the list of slices. The alignment and the reserved field at its end are skipped.
_ENTRY_FORMATS = {
    magic.UNIVERSAL_32: struct.Struct(">IIII4x"),
    magic.UNIVERSAL_64: struct.Struct(">IIQQ8x"),
}
#: The high byte of a CPU subtype holds flags.
_SUBTYPE_BITS = 0x00FFFFFF


class _SliceEntry(NamedTuple):
    """One entry in a universal file's list of slices."""

    cpu_type: int
    cpu_subtype: int
    offset: int
    size: int


def find_slice(data: Buffer, architecture: str | None) -> tuple[int, int]:
    """Return the start and the end of a machine's slice, or of a file that is not universal.

    If no machine is given, or the file has no slice for it, Arm is preferred, and then Intel.
    """
    entry_format = _ENTRY_FORMATS.get(bytes(data[: magic.MAGIC_SIZE]))
    if entry_format is None:
        return 0, len(data)

    # None stands for the machines that are not known.
    preferred = [architecture or "aarch64", *ARCHITECTURES.values(), None]

    def rank(entry: _SliceEntry) -> tuple[int, int]:
        machine = ARCHITECTURES.get(entry.cpu_type)
        # The lowest subtype is the plain one: Python is not built for arm64e or x86_64h.
        return preferred.index(machine), entry.cpu_subtype & _SUBTYPE_BITS

    chosen = min(_read_entries(data, entry_format), key=rank)
    end = chosen.offset + chosen.size
    if end > len(data):
        raise FormatError("the file is cut short: a slice runs past its end")
    return chosen.offset, end


def _read_entries(data: Buffer, entry_format: struct.Struct) -> list[_SliceEntry]:
    count = int.from_bytes(data[magic.MAGIC_SIZE : _HEADER_SIZE], "big")
    if not 0 < count <= _MAX_SLICES:
        raise FormatError(f"the universal file claims to have {count:,} slices")
    end = _HEADER_SIZE + count * entry_format.size
    if end > len(data):
        raise FormatError("the file is cut short: the list of slices runs past its end")
    table = data[_HEADER_SIZE:end]
    return [_SliceEntry._make(fields) for fields in entry_format.iter_unpack(table)]
