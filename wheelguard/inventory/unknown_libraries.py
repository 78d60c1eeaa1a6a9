"""Decide which files are libraries although no signature knows them."""

from __future__ import annotations

import re

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import version_in_name

#: A shorter word of a project's name, such as "py", is part of many file names by chance.
_MIN_WORD_LENGTH = 3
#: A module for Python has such a name, whatever its entry point is called.
_MODULE_NAME = re.compile(r"\.(cpython-[^.]*|pypy[^.]*|abi3)\.so$|\.pyd$", re.IGNORECASE)


def is_library(file: BinaryFile, dist: Dist, needed_names: set[str]) -> bool:
    """Tell whether a file is a library, and not one of the package's own modules."""
    if file.is_extension or not file.is_library:
        return False
    if file.is_grafted or not needed_names.isdisjoint(file.names) or shown_version(file):
        return True
    # What remains is opened at run time, and has no version.
    if _MODULE_NAME.search(file.name):
        return False
    # A library's name starts with "lib".
    if file.name.endswith(".so") and not file.name.startswith("lib"):
        return False
    # A package that uses ctypes has such a file in place of an extension module.
    return not _is_named_after(file, dist)


def shown_version(file: BinaryFile) -> str | None:
    """Return the version in a file's name, or else in its soname."""
    return version_in_name(file.name) or version_in_name(file.native.soname or "")


def _is_named_after(file: BinaryFile, dist: Dist) -> bool:
    """Tell whether a file's name has a word from the name of the project or of its modules."""
    file_name = file.name.lower()
    for name in (dist.name, *dist.modules):
        for word in re.split(r"[-._]", name):
            if len(word) >= _MIN_WORD_LENGTH and word.lower() in file_name:
                return True
    return False
