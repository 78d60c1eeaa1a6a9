"""A file's bytes by the addresses that they have once it is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from wheelguard.binary.native_file import Buffer, System


class Region(NamedTuple):
    """A range of the file that the loader maps."""

    address: int
    offset: int
    size: int
    is_writable: bool
    is_executable: bool

    @property
    def end(self) -> int:
        """The file offset after the region's last byte."""
        return self.offset + self.size


class Section(NamedTuple):
    """The name and file range of one section."""

    name: bytes
    offset: int
    size: int

    @property
    def end(self) -> int:
        """The file offset after the section's last byte."""
        return self.offset + self.size


class MemoryImage(Protocol):
    """What is needed to read a version out of code or data, in any format."""

    data: Buffer
    system: System
    architecture: str
    little_endian: bool

    @property
    def regions(self) -> Sequence[Region]:
        """The parts of the file that the loader maps."""

    @property
    def sections(self) -> Sequence[Section]:
        """The named parts of the file."""

    def memory(self, address: int, size: int) -> bytes:
        """Return up to ``size`` bytes at an address, or none if nothing is mapped there."""


@dataclass
class MappedRegions:
    """The :class:`MemoryImage` of a PE or Mach-O file."""

    data: Buffer
    system: System
    architecture: str
    regions: Sequence[Region]
    sections: Sequence[Section] = ()
    little_endian: bool = True

    def memory(self, address: int, size: int) -> bytes:
        """Return up to ``size`` bytes at an address, or none if nothing is mapped there."""
        for region in self.regions:
            distance = address - region.address
            if 0 <= distance < region.size:
                start = region.offset + distance
                end = min(start + size, region.end)
                return bytes(self.data[start:end])
        return b""
