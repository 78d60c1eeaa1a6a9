"""What every native file has, whether it is ELF, PE or Mach-O."""

from __future__ import annotations

import mmap
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

Buffer = bytes | bytearray | mmap.mmap
System = Literal["linux", "windows", "macos"]
#: Parts of a file, each as the offsets of its start and its end.
Ranges = tuple[tuple[int, int], ...]


class FormatError(Exception):
    """The bytes are not a well-formed native file."""


class ReaderError(Exception):
    """The reader gave up on a file that may be well formed."""


class Definition(NamedTuple):
    """The address of a function or a variable, and its size if the format states that."""

    address: int
    size: int | None


@dataclass
class SymbolMatches:
    """The wanted symbols that a file has."""

    #: The exported symbols and, if the file is not stripped, the hidden symbols.
    defined: dict[str, Definition] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    #: The exports that are not weak. Templates and inline functions have weak exports.
    strong: set[str] = field(default_factory=set)
    imported: set[str] = field(default_factory=set)


class NativeFile(ABC):
    """One library or program as its loader sees it.

    The record stays valid after the file is unmapped.

    Symbols have the names that C gives them: Mach-O's leading underscore is removed.
    """

    system: ClassVar[System]
    #: ``x86_64``, ``i686`` or ``aarch64`` on every system. Other machines have other names.
    architecture: str
    #: What all files in one process must share.
    kind: Hashable
    #: The name that the file states for itself, if the loader uses that name.
    soname: str | None
    #: The names of the libraries that the file is linked with, as :meth:`spelling` gives them.
    needed: tuple[str, ...]
    #: The code and the constants are compressed. The exports and the needed libraries are valid.
    packed: bool
    #: The parts of the file that hold string constants.
    constants: Ranges
    #: The loader accepts the file as a library or a program.
    is_loadable: bool
    #: The file offsets of the functions that run on loading, as far as they are known.
    constructors: tuple[int, ...] = ()
    #: The four numbers of the version that the file states. Only PE has a place for that.
    file_version: tuple[int, ...] | None = None

    #: The names that other files can bind to.
    exports: frozenset[str]
    #: The exports that are not weak. Templates and inline functions have weak exports.
    strong_exports: frozenset[str]
    #: The exports that can change after loading.
    variables: frozenset[str]
    #: The names that the file uses and does not define.
    imports: frozenset[str]

    @property
    def weak_exports(self) -> frozenset[str]:
        """The exports of which the loader may use another file's copy."""
        return self.exports - self.strong_exports

    @property
    def has_exports(self) -> bool:
        """Whether the file exports anything."""
        return bool(self.exports)

    @staticmethod
    def spelling(name: str) -> str:
        """Return a file name in the form in which its loader compares it."""
        return name

    @abstractmethod
    def any_symbol_contains(self, text: str) -> bool:
        """Tell whether a text is part of an export or an import. A NUL stands for a name's end."""


def merge_ranges(ranges: Iterable[tuple[int, int]]) -> Ranges:
    """Merge overlapping ranges and drop empty ranges, so that no byte is searched twice."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(ranges):
        if start >= end:
            continue
        if merged:
            last_start, last_end = merged[-1]
            if start < last_end:
                merged[-1] = (last_start, max(last_end, end))
                continue
        merged.append((start, end))
    return tuple(merged)
