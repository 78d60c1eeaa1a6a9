"""Turn what LIEF reads from a PE file into a record."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import lief

from wheelguard.binary.lief_reader.checks import as_text, check_count, check_range, library_name
from wheelguard.binary.memory_image import MappedRegions, Region, Section
from wheelguard.binary.native_file import FormatError, Ranges, merge_ranges
from wheelguard.binary.pe import Pe
from wheelguard.host import limits

_ARCHITECTURES = {0x8664: "x86_64", 0x14C: "i686", 0xAA64: "aarch64"}
_PE_SIGNATURE = b"PE\0\0"

# These constants have the names that Microsoft's headers give them.
_IMAGE_FILE_EXECUTABLE_IMAGE = 0x2
_IMAGE_SCN_MEM_EXECUTE = 0x20000000
_IMAGE_SCN_MEM_WRITE = 0x80000000
_IMAGE_DIRECTORY_ENTRY_EXPORT = 0
_IMAGE_DIRECTORY_ENTRY_IMPORT = 1

_IMPORT_DESCRIPTOR_SIZE = 20
#: The place in an import descriptor of the address of the DLL's name.
_IMPORT_NAME_OFFSET = 12
_ADDRESS_SIZE = 4

#: Microsoft's compiler puts the names of C++ types, and in some builds all strings, in ``.data``.
_CONSTANT_SECTIONS = (b".rdata", b".rodata", b".data")


@dataclass
class _ExportTable:
    """The contents of the export table."""

    ordinals: set[str] = field(default_factory=set)
    #: The exports that the file defines itself.
    addresses: dict[str, int] = field(default_factory=dict)
    #: The exports that another DLL defines.
    forwarded: dict[str, str] = field(default_factory=dict)


def read_pe(data: bytes, wanted: frozenset[str]) -> Pe:
    """Read a PE file. The addresses in the record are relative to the file's base."""
    binary = _parse(data)
    image = _read_image(binary, data)
    _check_tables(binary, image)
    exports = _read_exports(binary)

    is_linked = bool(binary.header.characteristics & _IMAGE_FILE_EXECUTABLE_IMAGE)
    header = binary.optional_header
    return Pe(
        architecture=image.architecture,
        is_loadable=is_linked and bool(image.regions),
        packed=any(section.name == b"UPX0" for section in image.sections),
        regions=tuple(image.regions),
        sections=tuple(image.sections),
        constants=_constant_ranges(image.sections),
        exports=frozenset([*exports.addresses, *exports.forwarded]),
        variables=_variables(binary, exports),
        addresses={name: exports.addresses[name] for name in exports.addresses.keys() & wanted},
        ordinals=frozenset(exports.ordinals),
        forwarded=exports.forwarded,
        imports_by_dll=_imports_by_dll(binary.imports),
        delay_imports_by_dll=_imports_by_dll(binary.delay_imports),
        linker_version=(header.major_linker_version, header.minor_linker_version),
        file_version=_file_version(binary),
    )


def _parse(data: bytes) -> lief.PE.Binary:
    config = lief.PE.ParserConfig()
    config.parse_signature = False
    config.parse_reloc = False
    config.parse_exceptions = False
    binary = lief.PE.parse(data, config)
    if binary is None:
        raise FormatError("the PE headers are damaged")
    return binary


def _read_image(binary: lief.PE.Binary, data: bytes) -> MappedRegions:
    """Return the sections, and check that they lie inside the file."""
    check_count(binary.header.numberof_sections, limits.MAX_SEGMENTS, "sections")
    if len(binary.sections) != binary.header.numberof_sections:
        raise FormatError("the table of sections is damaged")

    regions = []
    sections = []
    for section in binary.sections:
        offset = section.pointerto_raw_data
        size = _size_in_file(section)
        check_range(offset, size, data, "a section")
        region = Region(
            address=section.virtual_address,
            offset=offset,
            size=size,
            is_writable=bool(section.characteristics & _IMAGE_SCN_MEM_WRITE),
            is_executable=bool(section.characteristics & _IMAGE_SCN_MEM_EXECUTE),
        )
        regions.append(region)
        sections.append(Section(as_text(section.name).encode(), offset, size))

    return MappedRegions(
        data=data,
        system="windows",
        architecture=_architecture(binary, data),
        regions=regions,
        sections=sections,
    )


def _size_in_file(section: lief.PE.Section) -> int:
    """Return how many bytes of the file the loader maps for a section."""
    if not section.pointerto_raw_data:  # the section is filled with zeros
        return 0
    if not section.virtual_size:
        return section.sizeof_raw_data
    # The raw size is rounded up to the file's alignment, so it may include padding.
    return min(section.sizeof_raw_data, section.virtual_size)


