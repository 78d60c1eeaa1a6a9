"""Turn what LIEF reads from a Mach-O file into a record."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence

import lief

from wheelguard.binary.lief_reader.checks import check_count, check_range, library_name, text
from wheelguard.binary.lief_reader.universal import ARCHITECTURES
from wheelguard.binary.macho import Dylib, MachO
from wheelguard.binary.memory_image import MappedRegions, Region, Section
from wheelguard.binary.native_file import FormatError, merged
from wheelguard.host import limits

_Command = lief.MachO.LoadCommand.TYPE
_LOADABLE = (2, 6, 8)  # MH_EXECUTE, MH_DYLIB, MH_BUNDLE
_TWO_LEVEL = 0x80
_WRITE, _EXECUTE = 2, 4
_READ_ONLY_AFTER_FIXUPS = 0x10
_WEAK_DEFINITION, _REEXPORT = 0x4, 0x8
#: The ordinals that stand for no dylib.
_SELF, _PROGRAM, _FLAT, _WEAK = 0, -1, -2, -3
_CONSTANTS = (b"__cstring", b"__const", b"__rodata")
#: Tables that only dyld or the runtime writes to, although they may lie among the variables.
_TABLE = re.compile(r"_ZT[VISTC]|OBJC_")
_MAX_CLASSES = 100_000


def read_macho(data: bytes, wanted: frozenset[str], start: int) -> MachO:
    """Read a file for one machine. ``start`` is its offset in a universal file."""
    config = lief.MachO.ParserConfig()
    config.parse_dyld_exports = config.parse_dyld_bindings = True
    config.parse_dyld_rebases = False
    if not (parsed := lief.MachO.parse(data, config)) or (binary := parsed.at(0)) is None:
        raise FormatError("the Mach-O header is damaged")
    machine, _, file_type, command_count, _, flags = struct.unpack_from("<6I", data, 4)
    if len(binary.commands) != command_count:
        raise FormatError("the load commands are damaged")
    architecture = ARCHITECTURES.get(machine, f"machine {machine:#x}")
    regions, sections = _layout(binary, data)
    _check_tables(binary, data)
    check_count(len(binary.libraries), limits.MAX_TAGS, "needed libraries")
    rpaths = tuple(library_name(each.path) for each in binary.rpaths)
    check_count(len(rpaths), limits.MAX_SEARCH_FOLDERS, "folders in its search path")
    own = [each for each in binary.libraries if each.command == _Command.ID_DYLIB]
    dylibs = [_dylib(each) for each in binary.libraries if each.command != _Command.ID_DYLIB]
    exports = _Exports(binary)
    bound, optional = _bindings(binary, len(dylibs), is_flat=not flags & _TWO_LEVEL)
    by_dylib: dict[str, frozenset[str]] = {}
    for ordinal, dylib in enumerate(dylibs, 1):
        by_dylib[dylib.path] = by_dylib.get(dylib.path, frozenset()).union(bound[ordinal])
    image = MappedRegions(data, "macos", architecture, regions, sections)
    sections = [each._replace(offset=start + each.offset) for each in sections]
    return MachO(
        architecture=architecture,
        is_loadable=file_type in _LOADABLE and bool(regions),
        regions=tuple(each._replace(offset=start + each.offset) for each in regions),
        sections=tuple(sections),
        constants=merged((each.offset, each.end) for each in sections if each.name in _CONSTANTS),
        exports=frozenset(exports.names),
        variables=frozenset(exports.variables),
        weak_definitions=frozenset(exports.weak),
        addresses={
            **_hidden_addresses(binary, wanted),
            **{name: exports.addresses[name] for name in exports.addresses.keys() & wanted},
        },
        install_name=text(own[0].name) if own else None,
        dylibs=tuple(dylibs),
        rpaths=rpaths,
        imports_by_dylib=by_dylib,
        flat_lookups=frozenset(bound[_FLAT]),
        program_imports=frozenset(bound[_PROGRAM]),
        weak_lookups=frozenset(bound[_WEAK]),
        optional_imports=frozenset(optional),
        objc_classes=frozenset(_classes(binary, image)),
    )


def _c_name(symbol: lief.MachO.Symbol | None) -> str:
    return text(symbol.name).removeprefix("_") if symbol is not None else ""


def _dylib(command: lief.MachO.DylibCommand) -> Dylib:
    return Dylib(
        library_name(command.name),
        is_weak=command.command == _Command.LOAD_WEAK_DYLIB,
        is_reexported=command.command == _Command.REEXPORT_DYLIB,
    )


def _layout(binary: lief.MachO.Binary, data: bytes) -> tuple[list[Region], list[Section]]:
    check_count(len(binary.segments), limits.MAX_SEGMENTS, "segments")
    check_count(len(binary.sections), limits.MAX_SEGMENTS, "sections")
    regions = []
    for each in binary.segments:
        check_range(each.file_offset, each.file_size, data, "a segment")
        access = bool(each.init_protection & _WRITE), bool(each.init_protection & _EXECUTE)
        regions.append(Region(each.virtual_address, each.file_offset, each.file_size, *access))
    # A section that is filled with zeros has no offset.
    sections = [
        Section(text(s.name).encode(), s.offset, s.size) for s in binary.sections if s.offset
    ]
    for section in sections:
        check_range(section.offset, section.size, data, "a section")
    return regions, sections


def _check_tables(binary: lief.MachO.Binary, data: bytes) -> None:
    linked = binary.dyld_exports_trie, binary.dyld_chained_fixups
    tables = [(each.data_offset, each.data_size) for each in linked if each is not None]
    if (info := binary.dyld_info) is not None:
        tables += info.export_info, info.bind, info.weak_bind, info.lazy_bind
    for offset, size in tables:
        check_range(offset, size, data, "a table for dyld")


class _Exports:
    """The contents of the export trie, which is all that dyld looks at."""

    def __init__(self, binary: lief.MachO.Binary) -> None:
        self.names: set[str] = set()
        self.weak: set[str] = set()
        self.variables: set[str] = set()
        self.addresses: dict[str, int] = {}
        writable = [
            (each.virtual_address, each.virtual_address + each.size)
            for segment in binary.segments
            if segment.init_protection & _WRITE and not segment.flags & _READ_ONLY_AFTER_FIXUPS
            for each in segment.sections
            if each.name != "__const"
        ]
        lowest, base = min(writable, default=(0, 0))[0], binary.imagebase
        trie = binary.dyld_exports_trie or binary.dyld_info
        for each in trie.exports if trie is not None else ():
            self.names.add(name := _c_name(each.symbol))
            if each.flags & _WEAK_DEFINITION:
                self.weak.add(name)
            if not each.flags & _REEXPORT:
                self.addresses[name] = at = base + each.address
                if (
                    at >= lowest
                    and any(a <= at < b for a, b in writable)
                    and not _TABLE.match(name)
                ):
                    self.variables.add(name)


def _hidden_addresses(binary: lief.MachO.Binary, wanted: frozenset[str]) -> dict[str, int]:
    """Return the wanted definitions in the symbol table, which a stripped file lacks."""
    names = {f"_{name}" for name in wanted}
    return {
        _c_name(each): each.value
        for each in binary.symbols
        if each.name in names and each.raw_type & 0xEE == 0x0E  # N_SECT, and not for a debugger
    }


def _bindings(
    binary: lief.MachO.Binary, count: int, *, is_flat: bool
) -> tuple[dict[int, set[str]], set[str]]:
    """Return the bound symbols by the ordinal of their dylib, and those that may be missing."""
    bound: dict[int, set[str]] = defaultdict(set)
    optional = set()
    for ordinal, each in _with_ordinals(binary):
        if not _WEAK <= ordinal <= count:
            raise FormatError("a symbol is bound to a library that the file does not name")
        bound[_FLAT if is_flat and ordinal >= _SELF else ordinal].add(name := _c_name(each.symbol))
        if each.weak_import and ordinal != _WEAK:
            optional.add(name)
    return bound, optional


def _with_ordinals(binary: lief.MachO.Binary) -> Iterator[tuple[int, lief.MachO.BindingInfo]]:
    if (fixups := binary.dyld_chained_fixups) is not None:
        yield from ((each.library_ordinal, each) for each in fixups.bindings)
    elif (info := binary.dyld_info) is not None:
        weak = lief.MachO.DyldBindingInfo.CLASS.WEAK
        for each in info.bindings:
            yield _WEAK if each.binding_class == weak else each.library_ordinal, each


def _classes(binary: lief.MachO.Binary, image: MappedRegions) -> Iterator[str]:
    """Follow the list of Objective-C classes: to each class, its constant part, and its name."""
    lists: Sequence[Section] = [s for s in image.sections if s.name == b"__objc_classlist"]
    if not lists or image.architecture == "i686":
        return
    check_count(sum(each.size for each in lists) // 8, _MAX_CLASSES, "Objective-C classes")
    base, is_chained = binary.imagebase, binary.dyld_chained_fixups is not None

    def target(raw: bytes) -> int:
        value = int.from_bytes(raw, "little")
        if is_chained:  # the upper bits link the fixups, and the rest may count from the base
            value &= (1 << 36) - 1
        return value + base if value < base else value

    for section in lists:
        for at in range(section.offset, section.end, 8):
            address = target(bytes(image.data[at : at + 8]))
            constant_part = target(image.memory(address + 32, 8)) & ~7  # Swift sets the low bits
            pointer = target(image.memory(constant_part + 24, 8))
            if name := image.memory(pointer, limits.MAX_NAME_LENGTH).partition(b"\0")[0]:
                yield text(name)
