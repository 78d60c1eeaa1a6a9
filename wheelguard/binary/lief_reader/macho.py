"""Turn what LIEF reads from a Mach-O file into a record."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import lief

from wheelguard.binary.lief_reader.checks import as_text, check_count, check_range, library_name
from wheelguard.binary.lief_reader.objc import read_class_names
from wheelguard.binary.lief_reader.universal import ARCHITECTURES
from wheelguard.binary.macho import Dylib, MachO
from wheelguard.binary.memory_image import MappedRegions, Region, Section
from wheelguard.binary.native_file import FormatError, merge_ranges
from wheelguard.host import limits

_CommandType = lief.MachO.LoadCommand.TYPE

# These constants have the names that Apple's headers give them.
_MH_EXECUTE = 2
_MH_DYLIB = 6
_MH_BUNDLE = 8
_MH_TWOLEVEL = 0x80
_VM_PROT_WRITE = 0x2
_VM_PROT_EXECUTE = 0x4
_SG_READ_ONLY = 0x10
_EXPORT_SYMBOL_FLAGS_WEAK_DEFINITION = 0x4
_EXPORT_SYMBOL_FLAGS_REEXPORT = 0x8
_N_STAB = 0xE0
_N_TYPE = 0x0E
_N_SECT = 0x0E

# The ordinals that stand for no dylib. The first dylib has the ordinal 1.
_SELF_ORDINAL = 0
_PROGRAM_ORDINAL = -1
_FLAT_ORDINAL = -2
_WEAK_ORDINAL = -3

_CONSTANT_SECTIONS = (b"__cstring", b"__const", b"__rodata")
#: Tables that only dyld or the runtime writes to, although they may lie among the variables.
_RUNTIME_TABLE = re.compile(r"_ZT[VISTC]|OBJC_")


class _MachHeader(NamedTuple):
    """The fields that the headers of 32 bits and of 64 bits share."""

    magic: int
    cpu_type: int
    cpu_subtype: int
    file_type: int
    command_count: int
    commands_size: int
    flags: int


@dataclass
class _ExportTrie:
    """The contents of the export trie. dyld finds exports there, and not in the symbol table."""

    names: set[str] = field(default_factory=set)
    weak: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    addresses: dict[str, int] = field(default_factory=dict)


class _BoundSymbols(NamedTuple):
    """The symbols that dyld binds for a file."""

    #: The names by the ordinal of the dylib in which dyld looks for them.
    by_ordinal: defaultdict[int, set[str]]
    #: The names that may be missing.
    optional: set[str]


def read_macho(data: bytes, wanted: frozenset[str], start: int) -> MachO:
    """Read a file for one machine. ``start`` is the offset of ``data`` in a universal file."""
    # This variable owns the memory of ``binary``, so it must live until the function returns.
    slices = _parse(data)
    binary = slices.at(0) if slices else None
    if binary is None:
        raise FormatError("the Mach-O header is damaged")
    header = _MachHeader._make(struct.unpack_from("<7I", data))
    if len(binary.commands) != header.command_count:
        raise FormatError("the load commands are damaged")

    image = _read_image(binary, data, header)
    _check_dyld_tables(binary, data)
    check_count(len(binary.libraries), limits.MAX_TAGS, "needed libraries")
    rpaths = tuple(library_name(rpath.path) for rpath in binary.rpaths)
    check_count(len(rpaths), limits.MAX_SEARCH_FOLDERS, "folders in its search path")
    dylibs = _needed_dylibs(binary)
    exports = _read_exports(binary)
    bound = _read_bindings(binary, len(dylibs), is_flat=not header.flags & _MH_TWOLEVEL)

    # The caller has the whole universal file, so the record's offsets count from its start.
    regions = tuple(region._replace(offset=start + region.offset) for region in image.regions)
    sections = tuple(section._replace(offset=start + section.offset) for section in image.sections)
    constants = [section for section in sections if section.name in _CONSTANT_SECTIONS]
    is_linked = header.file_type in (_MH_EXECUTE, _MH_DYLIB, _MH_BUNDLE)
    return MachO(
        architecture=image.architecture,
        is_loadable=is_linked and bool(regions),
        regions=regions,
        sections=sections,
        constants=merge_ranges((section.offset, section.end) for section in constants),
        exports=frozenset(exports.names),
        variables=frozenset(exports.variables),
        weak_definitions=frozenset(exports.weak),
        addresses=_wanted_addresses(binary, exports, wanted),
        install_name=_install_name(binary),
        dylibs=dylibs,
        rpaths=rpaths,
        imports_by_dylib=_imports_by_dylib(dylibs, bound),
        flat_lookups=frozenset(bound.by_ordinal[_FLAT_ORDINAL]),
        program_imports=frozenset(bound.by_ordinal[_PROGRAM_ORDINAL]),
        weak_lookups=frozenset(bound.by_ordinal[_WEAK_ORDINAL]),
        optional_imports=frozenset(bound.optional),
        objc_classes=read_class_names(binary, image),
    )


def _parse(data: bytes) -> lief.MachO.FatBinary | None:
    config = lief.MachO.ParserConfig()
    config.parse_dyld_exports = True
    config.parse_dyld_bindings = True
    config.parse_dyld_rebases = False
    return lief.MachO.parse(data, config)


def _read_image(binary: lief.MachO.Binary, data: bytes, header: _MachHeader) -> MappedRegions:
    """Return the segments and the sections, and check that they lie inside the file."""
    check_count(len(binary.segments), limits.MAX_SEGMENTS, "segments")
    check_count(len(binary.sections), limits.MAX_SEGMENTS, "sections")

    regions = []
    for segment in binary.segments:
        check_range(segment.file_offset, segment.file_size, data, "a segment")
        region = Region(
            address=segment.virtual_address,
            offset=segment.file_offset,
            size=segment.file_size,
            is_writable=bool(segment.init_protection & _VM_PROT_WRITE),
            is_executable=bool(segment.init_protection & _VM_PROT_EXECUTE),
        )
        regions.append(region)

    sections = []
    for section in binary.sections:
        if not section.offset:  # a section that is filled with zeros has no bytes in the file
            continue
        check_range(section.offset, section.size, data, "a section")
        sections.append(Section(as_text(section.name).encode(), section.offset, section.size))

    return MappedRegions(
        data=data,
        system="macos",
        architecture=ARCHITECTURES.get(header.cpu_type, f"machine {header.cpu_type:#x}"),
        regions=regions,
        sections=sections,
    )


def _check_dyld_tables(binary: lief.MachO.Binary, data: bytes) -> None:
    """Check that the tables of exports and of bindings lie inside the file."""
    tables = []
    for command in (binary.dyld_exports_trie, binary.dyld_chained_fixups):
        if command is not None:
            tables.append((command.data_offset, command.data_size))
    info = binary.dyld_info
    if info is not None:
        tables += [info.export_info, info.bind, info.weak_bind, info.lazy_bind]
    for offset, size in tables:
        check_range(offset, size, data, "a table for dyld")


def _install_name(binary: lief.MachO.Binary) -> str | None:
    for library in binary.libraries:
        if library.command == _CommandType.ID_DYLIB:
            return as_text(library.name)
    return None


def _needed_dylibs(binary: lief.MachO.Binary) -> tuple[Dylib, ...]:
    dylibs = []
    for library in binary.libraries:
        if library.command == _CommandType.ID_DYLIB:  # LIEF lists the file's own name here too
            continue
        dylib = Dylib(
            path=library_name(library.name),
            is_weak=library.command == _CommandType.LOAD_WEAK_DYLIB,
            is_reexported=library.command == _CommandType.REEXPORT_DYLIB,
        )
        dylibs.append(dylib)
    return tuple(dylibs)


def _c_name(symbol: lief.MachO.Symbol | None) -> str:
    """Return a symbol's name without the underscore that Mach-O adds."""
    if symbol is None:
        return ""
    return as_text(symbol.name).removeprefix("_")


