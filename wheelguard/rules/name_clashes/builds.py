"""Tell two builds of a library apart."""

from __future__ import annotations

import re
import zlib

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed
from wheelguard.rules.library_copies import version_of


def build_of(file: BinaryFile) -> str:
    """Return a text that is equal for the copies of one build, even if a tool has patched them."""
    return file.shared(_fingerprint)


def is_same_build(one: BinaryFile, other: BinaryFile) -> bool:
    """Tell whether two files are copies of one build."""
    return one is other or build_of(one) == build_of(other)


def has_hashed_name(file: BinaryFile) -> bool:
    """Tell whether a repair tool has put a hash of the original contents into a library's name."""
    if file.native.system == "linux" and file.native.soname:
        return is_hashed(file.native.soname)
    return is_hashed(file.name)


def stated_version(file: BinaryFile) -> str | None:
    """Return the version that a signature found in a library, or else that of a DLL's resource."""
    version = version_of(file)
    if version:
        return version
    if file.native.system != "windows":
        return None
    numbers = file.pe.file_version
    if not numbers or not any(numbers):
        return None
    return ".".join(str(number) for number in numbers)


def release_of(file: BinaryFile) -> tuple[int, ...]:
    """Return the numbers of a library's version. They are empty if the version is unknown."""
    version = stated_version(file) or ""
    return tuple(int(digits) for digits in re.findall(r"\d{1,9}", version))


def _fingerprint(file: BinaryFile) -> str:
    native = file.native
    if has_hashed_name(file):
        # The hash stands for the contents, but does not cover the dependencies.
        return repr(native.needed)
    if native.system == "linux":
        # The table of strings has every symbol's name, and is faster to read than the exports.
        return repr((native.needed, native.constants, zlib.crc32(file.elf.symbols.strings)))
    exports = "\0".join(sorted(native.exports)).encode(errors="replace")
    return repr((native.needed, native.constants, zlib.crc32(exports), stated_version(file)))
