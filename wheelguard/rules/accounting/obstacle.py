"""The reason why one file cannot be loaded."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.rules.dependencies.misfit import Misfit
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import listing

_MOST_LIBRARIES = 6


class Fault(enum.Enum):
    """What is wrong. Each value completes a sentence that starts with a distribution's name."""

    GONE = "lacks files that its RECORD lists"
    OTHER_PYTHON = "has files for another Python"
    OTHER_MACHINE = "has files for another machine"
    OTHER_C_LIBRARY = "has files for another C library"
    LEFTOVER = "has leftovers of another release"
    #: The file works on only some of the systems that the wheel's tags promise.
    TAGS_PROMISE_MORE = "has files that do not work wherever its tags say"
    MISSING_LIBRARY = "needs a library that is not installed"
    OLD_LIBRARY = "needs a newer library than the one that is installed"
    UNDEFINED_SYMBOL = "needs a symbol that no library defines"
    UNLOADED_SYMBOL = "needs a symbol that its import does not seem to load"
    DEPENDENCY_LACKS_LIBRARY = "needs a library that its dependency does not have"
    DEPENDENCY_LACKS_SYMBOL = "needs a symbol that its dependency does not have"

    @property
    def is_of_install(self) -> bool:
        """Whether the distribution's own files are at fault, and not the libraries they need."""
        of_libraries = (Fault.MISSING_LIBRARY, Fault.OLD_LIBRARY, Fault.DEPENDENCY_LACKS_LIBRARY)
        return self not in of_libraries and not self.is_of_symbol

    @property
    def is_of_symbol(self) -> bool:
        """Whether all libraries are there, and only a symbol is not."""
        return self in (
            Fault.UNDEFINED_SYMBOL,
            Fault.UNLOADED_SYMBOL,
            Fault.DEPENDENCY_LACKS_SYMBOL,
        )


@dataclass(frozen=True)
class Obstacle:
    """Why a file cannot be loaded."""

    fault: Fault
    #: The file at fault, as its wheel names it. That may be a library which another file needs.
    file: str
    #: Completes a sentence that starts with the file's name.
    reason: str
    #: The library that is missing or too old.
    library: str = ""
    #: All that the system lacks for the file. The loader names only the first.
    missing: tuple[WantedLibrary, ...] = ()
    #: The symbol versions that the system is too old for, such as ``GLIBC_2.34``.
    versions: tuple[str, ...] = ()
    #: The dependency that is at fault, if any, and the symbols that it lacks.
    misfit: Misfit | None = None
    symbols: tuple[str, ...] = ()

    @classmethod
    def lacking(cls, file: str, missing: Sequence[WantedLibrary], verb: str = "needs") -> Obstacle:
        """Return the obstacle of a file for which the system lacks some libraries."""
        names = [library.name for library in missing]
        are = "is" if len(names) == 1 else "are"
        reason = f"{verb} {listing(names, _MOST_LIBRARIES)}, which {are} not installed"
        return cls(Fault.MISSING_LIBRARY, file, reason, library=names[0], missing=tuple(missing))

    def __str__(self) -> str:
        return f"{self.file} {self.reason}"
