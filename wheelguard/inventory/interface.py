"""What a distribution's files offer to a process, and which runtimes they need from the system."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from wheelguard.binary.elf import Elf
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Distribution, FileExports

#: A report lists so many exported names for each wheel. Beyond that, it has only their number.
_MOST_NAMES = 5000
#: Each module has its entry point, and Cython adds a flag.
_MODULE_PREFIXES = ("PyInit_", "PyInitU_", "PyModExport_", "__pyx_module_is_main_")
_LINKER_NAMES = frozenset({"_init", "_fini", "_edata", "_end", "__bss_start"})

_RUNTIME_VERSION = re.compile(r"(GLIBC|GLIBCXX|CXXABI)_(\d{1,9}(?:\.\d{1,9})*)", re.ASCII)
#: The need for packed relocations has no number. This release of glibc added them.
_NUMBERED = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}


def exports_of(files: Sequence[BinaryFile], description: Distribution) -> tuple[FileExports, ...]:
    """Return the exports of the modules and of the unknown libraries.

    For a known library, the version says what changed. Weak exports are left out, because the
    compiler chooses them anew for each build.
    """
    vendored = {copy.file: copy for copy in description.libraries if copy.linkage == "vendored"}
    names_by_file: dict[str, set[str]] = defaultdict(set)
    for file in files:
        library = vendored.get(file.label)
        if not file.is_library or (library and not library.is_unknown):
            continue
        lasting_name = library.name if library else _without_suffixes(file)
        for name in file.native.strong_exports - _LINKER_NAMES:
            if not name.startswith(_MODULE_PREFIXES):
                names_by_file[lasting_name].add(name)

    exports = []
    room = _MOST_NAMES
    # The smallest come first, so that one large library does not crowd out all the modules.
    for lasting_name, names in sorted(names_by_file.items(), key=lambda item: len(item[1])):
        room -= len(names)
        listed = tuple(sorted(names)) if room >= 0 else ()
        exports.append(FileExports(lasting_name, count=len(names), names=listed))
    return tuple(sorted(exports, key=lambda entry: entry.name))


def _without_suffixes(file: BinaryFile) -> str:
    """Return a module's path without the part that names a version of Python."""
    return file.label.removesuffix(file.name) + file.name.partition(".")[0]


def newest_symbol_versions(files: Sequence[BinaryFile], outside: Collection[str]) -> dict[str, str]:
    """Return the newest versions of glibc and libstdc++ that the files need from outside."""
    needed = set()
    for file in files:
        if not isinstance(file.native, Elf):
            continue
        for version in file.native.needed_versions.values():
            if version.file in outside and not version.is_weak:
                needed.add(_NUMBERED.get(version.name, version.name))

    by_prefix = defaultdict(list)
    for name in sorted(needed):
        if match := _RUNTIME_VERSION.fullmatch(name):
            by_prefix[match[1]].append(match[2])
    return {prefix: max(versions, key=_numbers) for prefix, versions in by_prefix.items()}


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