def _architecture(binary: lief.PE.Binary, data: bytes) -> str:
    offset = binary.dos_header.addressof_new_exeheader + len(_PE_SIGNATURE)
    machine = int.from_bytes(data[offset : offset + 2], "little")
    return _ARCHITECTURES.get(machine, f"machine {machine:#x}")


def _check_tables(binary: lief.PE.Binary, image: MappedRegions) -> None:
    """Refuse a file that has exports or imports which LIEF has left out."""
    addresses = {index: table.rva for index, table in enumerate(binary.data_directories)}
    if addresses.get(_IMAGE_DIRECTORY_ENTRY_EXPORT) and not binary.has_exports:
        raise FormatError("the table of exports is damaged")

    imports_address = addresses.get(_IMAGE_DIRECTORY_ENTRY_IMPORT)
    if not imports_address:
        return
    # The entry after the last one that was read must be the end of the table, which has no name.
    next_entry = imports_address + _IMPORT_DESCRIPTOR_SIZE * len(binary.imports)
    if image.memory(next_entry + _IMPORT_NAME_OFFSET, _ADDRESS_SIZE) != bytes(_ADDRESS_SIZE):
        raise FormatError("the table of imports is damaged")


def _read_exports(binary: lief.PE.Binary) -> _ExportTable:
    exports = _ExportTable()
    table = binary.get_export()
    if table is None:
        return exports

    named_entries = {}
    for entry in table.entries:
        if not entry.address and not entry.is_forwarded:  # an ordinal that is not in use
            continue
        exports.ordinals.add(f"#{entry.ordinal}")
        if entry.name:
            named_entries[as_text(entry.name)] = entry

    for name, entry in named_entries.items():
        if entry.is_forwarded:
            target = entry.forward_information
            exports.forwarded[name] = f"{target.library}.{target.function}"
        else:
            exports.addresses[name] = entry.address
    return exports


def _variables(binary: lief.PE.Binary, exports: _ExportTable) -> frozenset[str]:
    """Return the exports that lie in a section of writable data."""
    writable = []
    for section in binary.sections:
        flags = section.characteristics
        if flags & _IMAGE_SCN_MEM_WRITE and not flags & _IMAGE_SCN_MEM_EXECUTE:
            size = max(section.virtual_size, section.sizeof_raw_data)
            writable.append(range(section.virtual_address, section.virtual_address + size))

    variables = set()
    for name, address in exports.addresses.items():
        if any(address in section for section in writable):
            variables.add(name)
    return frozenset(variables)


def _constant_ranges(sections: Sequence[Section]) -> Ranges:
    """Return the ranges of the sections that may hold string constants."""
    # Without ``.rdata``, a linker has merged that section into another, so all are searched.
    if any(section.name == b".rdata" for section in sections):
        sections = [section for section in sections if section.name in _CONSTANT_SECTIONS]
    return merge_ranges((section.offset, section.end) for section in sections)


def _imports_by_dll(
    libraries: Iterable[lief.PE.Import] | Iterable[lief.PE.DelayImport],
) -> dict[str, frozenset[str]]:
    imports: dict[str, frozenset[str]] = {}
    for library in libraries:
        dll = library_name(library.name).lower()
        if "." not in dll:  # the loader adds the suffix too
            dll += ".dll"
        names = [_import_name(entry) for entry in library.entries]
        # Two entries of the table may name the same DLL.
        imports[dll] = imports.get(dll, frozenset()).union(names)
        check_count(len(imports), limits.MAX_TAGS, "needed libraries")
    return imports


def _import_name(entry: lief.PE.ImportEntry | lief.PE.DelayImportEntry) -> str:
    if entry.is_ordinal:
        return f"#{entry.ordinal}"
    return as_text(entry.name)


def _file_version(binary: lief.PE.Binary) -> tuple[int, ...] | None:
    """Return the four numbers of the version resource, or None if there is no such resource."""
    resources = binary.resources_manager
    if not isinstance(resources, lief.PE.ResourcesManager):  # LIEF returns its error as a value
        return None
    versions = resources.version
    if not versions:
        return None
    # Each of the two fields holds two numbers of 16 bits.
    info = versions[0].file_info
    major, minor = divmod(info.file_version_ms, 1 << 16)
    build, revision = divmod(info.file_version_ls, 1 << 16)
    return (major, minor, build, revision)
