"""The state of one dry run: its guesses, and what it has asked the system for."""

from __future__ import annotations

import ast
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from wheelguard.environment.distribution import Dist
from wheelguard.imports.dry_run.values import External, OpenedLibrary, PaperError, PaperObject
from wheelguard.imports.evaluator import UNKNOWN, StepLimitError
from wheelguard.imports.modules import Modules
from wheelguard.model import Location
from wheelguard.system.wanted_library import WantedLibrary

#: What is loaded: a library that the system is asked for by its name, or the file at a path.
Loadable = WantedLibrary | str

_MAX_STEPS = 300_000
#: A name that no library can have, or that is for Windows or macOS.
_FOREIGN_NAME = re.compile(
    r"(?i:\.(dll|dylib|framework|pyd)\b)|[^\w.+-]|^liblib|^lib\.so|^$"
    r"|^lib(Core[A-Z]\w+|\w+(Kit|Toolbox)|Foundation|Security|Cocoa|Carbon|Quartz|\w+Services|System\w*"
    r"|(?i:(kernel|user|gdi|advapi|shell|ole|ws2_|crypt|opengl)32|msvcr\w+|ntdll))\.so$"
)
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/", "/opt/")
_LIBC_NAME = re.compile(r"lib(c|m|dl|rt|util|pthread)\.so")


def is_part_of_libc(library: WantedLibrary) -> bool:
    """Tell whether every system has a library, since it comes with the C library."""
    # Without a version, the name is that of a file for the linker, which is no library.
    has_version = library.is_any_version or ".so." in library.name
    return has_version and _LIBC_NAME.match(library.name) is not None


class SystemAnswers(ABC):
    """What a dry run needs to know about the system."""

    #: The processor as ``uname -m`` names it, and the release of Python. Empty if unknown.
    machine: str
    python: tuple[int, ...]
    #: The names of the environment variables that are set.
    variables: Collection[str]

    @abstractmethod
    def has(self, loadable: Loadable) -> bool:
        """Tell whether there is such a native file."""

    @abstractmethod
    def loads(self, loadable: Loadable) -> bool:
        """Tell whether there is such a native file, and whether the loader would accept it."""

    @abstractmethod
    def program_defines(self, symbol: str) -> bool:
        """Tell whether a Python process has a symbol before it opens any library."""


@dataclass(frozen=True)
class Assumptions:
    """How one run differs from the plain facts."""

    #: These load, as if the system had what they lack.
    supplied: frozenset[Loadable] = frozenset()
    #: The conditions for which the run takes the less likely branch.
    reversed_guesses: frozenset[ast.AST] = frozenset()


@dataclass(eq=False)
class PaperProcess:
    """A process that imports modules of one distribution."""

    dist: Dist
    modules: Modules
    system: SystemAnswers
    assumptions: Assumptions
    #: Everything that was asked for, in order, with the line that asked first.
    asked: dict[Loadable, Location | None] = field(default_factory=dict)
    refused: list[Loadable] = field(default_factory=list)
    guesses: dict[ast.AST, bool] = field(default_factory=dict)
    #: A library was opened whose name is unknown. It may be what another file lacks.
    has_opened_unknown: bool = False
    #: How many ``try`` blocks are around the running code.
    try_depth: int = 0
    #: The running statement, and its file.
    statement: ast.stmt = field(default_factory=ast.Pass)
    file: str = ""
    environ: dict[Any, Any] = field(init=False)
    #: The command line is that of a plain program, as the environment is.
    argv: list[Any] = field(default_factory=lambda: ["main.py"])
    _steps: int = 0
    _found_names: dict[str, WantedLibrary] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.environ = dict.fromkeys(self.system.variables, UNKNOWN)

    @property
    def location(self) -> Location | None:
        """The running line."""
        return Location(self.file, self.statement.lineno) if self.file else None

    def spend(self, steps: int = 1) -> None:
        """Count steps, and raise :class:`StepLimitError` when there were too many."""
        self._steps += steps
        if self._steps > _MAX_STEPS:
            raise StepLimitError

    def guess(self, node: ast.AST, likely: bool) -> bool:
        """Decide a condition that the source does not decide. It is the same each time."""
        return self.guesses.setdefault(node, likely != (node in self.assumptions.reversed_guesses))

    def error(self, type_name: str) -> PaperError:
        """Return a built-in exception, to be raised at the running line."""
        return PaperError(PaperObject(External(f"builtins.{type_name}")), self.location)

    def fail(self, type_name: str) -> Any:
        """Raise what an operation raises, if the code expects that or a library has been refused.

        Otherwise the model is more likely wrong than the package, so the result is unknown.
        """
        if self.try_depth or self.refused:
            raise self.error(type_name)
        return UNKNOWN

    def may_have_module(self, name: str) -> bool:
        """Tell whether Python or any distribution has the top-level package of a module."""
        top_name = name.partition(".")[0]
        if top_name in sys.stdlib_module_names or top_name == "__main__":
            return True
        return bool(self.modules.providers(top_name))

    def find_library(self, name: Any) -> Any:
        """Return what ``ctypes.util.find_library`` returns."""
        if not isinstance(name, str):
            return UNKNOWN
        library = WantedLibrary.any_version(name)
        if _FOREIGN_NAME.search(library.name):
            return None
        if not self._ask(library, self.system.has(library)):
            return None
        file_name = f"{library.name}.0"
        self._found_names[file_name] = library
        return file_name

    def open_library(self, name: Any, error_type: str = "OSError") -> OpenedLibrary:
        """Return what ``ctypes.CDLL`` returns, or raise what it raises."""
        if name is None or name == "":
            return OpenedLibrary(is_program=True)
        if isinstance(name, bytes):
            name = name.decode(errors="replace")
        if not isinstance(name, (str, PurePosixPath)):
            self.has_opened_unknown = True
            return OpenedLibrary()

        text = str(name)
        loadable: Loadable
        if text.startswith("/") and "\0" not in text:
            loadable = self._loadable_at(text)
        elif _FOREIGN_NAME.search(text) or ".so" not in text:
            raise self.error(error_type)
        else:
            loadable = self._found_names.get(text, WantedLibrary(text))
        if not self._ask(loadable, self.system.loads(loadable)):
            raise self.error(error_type)
        return OpenedLibrary()

    def has_file(self, path: str) -> bool:
        """Tell whether there is a native file at an absolute path."""
        loadable = self._loadable_at(path)
        is_there = self.system.has(loadable)
        return self._ask(loadable, is_there) if isinstance(loadable, WantedLibrary) else is_there

    def _loadable_at(self, path: str) -> Loadable:
        """Return the file at a path, or the request for it if the system should have it."""
        resolved = self.modules.site.resolve(path)
        if self._is_library_of_system(path) and not self.system.has(resolved):
            return WantedLibrary(path)
        return resolved

    def _is_library_of_system(self, path: str) -> bool:
        """Tell whether a path names a library for Linux, outside the place of the packages."""
        own_place = self.dist.root.partition("/lib/python")[0]
        if not path.startswith(_SYSTEM_FOLDERS) or path.startswith(f"{own_place}/"):
            return False
        parts = path[1:].split("/")
        return ".so" in parts[-1] and not any(_FOREIGN_NAME.search(part) for part in parts)

    def _ask(self, loadable: Loadable, answer: bool) -> bool:
        self.asked.setdefault(loadable, self.location)
        if answer or loadable in self.assumptions.supplied:
            return True
        if loadable not in self.refused:
            self.refused.append(loadable)
        return False
