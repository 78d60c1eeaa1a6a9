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

TAGS = {"windows": "win_amd64", "macos": "macosx_11_0_arm64"}
FROM_A_WHEEL = 8
C = "int count; int used(void); int zlibVersion(void) { return used() + count; }"
CLASS = f"{C}\n__attribute__((weak)) int shared;\n@interface A\n@end\n@implementation A\n@end"


def collect(wheels: Sequence[Path], folder: Path, largest: int) -> list[Path]:
    """Build the fixtures for which there are tools, and unpack some libraries of each wheel."""
    found = list(_fixtures(folder / "fixtures"))
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            fitting = [
                each
                for each in archive.infolist()
                if each.filename.endswith((".dll", ".pyd", ".dylib", ".so"))
                and each.file_size <= largest
                and system_of(archive.read(each)) in TAGS
            ]
            chosen = random.Random(0).sample(fitting, min(len(fitting), FROM_A_WHEEL))
            found += (Path(archive.extract(each, folder / wheel.name)) for each in chosen)
    if not found:
        sys.exit("Name some wheels for Windows or macOS, or install mingw-w64, clang and lld.")
    return found


def _fixtures(folder: Path) -> Iterator[Path]:
    sys.path.append(str(Path(__file__).parent.parent))
    from tests.support.foreign_lab import MINGW, ForeignLab, llvm_tool

    lab, used = ForeignLab(folder), "int used(void) { return 1; }"
    if shutil.which(f"{MINGW}gcc") and llvm_tool("lld-link"):
        yield (dll := lab.dll("msvcp140.dll", used, version="14.28.1.0"))
        yield lab.dll("user.pyd", C, dll, runtime=True)
        yield lab.dll("late.dll", C, delayed=[dll])
    if llvm_tool("clang") and llvm_tool("ld64.lld"):
        dylib = lab.dylib("libused.dylib", used)
        flags = dylib, "-rpath", "@loader_path"
        yield (user := lab.dylib("libuser.dylib", CLASS, *flags, language="objective-c"))
        yield lab.universal(user, lab.dylib("libuser.dylib", C, machine="x86_64"))
        table = lab.dylib("libchained.dylib", "void *table[3] = {table};", dylib)
        yield lab.chained(table, [("used", 1), ("flat", -2), ("shared", -3)])


def parts(data: bytes) -> list[tuple[int, int]]:
    """The start and size of each part, as often as it is to be hit."""
    file = parse(data, system := system_of(data), None, frozenset())
    if system == "windows":
        at = int.from_bytes(data[0x3C:0x40], "little")
        directories = at + (136 if data[at + 25] == 2 else 120)
        headers = [(0x3C, 4), (at, 112), (directories, 128), (directories + 128, 400)]
        tables = [
            (region.offset + address - region.address, size)
            for address, size in struct.iter_unpack("<II", data[directories : directories + 128])
            for region in file.regions
            if 0 <= address - region.address < region.size
        ]
    else:
        start, _ = find_slice(data, None)
        commands = start + 32, int.from_bytes(data[start + 20 : start + 24], "little")
        headers = [(4, 44), (start + 4, 28), commands, commands, commands]
        links = file.regions[-1]  # __LINKEDIT, which starts with the tables for dyld
        tables = [(links.offset, min(links.size, size)) for size in (256, 2048, 16384, len(data))]
        tables += [(each.offset, each.size) for each in file.sections if b"objc_c" in each.name]
    return [part for part in [*headers * 2, *tables * 3, (0, len(data))] if part[1]]
