"""Sort a file's exports by their origin: the project, a statically linked library, a namespace.

Several steps need the same groups, so callers cache these functions with ``BinaryFile.shared``.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from wheelguard.binary.elf.symbols import STT_FUNC, STT_GNU_IFUNC
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import Signature
from wheelguard.rules.exports.mangling import CXX_PREFIX, is_standard, outermost
from wheelguard.rules.names import RUNTIME, by_library

#: Names that have this many first characters in common usually have the same namespace.
_START_LENGTH = 16


def is_known_library(file: BinaryFile) -> bool:
    """Tell whether a file is a known library itself, and does not merely contain a copy."""
    return any(copy.whole for copy in file.libraries)


def is_plain_module(file: BinaryFile) -> bool:
    """Tell whether a file is an extension module that exports no known static library."""
    return file.is_extension and not _exported_static_libraries(file)


def bundled_exports(file: BinaryFile) -> dict[str, set[str]]:
    """Return the strong exports of each library that is linked statically into a file."""
    signatures = _exported_static_libraries(file)
    if not signatures:  # as in most files, whose exports then need no sorting
        return {}
    groups = by_library(file.elf.symbols.strong_exports, signatures)
    return {signature.name: groups.get(signature, set()) for signature in signatures}


def leaked_exports(file: BinaryFile) -> set[str]:
    """Return the strong exports of all statically linked libraries but the C++ runtime.

    Compilers put pieces of the C++ runtime into every file on purpose.
    """
    leaked: set[str] = set()
    for library, names in file.shared(bundled_exports).items():
        if library != RUNTIME:
            leaked |= names
    return leaked


def unclaimed_exports(file: BinaryFile) -> set[str]:
    """Return the exports whose names match no library that is linked statically into a file."""
    groups = by_library(file.elf.symbols.exports, _exported_static_libraries(file))
    return groups.get(None, set())


def own_exports(file: BinaryFile) -> set[str]:
    """Return the exports that belong neither to a statically linked library nor to ``std``."""
    return without_standard_library(file.shared(unclaimed_exports))


def own_c_exports(file: BinaryFile) -> set[str]:
    """Return the exports with C names, without the strong exports of the static libraries."""
    # A slice is faster than `startswith`, and a file may have 100,000 exports.
    names = {name for name in file.elf.symbols.exports if name[:2] != CXX_PREFIX}
    return names.difference(*file.shared(bundled_exports).values())


def data_exports(file: BinaryFile) -> frozenset[str]:
    """Return the exports that are not functions: variables, tables and type information."""
    symbols = file.elf.symbols
    is_function = (symbols.type == STT_FUNC) | (symbols.type == STT_GNU_IFUNC)
    return symbols.select(symbols.exported & ~is_function)


def without_static_libraries(file: BinaryFile, names: Iterable[str]) -> set[str]:
    """Return the names that match no library of which a file contains a copy."""
    signatures = [copy.signature for copy in file.libraries if not copy.whole]
    return by_library(names, signatures).get(None, set())


def without_standard_library(names: Iterable[str]) -> set[str]:
    """Return the names that do not belong to the C++ standard library."""
    return {name for name in names if not is_standard(name)}


def exports_by_namespace(file: BinaryFile) -> dict[str, list[str]]:
    """Group a file's C++ exports by their outermost name, without the standard library's."""
    symbols = file.elf.symbols
    # The list is in the order of memory, and so is faster to walk than the set of exports.
    return group_by_namespace(symbols.names[symbols.exported].tolist())


def group_by_namespace(names: Iterable[str]) -> dict[str, list[str]]:
    """Group C++ names by their outermost name, without the standard library's."""
    # Thousands of names start alike, so each start is parsed once in place of each name.
    by_start: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_start[name[:_START_LENGTH]].append(name)

    groups: dict[str, list[str]] = defaultdict(list)
    for start, similar_names in by_start.items():
        namespace = outermost(start)
        is_whole_in_start = f"{len(namespace)}{namespace}" in start[:-1]
        if namespace and is_whole_in_start:
            groups[namespace].extend(similar_names)
        elif start.startswith(CXX_PREFIX) and not is_standard(start):
            for name in similar_names:
                groups[outermost(name)].append(name)
    return {
        namespace: members
        for namespace, members in groups.items()
        if namespace and not is_standard(members[0])
    }


def _exported_static_libraries(file: BinaryFile) -> list[Signature]:
    return [copy.signature for copy in file.libraries if copy.exported and not copy.whole]
