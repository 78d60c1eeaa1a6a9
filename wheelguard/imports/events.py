"""The things that a module's code does which decide how native files are loaded."""

from __future__ import annotations

from typing import NamedTuple

from wheelguard.imports.modules import Module
from wheelguard.imports.statements import ImportStatement
from wheelguard.loader.bindings import Route
from wheelguard.model import Location


class DlopenCall(NamedTuple):
    """A call that opens a library, with the strings that make up the library's name."""

    module: Module
    texts: set[str]
    flags: int
    route: Route | None
    location: Location
    #: The call is in a ``try`` block, so it may fail without harm.
    is_optional: bool = False
    #: The strings in the conditions around the call. They may pick a file from a folder.
    hints: frozenset[str] = frozenset()
    #: The call is under a condition that the source does not decide, so it may not run at all.
    is_conditional: bool = False
    #: The call's argument is one known string, and is not put together at run time.
    is_exact: bool = False


class SetFlagsCall(NamedTuple):
    """A call of ``sys.setdlopenflags``."""

    flags: int
    location: Location


class AddFolderCall(NamedTuple):
    """A call of ``os.add_dll_directory``, with the strings that make up the folder's name."""

    module: Module
    texts: set[str]


ModuleEvent = ImportStatement | DlopenCall | SetFlagsCall | AddFolderCall
