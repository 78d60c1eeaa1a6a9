"""Turn what LIEF reads from a PE file into a record."""

from __future__ import annotations

from collections.abc import Iterable

import lief

from wheelguard.binary.lief_reader.checks import check_count, check_range, library_name, text
from wheelguard.binary.memory_image import MappedRegions, Region, Section
from wheelguard.binary.native_file import FormatError, Ranges, merged
from wheelguard.binary.pe import Pe
from wheelguard.host import limits

_ARCHITECTURES = {0x8664: "x86_64", 0x14C: "i686", 0xAA64: "aarch64"}
_EXECUTABLE_IMAGE = 0x2
_EXECUTE, _WRITE = 0x20000000, 0x80000000
#: Microsoft's compiler puts the names of C++ types, and in some builds all strings, in ``.data``.
_CONSTANTS = (b".rdata", b".rodata", b".data")
_IMPORT_DESCRIPTOR_SIZE = 20


def read_pe(data: bytes, wanted: frozenset[str]) -> Pe:
    """Read a file. Addresses are relative to its base."""
    config = lief.PE.ParserConfig()
    config.parse_signature = config.parse_reloc = config.parse_exceptions = False
    if (binary := lief.PE.parse(data, config)) is None:
        raise FormatError("the PE headers are damaged")
    regions, sections = _layout(binary, data)
    at = binary.dos_header.addressof_new_exeheader + 4
    machine = int.from_bytes(data[at : at + 2], "little")
    architecture = _ARCHITECTURES.get(machine, f"machine {machine:#x}")
    _check_tables(binary, MappedRegions(data, "windows", architecture, regions))

    table = binary.get_export()
    entries = [each for each in table.entries if each.address or each.is_forwarded] if table else []
    named = {text(each.name): each for each in entries if each.name}
    addresses = {name: each.address for name, each in named.items() if not each.is_forwarded}
    writable = [
        (each.virtual_address, each.virtual_address + max(each.virtual_size, each.sizeof_raw_data))
        for each in binary.sections
        if each.characteristics & (_WRITE | _EXECUTE) == _WRITE
    ]
    header = binary.optional_header
    return Pe(
        architecture=architecture,
        is_loadable=bool(binary.header.characteristics & _EXECUTABLE_IMAGE and regions),
        packed=any(each.name == b"UPX0" for each in sections),
        regions=regions,
        sections=sections,
        constants=_constants(sections),
        exports=frozenset(named),
        variables=frozenset(
            name for name, at in addresses.items() if any(a <= at < b for a, b in writable)
        ),
        addresses={name: addresses[name] for name in addresses.keys() & wanted},
        ordinals=frozenset(f"#{each.ordinal}" for each in entries),
        forwarded={
            name: f"{each.forward_information.library}.{each.forward_information.function}"
            for name, each in named.items()
            if each.is_forwarded
        },
        imports_by_dll=_by_dll(binary.imports),
        delay_imports_by_dll=_by_dll(binary.delay_imports),
        linker_version=(header.major_linker_version, header.minor_linker_version),
        file_version=_file_version(binary),
    )


def _layout(binary: lief.PE.Binary, data: bytes) -> tuple[tuple[Region, ...], tuple[Section, ...]]:
    check_count(binary.header.numberof_sections, limits.MAX_SEGMENTS, "sections")
    if len(binary.sections) != binary.header.numberof_sections:
        raise FormatError("the table of sections is damaged")
    regions, sections = [], []
    for each in binary.sections:
        offset, flags = each.pointerto_raw_data, each.characteristics
        size = min(each.sizeof_raw_data, each.virtual_size or each.sizeof_raw_data) if offset else 0
        check_range(offset, size, data, "a section")
        access = bool(flags & _WRITE), bool(flags & _EXECUTE)
        regions.append(Region(each.virtual_address, offset, size, *access))
        sections.append(Section(text(each.name).encode(), offset, size))
    return tuple(regions), tuple(sections)


def _check_tables(binary: lief.PE.Binary, image: MappedRegions) -> None:
    """Refuse a file that has exports or imports which LIEF has left out."""
    exports, imports, *_ = [*(each.rva for each in binary.data_directories), 0, 0]
    if exports and not binary.has_exports:
        raise FormatError("the table of exports is damaged")
    # The entry after the last one that was read must be the end of the table: it has no name.
    end = imports + _IMPORT_DESCRIPTOR_SIZE * len(binary.imports)
    if imports and image.memory(end + 12, 4) != bytes(4):
        raise FormatError("the table of imports is damaged")


def _constants(sections: tuple[Section, ...]) -> Ranges:
    """Return the sections of data. Without ``.rdata``, a linker has merged it into another."""
    has_own = any(each.name == b".rdata" for each in sections)
    return merged((s.offset, s.end) for s in sections if s.name in _CONSTANTS or not has_own)


def _by_dll(
    libraries: Iterable[lief.PE.Import] | Iterable[lief.PE.DelayImport],
) -> dict[str, frozenset[str]]:
    found: dict[str, frozenset[str]] = {}
    for library in libraries:
        names = (f"#{e.ordinal}" if e.is_ordinal else text(e.name) for e in library.entries)
        dll = library_name(library.name).lower()
        dll += "" if "." in dll else ".dll"  # as the loader does
        found[dll] = found.get(dll, frozenset()).union(names)
        check_count(len(found), limits.MAX_TAGS, "needed libraries")
    return found


def _file_version(binary: lief.PE.Binary) -> tuple[int, ...] | None:
    resources = binary.resources_manager
    if not isinstance(resources, lief.PE.ResourcesManager) or not (versions := resources.version):
        return None
    fixed = versions[0].file_info
    return *divmod(fixed.file_version_ms, 1 << 16), *divmod(fixed.file_version_ls, 1 << 16)
