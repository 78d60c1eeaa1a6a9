"""Find the file behind a module's name, without importing anything."""

from __future__ import annotations

import ast
import glob
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelguard.environment.distribution import Dist, extension_name
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.ownership import walk
from wheelguard.environment.site import Site
from wheelguard.host import limits
from wheelguard.host.memo import Memo, cached_method, depend_on
from wheelguard.text.python_source import parse_source

_NOT_IMPORTED = ("__pycache__", "test", "idlelib", "lib2to3", "ensurepip")


@dataclass(frozen=True, eq=False)
class Module(Memo):
    """A Python source file or an extension module."""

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
        try:
            return b"" if self.is_extension else self.site.read_text(self.path)
        except OSError:
            return b""

    @cached_property
    def tree(self) -> ast.Module | None:
        """The syntax tree, or None if the source is too large or cannot be parsed."""
        source = self.source
        return parse_source(source) if len(source) <= limits.MAX_PARSED_SIZE else None

    def absolute(self, name: str, level: int) -> str:
        """Return the full name that a relative import in this module refers to."""
        if not level:
            return name
        is_package = self.file.rpartition("/")[2].startswith("__init__.")
        parts = self.name.split(".")
        return ".".join(filter(None, [*parts[: len(parts) + is_package - level], name]))


class Modules:
    """Every module of a site, by name."""

    def __init__(
        self, site: Site, suffixes: Sequence[str] = (), dists: Sequence[Dist] = ()
    ) -> None:
        """Without ``suffixes``, extensions for any Python version count."""
        self.site, self._suffixes = site, suffixes
        self._providers: dict[str, list[Dist]] = {}
        for dist in dists or site.distributions.values():
            for top in dist.top_names:
                self._providers.setdefault(top, []).append(dist)

    def get(self, name: str) -> Module | None:
        """Return the module with this name, or None. A namespace package also gives None."""
        depend_on(f"module:{(top := name.partition('.')[0])}")
        for dist in self._providers.get(top, ()):
            if found := self._by_name(dist).get(name):
                return found
        return None

    def of(self, dist: Dist) -> list[Module]:
        """Return a distribution's modules."""
        return list(self._by_name(dist).values())

    @cached_method
    def _by_name(self, dist: Dist) -> dict[str, Module]:
        # Packages come before modules and extensions before sources, as in an import.
        ranked = sorted(_named_files(dist, self._suffixes))
        return {name: Module(name, dist, file, self.site) for name, _, file in ranked}


def standard_library(site: Site, interpreter: Interpreter) -> Modules:
    """Return the interpreter's own modules, whose extensions load the system's libraries."""
    dists = []
    for root in (path for path in interpreter.path if path.startswith(interpreter.stdlib)):
        if root == interpreter.stdlib or root.endswith("/lib-dynload"):
            names = sorted(glob.glob("*", root_dir=root))
            tops = [name for name in names if "-" not in name.partition(".")[0]]
            files = (file for top in tops if top not in _NOT_IMPORTED for file in walk(root, top))
            dists.append(Dist("python", interpreter.version, root, tuple(files)))
    return Modules(site, interpreter.suffixes, dists or [Dist("python", "", "", ())])


def _named_files(dist: Dist, suffixes: Sequence[str]) -> Iterator[tuple[str, int, str]]:
    paths = ((file, path) for file in dist.files for path in dist.import_paths(file))
    for file, path in paths:
        folder, _, base = path.rpartition("/")
        if "." in folder or "-" in folder:
            continue
        if base.endswith(".py"):
            stem, rank = base[:-3], 0
        elif base.endswith((".so", ".pyd")) and (found := extension_name(base, dist.system)):
            stem, rank = found[1], 2 if found[2] else 1
            if suffixes and base[len(stem) :] not in suffixes:
                continue
        else:
            continue
        parts = [folder.replace("/", "."), "" if stem == "__init__" else stem]
        yield ".".join(filter(None, parts)), rank + 3 * (stem == "__init__"), file
