"""Tell a dry run of an import what the model of the loader says."""

from __future__ import annotations

import re
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.host.memo import cached_method
from wheelguard.imports.dry_run.process import Loadable, SystemAnswers, is_part_of_libc
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.rules.accounting.linking import LinkCheck, is_shipped
from wheelguard.rules.accounting.obstacle import Obstacle
from wheelguard.system.wanted_library import WantedLibrary


class LoaderAnswers(SystemAnswers):
    """The answers for one distribution. Without ``links``, the system has only its C library."""

    def __init__(
        self,
        dist: Dist,
        search: GlibcSearch,
        links: LinkCheck | None,
        interpreter: Interpreter | None,
    ) -> None:
        self.search = search
        self.is_known = links is not None
        self._dist = dist
        self._links = links
        self._interpreter = interpreter
        self.machine = search.machine if links else dist.platform.architecture or search.machine
        version = re.findall(r"\d+", interpreter.version)[:3] if interpreter else []
        self.python = tuple(int(number) for number in version)
        self.variables = interpreter.variables if interpreter else ()

    @cached_property
    def without_libraries(self) -> LoaderAnswers:
        """The answers of the same system, if Python code could get no library from it."""
        return _BareAnswers(self._dist, self.search, self._links, self._interpreter)

    def is_always_there(self, library: WantedLibrary) -> bool:
        """Tell whether a library is part of the C library, or may come from another wheel."""
        if is_part_of_libc(library):
            return True
        return not library.is_any_version and is_shipped(library.name, self.search.catalog)

    @cached_method
    def file_of(self, loadable: Loadable) -> BinaryFile | None:
        """Return the file that the loader would try."""
        if isinstance(loadable, WantedLibrary):
            return self.search.find_wanted(loadable) if self._links else None
        return self.search.find(loadable, chain=())

    @cached_method
    def obstacle(self, loadable: Loadable) -> Obstacle | None:
        """Return why a file that is there cannot be loaded."""
        file = self.file_of(loadable)
        if file is None or self._links is None or file.native.system != "linux":
            return None
        return self._links.obstacle(file, with_symbols=False)

    def has(self, loadable: Loadable) -> bool:
        if isinstance(loadable, WantedLibrary):
            if self.is_always_there(loadable):
                return True
        elif self.search.catalog.site.owner(loadable):
            return True  # if it cannot be read, that is told elsewhere
        return self.file_of(loadable) is not None

    def loads(self, loadable: Loadable) -> bool:
        return self.has(loadable) and self.obstacle(loadable) is None

    def program_defines(self, symbol: str) -> bool:
        if symbol.startswith(("_", "Py")):
            return True
        if self._links:
            return self._links.is_defined_at_start(symbol)
        library = self.search.find("libc.so.6", chain=())
        return library is None or symbol in library.native.exports


class _BareAnswers(LoaderAnswers):
    def has(self, loadable: Loadable) -> bool:
        if isinstance(loadable, WantedLibrary):
            return self.is_always_there(loadable)
        return super().has(loadable)
