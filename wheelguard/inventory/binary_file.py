"""The record of one native file, and of the library copies in it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from wheelguard.binary.elf import Elf
from wheelguard.binary.macho import MachO
from wheelguard.binary.native_file import NativeFile
from wheelguard.binary.pe import Pe
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.host.memo import Memo
from wheelguard.inventory.rust_crates import Crate
from wheelguard.inventory.signature import Signature, is_grafted
from wheelguard.inventory.traits import Traits

_Format = TypeVar("_Format", bound=NativeFile)


@dataclass(frozen=True)
class LibraryCopy:
    """A copy of a library in a file."""

    signature: Signature
    version: str | None
    #: The file is this library or one of its parts, and does not merely contain the library.
    whole: bool
    exported: bool
    #: The licence that the file states, if the library's licence depends on how it was built.
    stated_license: str | None = None


@dataclass(frozen=True, eq=False)
class BinaryFile(Memo):
    """A native file. Files of the system and of the interpreter have no owner."""

    path: str
    #: The path as the report shows it.
    label: str
    owner: Dist | None
    native: NativeFile
    libraries: tuple[LibraryCopy, ...]
    #: The strings and symbols in the file that are evidence for or against a capability.
    texts: frozenset[str]
    traits: Traits
    crates: tuple[Crate, ...] = ()

    @cached_property
    def elf(self) -> Elf:
        """The ELF record, for code that is only about Linux."""
        return self._native_as(Elf)

    @property
    def pe(self) -> Pe:
        """The PE record, for code that is only about Windows."""
        return self._native_as(Pe)

    @property
    def macho(self) -> MachO:
        """The Mach-O record, for code that is only about macOS."""
        return self._native_as(MachO)

    def _native_as(self, wanted: type[_Format]) -> _Format:
        if not isinstance(self.native, wanted):
            raise TypeError(f"{self.label} is for {self.native.system}, not for {wanted.system}")
        return self.native

    @cached_property
    def name(self) -> str:
        """The file's name without its folder."""
        return self.path.rpartition("/")[2]

    @cached_property
    def names(self) -> frozenset[str]:
        """The names by which other files can need this file: its file name and its soname."""
        names = (self.name, self.native.soname)
        return frozenset(self.native.spelling(name) for name in names if name)

    @property
    def owner_name(self) -> str | None:
        """The owner's name, as the report shows it."""
        return self.owner.name if self.owner else None

    @cached_property
    def is_library(self) -> bool:
        """Whether the file is a shared library, and not a program."""
        return is_native(self.path, self.native.system)

    @property
    def is_grafted(self) -> bool:
        """Whether a tool such as auditwheel copied the file into its wheel."""
        return is_grafted(self.label)

    @cached_property
    def is_extension(self) -> bool:
        """Whether Python can import the file."""
        module = self.name.partition(".")[0]
        entry_points = (f"PyInit_{module}", f"PyModExport_{module}")
        return any(self.native.any_symbol_contains(f"{name}\0") for name in entry_points)