def _read_exports(binary: lief.MachO.Binary) -> _ExportTrie:
    exports = _ExportTrie()
    # Newer files have a load command for the trie alone.
    trie = binary.dyld_exports_trie or binary.dyld_info
    if trie is None:
        return exports

    base = binary.imagebase
    writable = _writable_addresses(binary)
    first_writable = min((section.start for section in writable), default=0)
    for export in trie.exports:
        name = _c_name(export.symbol)
        exports.names.add(name)
        if export.flags & _EXPORT_SYMBOL_FLAGS_WEAK_DEFINITION:
            exports.weak.add(name)
        if export.flags & _EXPORT_SYMBOL_FLAGS_REEXPORT:  # the definition is in another dylib
            continue
        address = base + export.address
        exports.addresses[name] = address
        # Most exports are functions, which lie before all data. This test spares them the next.
        if address < first_writable:
            continue
        if any(address in section for section in writable) and not _RUNTIME_TABLE.match(name):
            exports.variables.add(name)
    return exports


def _writable_addresses(binary: lief.MachO.Binary) -> list[range]:
    """Return the addresses of each section that can change after loading."""
    writable = []
    for segment in binary.segments:
        if not segment.init_protection & _VM_PROT_WRITE:
            continue
        if segment.flags & _SG_READ_ONLY:  # dyld protects the segment after its fixups
            continue
        for section in segment.sections:
            if section.name != "__const":
                start = section.virtual_address
                writable.append(range(start, start + section.size))
    return writable


