"""Sort the system's libraries into the few rows that the text and the HTML report show."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from wheelguard.model import SystemLibrary

#: The parts of glibc, which every system with that C library has.
_C_LIBRARY = frozenset(
    ["libc", "libm", "libdl", "libpthread", "librt", "libutil", "libresolv", "libmvec", "libanl"]
)
#: By whether an import needs a library and whether it was found, in the order of the rows.
_LABELS = {
    (True, False): "missing",
    (True, True): "found",
    (True, None): "needed",
    (False, False): "optional, missing",
    (False, True): "optional, found",
    (False, None): "optional",
}


@dataclass(frozen=True)
class LibraryGroup:
    """The libraries that are in the same state."""

    label: str
    libraries: list[SystemLibrary]

    def names_by_users(self) -> dict[tuple[str, ...], list[str]]:
        """Return the names of the libraries, by the distributions that need them."""
        names = defaultdict(list)
        for library in sorted(self.libraries, key=lambda library: library.needed_by):
            names[library.needed_by].append(library.name)
        return names


def by_state(libraries: Iterable[SystemLibrary]) -> list[LibraryGroup]:
    """Group the libraries, the missing ones first. The parts of the C library are left out."""
    by_label: dict[str, list[SystemLibrary]] = {label: [] for label in _LABELS.values()}
    for library in libraries:
        if library.found is False or library.name.partition(".")[0] not in _C_LIBRARY:
            by_label[_LABELS[library.required, library.found]].append(library)
    return [LibraryGroup(label, members) for label, members in by_label.items() if members]
