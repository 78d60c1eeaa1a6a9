"""Name the library that a file is."""

from __future__ import annotations

from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.signature import stem
from wheelguard.model import Copy


def whole_library(file: BinaryFile) -> LibraryCopy | None:
    """Return the known library that a file is. A library that is linked in does not count."""
    for copy in file.libraries:
        if copy.whole:
            return copy
    return None


def library_of(file: BinaryFile) -> str:
    """Return the name of the known library that a file is, or else the stem of the file's name."""
    library = whole_library(file)
    if library is None:
        return stem(file.name)
    return library.signature.name


def version_of(file: BinaryFile) -> str | None:
    """Return the version of the known library that a file is."""
    library = whole_library(file)
    if library is None:
        return None
    return library.version


def copy_of(file: BinaryFile) -> Copy:
    """Describe a file for a finding, as a copy of its library."""
    return Copy(
        distribution=file.owner_name,
        library=library_of(file),
        version=version_of(file),
        file=file.label,
    )


def unnamed_copy(file: BinaryFile) -> Copy:
    """Describe a file for a finding that is not about any one library."""
    return Copy(distribution=file.owner_name, library=None, version=None, file=file.label)
