"""Tell the formats apart by their first bytes."""

from __future__ import annotations

from wheelguard.binary.native_file import Buffer, System

MAGIC_SIZE = 4

ELF = b"\x7fELF"
PE = b"MZ"
#: A universal Mach-O file, with offsets of 32 bits and of 64 bits.
UNIVERSAL_32 = b"\xca\xfe\xba\xbe"
UNIVERSAL_64 = b"\xca\xfe\xba\xbf"
UNIVERSAL = (UNIVERSAL_32, UNIVERSAL_64)
#: A little-endian Mach-O file for one machine, of 64 bits and of 32 bits.
THIN = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")


def system_of(data: Buffer) -> System | None:
    """Return the system that a native file is for, or None for any other file."""
    magic = bytes(data[:MAGIC_SIZE])
    if magic == ELF:
        return "linux"
    if magic in UNIVERSAL or magic in THIN:
        return "macos"
    if magic.startswith(PE):
        return "windows"
    return None
