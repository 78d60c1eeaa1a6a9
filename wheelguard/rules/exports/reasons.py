"""The exports that a file must keep, and the reason for each."""

from __future__ import annotations

import enum
from collections.abc import Iterable


class Reason(enum.Enum):
    """Why an export must stay reachable under its name."""

    #: Python imports the module through the symbol.
    MODULE_HOOK = enum.auto()
    #: Another native file has a reference to the symbol.
    IMPORTED = enum.auto()
    #: Python code may pass the name to ctypes or cffi.
    PYTHON_LOOKUP = enum.auto()
    #: Native code may pass the name to ``dlsym``.
    NATIVE_LOOKUP = enum.auto()
    #: The name starts with the name of the project.
    PROJECT_NAME = enum.auto()
    #: A header of the distribution declares the name, or its namespace.
    HEADER = enum.auto()
    #: The file is a known library, which is shipped for its API.
    LIBRARY_API = enum.auto()
    #: No user of the symbol is known, but a program outside the wheel may need the symbol.
    POSSIBLE_API = enum.auto()

    #: The C library defines the name too.
    C_LIBRARY = enum.auto()
    #: The symbol's address must be the same as in the shared C++ runtime.
    CXX_RUNTIME = enum.auto()
    #: Other files have the same inline definition, and all must use the same object.
    SHARED_INLINE = enum.auto()
    #: The symbol belongs to the whole process, as the unwinder and an OpenMP runtime do.
    PROCESS_WIDE = enum.auto()


#: The reasons for which a definition must stay merged with the definitions in other files.
SHARING_REASONS = frozenset(
    {Reason.C_LIBRARY, Reason.CXX_RUNTIME, Reason.SHARED_INLINE, Reason.PROCESS_WIDE}
)
#: The reasons for which other code asks for a symbol.
USE_REASONS = frozenset(Reason) - SHARING_REASONS


class NeededExports:
    """The exports of one file that must stay reachable. An export may have several reasons."""

    def __init__(self) -> None:
        self.by_reason: dict[Reason, set[str]] = {reason: set() for reason in Reason}
        #: The C++ namespaces and classes that are needed as a whole.
        self.namespaces: set[str] = set()
        #: For each user that takes a statically linked library from the file, those symbols.
        self.dependent: dict[str, frozenset[str]] = {}
        #: False if the analysis stopped early, so that the file may need further exports.
        self.is_complete = False

    @property
    def names(self) -> set[str]:
        """The single exports that are needed for any reason."""
        return self.names_for(Reason)

    def names_for(self, reasons: Iterable[Reason]) -> set[str]:
        """Return the exports that are needed for at least one of some reasons."""
        names: set[str] = set()
        for reason in reasons:
            names |= self.by_reason[reason]
        return names

    def add(self, reason: Reason, names: Iterable[str]) -> None:
        """Record that some exports are needed for a reason."""
        self.by_reason[reason].update(names)
