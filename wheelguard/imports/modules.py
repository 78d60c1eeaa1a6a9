"""Find the file behind a module's name, without importing anything."""

from __future__ import annotations

import ast
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename
from typing import NamedTuple

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist, extension_name
from wheelguard.environment.file_access import FileAccess
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.host import limits
from wheelguard.host.memo import Memo, cached_method, depend_on
from wheelguard.imports.loading_words import words_in
from wheelguard.imports.statements import ImportStatement, module_level_imports
from wheelguard.text.python_source import parse_source

#: Folders of the standard library that packages do not import from.
_NOT_IMPORTED = ("__pycache__", "test", "idlelib", "lib2to3", "ensurepip")


class _Outline(NamedTuple):
    """What is kept of the source of every module that was read."""

    size: int
    words: frozenset[bytes]


@dataclass(frozen=True, eq=False)
class Module(Memo):
    """A Python source file or an extension module.

    The sources of a site are too large to keep in memory. So each use of ``source`` reads the file,
    and only the facts about the source are kept.
    """

    name: str
    dist: Dist
    file: str
    site: Site

    @property
    def path(self) -> str:
        """The absolute path of the module's file."""
        return self.site.path(self.dist, self.file)

    @property
    def is_extension(self) -> bool:
        """Whether importing the module opens a native file."""
        return not self.file.endswith(".py")

    @property
    def source(self) -> bytes:
        """The source code. It is empty for an extension module or an unreadable file."""
        if self.is_extension:
            return b""
        try:
            return self.site.read_text(self.path)
        except OSError:
            return b""

    @property
    def size(self) -> int:
        """The length of the source."""
        return self._outline().size

    def mentions(self, words: Iterable[bytes]) -> bool:
        """Tell whether the source has one of some words, which are from ``loading_words``."""
        return not self._outline().words.isdisjoint(words)

    @cached_method
    def _outline(self) -> _Outline:
        source = self.source
        return _Outline(len(source), words_in(source))

    @cached_method
    def import_lines(self, system: System) -> list[ImportStatement]:
        """Return the imports at the module's level that a system runs, with their full names."""
        imports = []
        for statement in module_level_imports(self.source, system):
            if statement.level:
                full_name = self.absolute(statement.module, statement.level)
                imports.append(statement._replace(module=full_name, level=0))
            else:
                imports.append(statement)
        return imports

    @property
    def tree(self) -> ast.Module | None:
        """The syntax tree, or None if the source is too large or cannot be parsed."""
        return self._tree()

    @cached_method
    def _tree(self) -> ast.Module | None:
        source = self.source
        if len(source) > limits.MAX_PARSED_SIZE:
            return None
        return parse_source(source)

    @property
    def statements(self) -> list[ast.stmt]:
        """The top-level statements. There are none if the module has no syntax tree."""
        tree = self.tree
        return tree.body if tree else []

    def absolute(self, name: str, level: int) -> str:
        """Return the full name that an import with ``level`` leading dots refers to."""
        if level == 0:
            return name
        parts = self.name.split(".")
        kept = len(parts) - level
        if basename(self.file).startswith("__init__."):
            kept += 1  # in a package's own module, one dot means that package
        return _join_name(*parts[:kept], name)


def is_public(name: str) -> bool:
    """Say whether a dotted name has no part that is private or belongs to the tests."""
    return not any(part.startswith(("_", "test", "conftest")) for part in name.split("."))


def _join_name(*parts: str) -> str:
    """Join the parts of a module's name, and leave out the empty ones."""
    return ".".join([part for part in parts if part])


class Modules:
    """Every module of a site, by name."""

    def __init__(
        self,
        site: Site,
        suffixes: Sequence[str] = (),
        dists: Sequence[Dist] | None = None,
        *,
        with_absent: bool = False,
    ) -> None:
        """Index the modules of ``dists``, which are all of the site's by default.

        Without ``suffixes``, extensions for any Python version count. ``with_absent`` adds the
        modules that an import cannot find, since their files are gone or are for another Python.
        """
        self.site = site
        self._index = site.shared(_ModuleIndex)
        self._suffixes = tuple(suffixes)
        self._with_absent = with_absent
        if dists is None:
            dists = list(site.distributions.values())
        self._providers: dict[str, list[Dist]] = {}
        for dist in dists:
            for top_name in dist.top_names | dist.missing_top_names:
                self._providers.setdefault(top_name, []).append(dist)

    def get(self, name: str) -> Module | None:
        """Return the module with this name, or None. A namespace package also gives None."""
        providers = self.providers(name)
        for dist in providers:
            if module := self._by_name(dist).get(name):
                return module
        if self._with_absent:
            for dist in providers:
                if module := self.absent(dist).get(name):
                    return module
        return None

    def providers(self, name: str) -> Sequence[Dist]:
        """Return the distributions that have or list files under a module's top-level name."""
        top_name, _, _ = name.partition(".")
        if not top_name:  # the name of all scripts and hidden files, to which no import leads
            return ()
        depend_on(f"module:{top_name}")
        return self._providers.get(top_name, ())

    @cached_method
    def absent(self, dist: Dist) -> dict[str, Module]:
        """Return a distribution's modules that have no file which this Python would import."""
        present = self._by_name(dist)
        modules: dict[str, Module] = {}
        for file in (*dist.missing_files, *dist.native_files):
            for import_path in dist.import_paths(file):
                candidate = _module_file(dist, file, import_path, suffixes=())
                if candidate and candidate.name not in present:
                    modules.setdefault(
                        candidate.name, Module(candidate.name, dist, file, self.site)
                    )
        return modules

    def of(self, dist: Dist) -> list[Module]:
        """Return a distribution's modules."""
        return list(self._by_name(dist).values())

    def _by_name(self, dist: Dist) -> dict[str, Module]:
        # A wheel that is not installed may be for another Python than the interpreter.
        suffixes = () if dist.wheel and self._with_absent else self._suffixes
        return self._index.by_name(dist, suffixes)