def _wanted_addresses(
    binary: lief.MachO.Binary, exports: _ExportTrie, wanted: frozenset[str]
) -> dict[str, int]:
    """Return the addresses of the wanted exports, and of the wanted hidden definitions."""
    addresses = {}
    # Only the symbol table has the hidden definitions, and only if the file is not stripped.
    raw_names = {f"_{name}" for name in wanted}
    for symbol in binary.symbols:
        if symbol.name in raw_names and _is_definition(symbol):
            addresses[_c_name(symbol)] = symbol.value
    for name in exports.addresses.keys() & wanted:
        addresses[name] = exports.addresses[name]
    return addresses


def _is_definition(symbol: lief.MachO.Symbol) -> bool:
    if symbol.raw_type & _N_STAB:  # an entry for a debugger
        return False
    return symbol.raw_type & _N_TYPE == _N_SECT


def _read_bindings(binary: lief.MachO.Binary, dylib_count: int, *, is_flat: bool) -> _BoundSymbols:
    bound = _BoundSymbols(by_ordinal=defaultdict(set), optional=set())
    for ordinal, binding in _bindings_with_ordinals(binary):
        if not _WEAK_ORDINAL <= ordinal <= dylib_count:
            raise FormatError("a symbol is bound to a library that the file does not name")
        name = _c_name(binding.symbol)
        if is_flat and ordinal >= _SELF_ORDINAL:
            # With a flat namespace, dyld looks in every image, whichever dylib is named.
            bound.by_ordinal[_FLAT_ORDINAL].add(name)
        else:
            bound.by_ordinal[ordinal].add(name)
        if binding.weak_import and ordinal != _WEAK_ORDINAL:
            bound.optional.add(name)
    return bound


def _bindings_with_ordinals(
    binary: lief.MachO.Binary,
) -> Iterator[tuple[int, lief.MachO.BindingInfo]]:
    """Yield each binding with its dylib's ordinal, from chained fixups or from older tables."""
    fixups = binary.dyld_chained_fixups
    if fixups is not None:
        for fixup in fixups.bindings:
            yield fixup.library_ordinal, fixup
        return

    info = binary.dyld_info
    if info is None:
        return
    for binding in info.bindings:
        # The older format has a separate table of weak bindings, whose entries name no dylib.
        if binding.binding_class == lief.MachO.DyldBindingInfo.CLASS.WEAK:
            yield _WEAK_ORDINAL, binding
        else:
            yield binding.library_ordinal, binding


def _imports_by_dylib(dylibs: Sequence[Dylib], bound: _BoundSymbols) -> dict[str, frozenset[str]]:
    imports: dict[str, frozenset[str]] = {}
    for ordinal, dylib in enumerate(dylibs, start=1):
        # Two load commands may name the same path.
        earlier = imports.get(dylib.path, frozenset())
        imports[dylib.path] = earlier.union(bound.by_ordinal[ordinal])
    return imports
