"""The PE and Mach-O files that the fuzzer mutates, and the parts of them to aim at."""

from __future__ import annotations

import random
import shutil
import struct
import sys
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.binary.lief_reader.universal import find_slice
from wheelguard.binary.lief_reader.worker_pool import parse
from wheelguard.binary.magic import system_of
from wheelguard.binary.parsed_file import ParsedFile

TAGS = {"windows": "win_amd64", "macos": "macosx_11_0_arm64"}
FROM_A_WHEEL = 8
C = "int count; int used(void); int zlibVersion(void) { return used() + count; }"
CLASS = f"{C}\n__attribute__((weak)) int shared;\n@interface A\n@end\n@implementation A\n@end"

#: The start and the size of a part of a file.
Part = tuple[int, int]

#: Where the DOS header holds the offset of the PE header.
_PE_POINTER = 0x3C
#: Offsets from the PE header: of the optional header's magic number, and of the data directories.
_PE_MAGIC = 24
_PE32_DIRECTORIES = 120
_PE64_DIRECTORIES = 136
_PE64_MAGIC = 0x20B
_DIRECTORIES_SIZE = 128
#: Offsets in a 64-bit Mach-O header: of the size of the load commands, and of the commands.
_MACHO_COMMANDS_SIZE = 20
_MACHO_COMMANDS = 32


def collect(wheels: Sequence[Path], folder: Path, largest: int) -> list[Path]:
    """Build the fixtures for which there are tools, and unpack some libraries of each wheel."""
    found = list(_fixtures(folder / "fixtures"))
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            fitting = [member for member in archive.infolist() if _fits(archive, member, largest)]
            for member in random.Random(0).sample(fitting, min(len(fitting), FROM_A_WHEEL)):
                found.append(Path(archive.extract(member, folder / wheel.name)))
    if not found:
        sys.exit("Name some wheels for Windows or macOS, or install mingw-w64, clang and lld.")
    return found


def _fits(archive: zipfile.ZipFile, member: zipfile.ZipInfo, largest: int) -> bool:
    if not member.filename.endswith((".dll", ".pyd", ".dylib", ".so")):
        return False
    return member.file_size <= largest and system_of(archive.read(member)) in TAGS


def _fixtures(folder: Path) -> Iterator[Path]:
    sys.path.append(str(Path(__file__).parent.parent))
    from tests.support.foreign_lab import MINGW, ForeignLab, llvm_tool

    lab = ForeignLab(folder)
    used = "int used(void) { return 1; }"
    if shutil.which(f"{MINGW}gcc") and llvm_tool("lld-link"):
        dll = lab.dll("msvcp140.dll", used, version="14.28.1.0")
        yield dll
        yield lab.dll("user.pyd", C, dll, runtime=True)
        yield lab.dll("late.dll", C, delayed=[dll])
    if llvm_tool("clang") and llvm_tool("ld64.lld"):
        dylib = lab.dylib("libused.dylib", used)
        user = lab.dylib(
            "libuser.dylib", CLASS, dylib, "-rpath", "@loader_path", language="objective-c"
        )
        yield user
        yield lab.universal(user, lab.dylib("libuser.dylib", C, machine="x86_64"))
        table = lab.dylib("libchained.dylib", "void *table[3] = {table};", dylib)
        yield lab.chained(table, [("used", 1), ("flat", -2), ("shared", -3)])


def parts(data: bytes) -> list[Part]:
    """Return the parts of a file to aim at, each as often as it is to be hit."""
    system = system_of(data)
    file = parse(data, system, None, frozenset())
    if system == "windows":
        headers, tables = _pe_parts(data, file)
    else:
        headers, tables = _macho_parts(data, file)
    weighted = headers * 2 + tables * 3 + [(0, len(data))]
    return [(start, size) for start, size in weighted if size]


def _pe_parts(data: bytes, file: ParsedFile) -> tuple[list[Part], list[Part]]:
    """Return the headers and the tables of a PE file."""
    [header] = struct.unpack_from("<I", data, _PE_POINTER)
    [magic] = struct.unpack_from("<H", data, header + _PE_MAGIC)
    directories = header + (_PE64_DIRECTORIES if magic == _PE64_MAGIC else _PE32_DIRECTORIES)
    sections = directories + _DIRECTORIES_SIZE
    headers = [(_PE_POINTER, 4), (header, 112), (directories, _DIRECTORIES_SIZE), (sections, 400)]

    tables = []
    for address, size in struct.iter_unpack("<II", data[directories:sections]):
        for region in file.regions:
            if region.address <= address < region.address + region.size:
                tables.append((region.offset + address - region.address, size))
    return headers, tables


def _macho_parts(data: bytes, file: ParsedFile) -> tuple[list[Part], list[Part]]:
    """Return the headers and the tables of a Mach-O file."""
    start, _ = find_slice(data, None)
    [commands_size] = struct.unpack_from("<I", data, start + _MACHO_COMMANDS_SIZE)
    commands = (start + _MACHO_COMMANDS, commands_size)
    headers = [(4, 44), (start + 4, 28), commands, commands, commands]

    links = file.regions[-1]  # __LINKEDIT, which starts with the tables for dyld
    tables = [(links.offset, min(links.size, size)) for size in (256, 2048, 16384, len(data))]
    for section in file.sections:
        if b"objc_c" in section.name:
            tables.append((section.offset, section.size))
    return headers, tables
