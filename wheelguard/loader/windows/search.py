"""Where Windows looks for a DLL that is not loaded yet.

From 3.8, CPython and ctypes pass ``LOAD_LIBRARY_SEARCH_DEFAULT_DIRS`` and, for a path,
``LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR``. Microsoft documents this order for them: the folder of the
opened file, that of python.exe, those of ``os.add_dll_directory``, and System32. ``PATH`` is not
searched. Before all of these comes any loaded DLL of the same base name.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from posixpath import commonprefix, dirname

from wheelguard.binary.pe import Pe
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method, depend_on
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.search import Search
from wheelguard.loader.windows import system_dlls


def imports_from(user: BinaryFile, name: str) -> frozenset[str]:
    """Return what a file takes from a DLL, at once or at the first call."""
    tables = user.pe.imports_by_dll, user.pe.delay_imports_by_dll
    return frozenset[str]().union(*(table.get(name, ()) for table in tables))


@dataclass(frozen=True, eq=False)
class DllSearch(Search):
    """The search rules of one process on Windows."""

    system = "windows"
    #: On a real Windows, the folder of python.exe and System32.
    host_folders: tuple[str, ...] = ()

    def is_runtime(self, path: str) -> bool:
        return system_dlls.is_guaranteed(path.rpartition("/")[2])

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        """Find the DLL that the publisher meant.

        A package is taken to make its own DLLs and those of its dependencies findable, since the
        ways to do that are too many to follow.
        """
        if "/" in name:
            return self._at(self.catalog.site.resolve(name), chain)
        if system_dlls.is_runtime(name):
            return None
        folders = [dirname(file.path) for file in (*chain[-1:], *chain[:1])]
        found = self.in_folders(name, folders, chain) or self._shipped(name, chain)
        return found or self._on_host(name, chain)

    def in_folders(
        self, name: str, folders: Sequence[str], chain: Sequence[BinaryFile]
    ) -> BinaryFile | None:
        """Return a distribution's DLL from the first of some folders that has the name."""
        paths = self._named(name)
        there = (path for folder in folders for path in paths if dirname(path) == folder)
        return next(filter(None, (self._at(path, chain) for path in there)), None)

    def with_bindings(self, bindings: Bindings) -> Bindings:
        """Bind each import to the first DLL of its base name that was loaded."""
        if bindings.links:
            return bindings
        first: dict[str, str] = {}
        for path in bindings.objects:
            first.setdefault(path.rpartition("/")[2].lower(), path)
        users = (path for path in bindings.objects if not self.is_runtime(path))
        links = {
            file.path: {name: first[name] for name in file.native.needed if name in first}
            for file in map(self.catalog.get, users)
            if file and isinstance(file.native, Pe)
        }
        return dataclasses.replace(bindings, links=links, bound=self.bound(links))

    def bound(self, links: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, frozenset[str]]]:
        """Return the symbols that each file takes from the DLLs which have answered for it."""
        return {
            user.path: {path: imports_from(user, name) for name, path in links[user.path].items()}
            for user in filter(None, map(self.catalog.get, links))
        }

    def _shipped(self, name: str, chain: Sequence[BinaryFile]) -> BinaryFile | None:
        site, paths = self.catalog.site, self._named(name)
        if not (paths and chain and (owner := chain[0].owner)):
            return None
        # A file that needs a DLL of the system does not mean the copy that a dependency ships.
        is_common = system_dlls.is_redistributable(name) or system_dlls.is_guaranteed(name)
        for dist in [owner] if is_common else [owner, *site.dependencies(owner)[0]]:
            own = [path for path in paths if site.owner(path) is dist]
            own.sort(key=lambda path: -len(commonprefix([path, chain[0].path])))
            if found := next(filter(None, (self._at(path, chain) for path in own)), None):
                return found
        return None

    def _on_host(self, name: str, chain: Sequence[BinaryFile]) -> BinaryFile | None:
        if system_dlls.is_guaranteed(name):  # no rule reads the files of Windows itself
            return None
        paths = (self.catalog.site.resolve(f"{folder}/{name}") for folder in self.host_folders)
        return next(filter(None, (self._at(path, chain) for path in paths)), None)

    def _named(self, name: str) -> list[str]:
        depend_on("all:")
        return self.catalog.site.shared(_paths_by_name).get(name.lower(), [])

    def _at(self, path: str, chain: Sequence[BinaryFile]) -> BinaryFile | None:
        file = self._read(path)
        return file if file and all(f.native.kind == file.native.kind for f in chain[:1]) else None

    @cached_method
    def _read(self, path: str) -> BinaryFile | None:
        file = self.catalog.get(path) if self.catalog.site.exists(path) else None
        return file if file and isinstance(file.native, Pe) else None


def _paths_by_name(site: Site) -> dict[str, list[str]]:
    paths: dict[str, list[str]] = {}
    for dist in site.distributions.values():
        for file in dist.native_files:
            paths.setdefault(file.rpartition("/")[2].lower(), []).append(site.path(dist, file))
    return paths