class _ModuleIndex:
    """Keeps one :class:`Module` for each module of a site, so that all analyses share its facts."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._modules: dict[tuple[Dist, _ModuleFile], Module] = {}
        self._tables: dict[tuple[Dist, tuple[str, ...]], dict[str, Module]] = {}

    def by_name(self, dist: Dist, suffixes: tuple[str, ...]) -> dict[str, Module]:
        """Return the modules of a distribution, for a Python that accepts some suffixes."""
        key = (dist, suffixes)
        if key not in self._tables:
            self._tables[key] = self._make_table(dist, suffixes)
        return self._tables[key]

    def _make_table(self, dist: Dist, suffixes: tuple[str, ...]) -> dict[str, Module]:
        candidates = []
        for file in dist.files:
            if not file.endswith((".py", ".so", ".pyd")):
                continue
            for import_path in dist.import_paths(file):
                if candidate := _module_file(dist, file, import_path, suffixes):
                    candidates.append(candidate)
        # Of the files with one name, the file that an import prefers is sorted last, and wins.
        table = {}
        for candidate in sorted(candidates):
            module = Module(candidate.name, dist, candidate.file, self._site)
            table[candidate.name] = self._modules.setdefault((dist, candidate), module)
        return table


def _module_file(
    dist: Dist, file: str, import_path: str, suffixes: Sequence[str]
) -> _ModuleFile | None:
    """Describe a file as a module, or return None if it cannot be imported from that path."""
    folder, _, file_name = import_path.rpartition("/")
    if "." in folder or "-" in folder:  # such as numpy.libs, which is no package
        return None

    if file_name.endswith(".py"):
        stem = file_name.removesuffix(".py")
        file_type = _FileType.SOURCE
    elif file_name.endswith((".so", ".pyd")):
        extension = extension_name(file_name, dist.system)
        if extension is None:
            return None
        stem = extension[1]
        abi_tag = extension[2]
        if suffixes and file_name.removeprefix(stem) not in suffixes:
            return None
        file_type = _FileType.TAGGED_EXTENSION if abi_tag else _FileType.PLAIN_EXTENSION
    else:
        return None

    package = folder.replace("/", ".")
    is_package = stem == "__init__"
    name = package if is_package else _join_name(package, stem)
    return _ModuleFile(name, is_package, file_type, file)


class _FileType(enum.IntEnum):
    """The types of a module's file. An import prefers the type with the higher value."""

    SOURCE = 0
    PLAIN_EXTENSION = 1
    TAGGED_EXTENSION = 2


class _ModuleFile(NamedTuple):
    """A file that can be imported. The order of the fields sorts a preferred file last."""

    name: str
    is_package: bool
    file_type: _FileType
    file: str


def standard_library(site: Site, interpreter: Interpreter) -> Modules:
    """Return the interpreter's own modules, whose extensions load the system's libraries."""
    dists = []
    for root in interpreter.path:
        is_for_extensions = root.startswith(interpreter.stdlib) and root.endswith("/lib-dynload")
        if root == interpreter.stdlib or is_for_extensions:
            files = _standard_files(root, interpreter.access)
            dists.append(Dist("python", interpreter.version, root, files))
    return Modules(site, interpreter.suffixes, dists)


def _standard_files(root: str, access: FileAccess) -> tuple[str, ...]:
    """List the files below a folder of the standard library, without those that nobody imports."""
    files: list[str] = []
    for name in access.names_in(root):
        stem, _, _ = name.partition(".")
        # No module has a hyphen in its name. This leaves out site-packages.
        if stem and "-" not in stem and name not in _NOT_IMPORTED:
            files.extend(access.walk(root, name))
    return tuple(files)
