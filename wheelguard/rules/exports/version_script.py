"""Write the linker's version script that exports some of a file's symbols, and hides the rest."""

from __future__ import annotations

import bisect
import os.path
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.exports.export_groups import (
    bundled_exports,
    exports_by_namespace,
    leaked_exports,
)
from wheelguard.rules.exports.mangling import CXX_PREFIX
from wheelguard.rules.exports.reasons import USE_REASONS, NeededExports
from wheelguard.rules.exports.runtime_symbols import MODULE_HOOKS
from wheelguard.rules.names import interface

_VALID_PATTERN = re.compile(r"[A-Za-z_][\w.$]*(\*\w*)*", re.ASCII)
#: The start of a thunk's name, with offsets that differ from class to class.
_THUNK = re.compile(r"^_ZT([hvc])[hvn\d_]+_")
#: A larger group of C names is written as one pattern, where that is possible.
_MOST_NAMES_LISTED = 4
_MOST_PATTERNS = 1000
#: Names are decoded as Latin-1, so this sorts after every character of a name.
_AFTER_LATIN_1 = "\u0100"


def patterns(file: BinaryFile, needed: NeededExports) -> tuple[str, ...]:
    """Return the patterns for the script's ``global`` part, or none if it cannot be written."""
    if not _can_end_leak(file, needed):
        return ()

    found: set[str] = set()
    single_names = needed.names
    for namespace in needed.namespaces:
        members = file.shared(exports_by_namespace)[namespace]
        found |= _namespace_patterns(namespace, members)
        single_names.difference_update(members)
    # The linker would read a star in a name as a wildcard.
    if any("*" in name for name in single_names):
        return ()
    found |= _name_patterns(file, single_names)

    found = _without_covered(found)
    if len(found) > _MOST_PATTERNS:
        return ()
    if not all(_VALID_PATTERN.fullmatch(pattern) for pattern in found):
        return ()
    return tuple(sorted(found))


def lines(exported: tuple[str, ...]) -> list[str]:
    """Return the lines of the script."""
    entries = [f"    {pattern};" for pattern in exported]
    return ["{", "  global:", *entries, "  local: *;", "};"]


def hidden_by(exported: tuple[str, ...], names: Iterable[str]) -> set[str]:
    """Return the C names that a script hides. A wildcard may keep more than is needed."""
    prefixes = tuple(pattern.removesuffix("*") for pattern in exported if pattern.endswith("*"))
    return {name for name in set(names).difference(exported) if not name.startswith(prefixes)}


def _can_end_leak(file: BinaryFile, needed: NeededExports) -> bool:
    """Tell whether the use of a file is known, and needs none of its leaked symbols."""
    if not needed.is_complete:
        return False
    used = needed.names_for(USE_REASONS)
    if not used and not needed.namespaces:
        return False
    leaked = file.shared(leaked_exports)
    if not leaked.isdisjoint(used):
        return False
    return all(
        leaked.isdisjoint(file.shared(exports_by_namespace)[namespace])
        for namespace in needed.namespaces
    )


def _namespace_patterns(namespace: str, members: Sequence[str]) -> set[str]:
    """Return the patterns that match all members of a C++ namespace or class."""
    mangled = f"{len(namespace)}{namespace}"
    # What comes before the name marks a virtual table, type information, a thunk or a guard.
    heads = {member.partition(mangled)[0] for member in members}
    return {_THUNK.sub(r"_ZT\1*_", head) + f"{mangled}*" for head in heads}


def _name_patterns(file: BinaryFile, names: set[str]) -> set[str]:
    """Return the patterns for single names. Many C names that start alike share one pattern."""
    found = set()
    groups: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if name.startswith((CXX_PREFIX, *MODULE_HOOKS)):
            found.add(name)
        else:
            groups[interface(name) or name].append(name)

    large_groups = []
    for group in groups.values():
        if len(group) > _MOST_NAMES_LISTED:
            large_groups.append(group)
        else:
            found.update(group)
    if not large_groups:
        return found

    c_exports = sorted(name for name in file.elf.symbols.exports if not name.startswith(CXX_PREFIX))
    for group in large_groups:
        prefix = os.path.commonprefix(group)  # noqa: RUF071 (these are not paths)
        unneeded = set(_starting_with(prefix, c_exports)) - names
        if prefix.strip("_") and len(unneeded) <= len(group) and not _has_bundled(file, unneeded):
            found.add(f"{prefix}*")
        else:
            found.update(group)
    return found


def _starting_with(prefix: str, sorted_names: list[str]) -> list[str]:
    start = bisect.bisect_left(sorted_names, prefix)
    end = bisect.bisect_left(sorted_names, prefix + _AFTER_LATIN_1)
    return sorted_names[start:end]


def _has_bundled(file: BinaryFile, names: set[str]) -> bool:
    """Tell whether any of some names belongs to a library that is linked statically into a file."""
    return any(not names.isdisjoint(bundled) for bundled in file.shared(bundled_exports).values())


def _without_covered(found: set[str]) -> set[str]:
    """Leave out each pattern that a shorter pattern with a wildcard covers."""
    prefixes = tuple(pattern.removesuffix("*") for pattern in found if pattern.endswith("*"))
    kept = set()
    for pattern in found:
        # Without its last character, a pattern does not start with its own prefix.
        shortened = pattern.removesuffix("*")[:-1]
        if not shortened.startswith(prefixes):
            kept.add(pattern)
    return kept
