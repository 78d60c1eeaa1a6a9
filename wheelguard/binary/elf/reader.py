"""Read an ELF object into one record."""

from __future__ import annotations

import os
from functools import cached_property

from elftools.elf.constants import P_FLAGS
from elftools.elf.enums import ENUM_DT_FLAGS, ENUM_E_TYPE

from wheelguard.binary.elf.dynamic import Dynamic
from wheelguard.binary.elf.image import Image
from wheelguard.binary.elf.relocations import Relocations, find_constructors
from wheelguard.binary.elf.symbols import Symbols
from wheelguard.binary.native_file import Buffer, NativeFile, Ranges, merge_ranges

#: On these machines glibc assumes that a file without ``PT_GNU_STACK`` needs an executable stack.
_EXECUTABLE_BY_DEFAULT = ("EM_386", "EM_X86_64", "EM_ARM", "EM_PPC", "EM_S390")
_CONSTANT_SECTIONS = (b".rodata", b".lrodata")
#: UPX ends a file with a header of 32 bytes and an offset of 4 bytes. The header has this start.
_UPX_MAGIC = b"UPX!"
_UPX_TRAILER_SIZE = 36


class Elf(NativeFile):
    """One ELF object."""

    system = "linux"

    def __init__(self, image: Image) -> None:
        """Read the object. Raises :class:`ElfError` if it is malformed."""
        dynamic = Dynamic(image)
        relocations = Relocations(dynamic)
        sonames = dynamic.strings_of("DT_SONAME")
        self.symbols = Symbols(dynamic, relocations)

        self.machine = image.header.e_machine
        self.architecture = image.architecture
        self.kind = (self.machine, image.bits, image.little_endian)
        is_linked = image.header.e_type in (ENUM_E_TYPE["ET_EXEC"], ENUM_E_TYPE["ET_DYN"])
        #: The file is a shared object or a program, and has a loadable segment.
        self.is_loadable = is_linked and bool(image.regions)

        self.soname = sonames[-1] if sonames else None
        self.needed = dynamic.strings_of("DT_NEEDED")
        self.rpath = dynamic.folders("DT_RPATH")
        #: None if the tag is missing. Even an empty ``DT_RUNPATH`` makes glibc ignore ``DT_RPATH``.
        self.runpath = dynamic.folders("DT_RUNPATH") if "DT_RUNPATH" in dynamic.tags else None
        #: The loader looks for the object's references in the object itself first.
        self.symbolic = _is_symbolic(dynamic)
        #: The symbol versions that the object defines and needs, by version index.
        self.defined_versions = dynamic.defined_versions()
        self.needed_versions = dynamic.needed_versions()

        tls_segments = image.segments("PT_TLS")
        self.tls_size: int = sum(segment.p_memsz for segment in tls_segments)
        # An alignment of 0 means the same as 1.
        self.tls_alignment: int = max([1, *(segment.p_align for segment in tls_segments)])
        #: The object has a TLS descriptor for its own block that needs no lookup of a symbol.
        self.has_own_tls_descriptor = any(
            self._needs_no_lookup(index) for index in relocations.tls_descriptors.tolist()
        )
        #: The object accesses its own thread-local block at fixed offsets.
        self.has_static_tls = any(
            self._needs_no_lookup(index) or self.symbols.exported[index]
            for index in relocations.initial_exec.tolist()
        )

        self.executable_stack = _has_executable_stack(image)
        self.has_code = any(region.is_executable for region in image.regions)
        self.packed = _is_packed(image)
        #: The file offsets of the functions that run when the object is loaded.
        self.constructors = find_constructors(dynamic, relocations)
        self.constants = _constant_ranges(image)

    def _needs_no_lookup(self, symbol_index: int) -> bool:
        """Tell whether a relocation with this symbol always refers to the object itself."""
        return symbol_index == 0 or not self.symbols.referenced[symbol_index]

    # The base class has these four as attributes. Here they are lazy, because decoding the
    # names is slow, and not every caller needs them.

    @cached_property
    def exports(self) -> frozenset[str]:  # type: ignore[override]
        return self.symbols.exports

    @cached_property
    def strong_exports(self) -> frozenset[str]:  # type: ignore[override]
        return self.symbols.strong_exports

    @cached_property
    def variables(self) -> frozenset[str]:  # type: ignore[override]
        return self.symbols.variables

    @cached_property
    def imports(self) -> frozenset[str]:  # type: ignore[override]
        return self.symbols.imports

    @property
    def has_exports(self) -> bool:
        return bool(self.symbols.exported.any())  # without decoding the names

    def any_symbol_contains(self, text: str) -> bool:
        return os.fsencode(text) in self.symbols.strings


def read(data: Buffer) -> Elf:
    """Parse an object from its bytes. Raises :class:`ElfError` if it is malformed."""
    return Elf(Image(data))


def _is_symbolic(dynamic: Dynamic) -> bool:
    flags = dynamic.tags.get("DT_FLAGS", 0)
    return "DT_SYMBOLIC" in dynamic.tags or bool(flags & ENUM_DT_FLAGS["DF_SYMBOLIC"])


def _has_executable_stack(image: Image) -> bool:
    """Tell whether the object asks for an executable stack, by its flag or by having no flag."""
    stacks = image.segments("PT_GNU_STACK")
    if stacks:
        return bool(stacks[-1].p_flags & P_FLAGS.PF_X)
    return image.machine in _EXECUTABLE_BY_DEFAULT


def _is_packed(image: Image) -> bool:
    """Tell whether UPX has compressed the file."""
    return image.data[-_UPX_TRAILER_SIZE:].startswith(_UPX_MAGIC)


def _constant_ranges(image: Image) -> Ranges:
    """Return the ranges of ``.rodata`` or, without section headers, of all read-only segments."""
    sections = [section for section in image.sections if section.name in _CONSTANT_SECTIONS]
    if sections and all(section.end <= len(image.data) for section in sections):
        return merge_ranges((section.offset, section.end) for section in sections)
    read_only = [region for region in image.regions if not region.is_writable]
    return merge_ranges((region.offset, region.end) for region in read_only)
