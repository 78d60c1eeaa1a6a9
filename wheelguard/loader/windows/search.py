"""Where Windows looks for a DLL that is not loaded yet.

From 3.8, CPython and ctypes pass ``LOAD_LIBRARY_SEARCH_DEFAULT_DIRS`` and, for a path,
``LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR``. Microsoft documents this order for them: the folder of the
opened file, that of python.exe, those of ``os.add_dll_directory``, and System32. ``PATH`` is not
searched. Before all of these come any loaded DLL of the same base name, and the KnownDLLs.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import basename, commonprefix, dirname

from wheelguard.binary.pe import Pe
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method, depend_on
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.search import LibrarySearch
from wheelguard.loader.windows import system_dlls


def imports_from(user: BinaryFile, name: str) -> frozenset[str]:
    """Return the symbols that a file imports from a DLL, at once or at the first call."""
    immediate = user.pe.imports_by_dll.get(name, ())
    delayed = user.pe.delay_imports_by_dll.get(name, ())
    return frozenset(immediate).union(delayed)


@dataclass(frozen=True, eq=False)
class DllSearch(LibrarySearch):
    """The search rules of one process on Windows."""

    system = "windows"
    #: On a real Windows, the folder of python.exe and System32.
    host_folders: tuple[str, ...] = ()

    def is_runtime(self, path: str) -> bool:
        return system_dlls.is_guaranteed(basename(path))

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        """Find the DLL that the publisher meant.

        A package is taken to make its own DLLs and those of its dependencies findable, since the
        ways to do that are too many to follow.
        """
        if "/" in name:
            return self._first_loadable([self.catalog.site.resolve(name)], chain)
        if system_dlls.is_never_searched(name):
            return None
        folders = []
        if chain:
            opened = chain[-1]
            user = chain[0]
            folders = [dirname(opened.path), dirname(user.path)]
        if file := self.in_folders(name, folders, chain):
            return file
        if file := self._shipped(name, chain):
            return file
        return self._on_host(name, chain)

    def in_folders(
        self, name: str, folders: Sequence[str], chain: Sequence[BinaryFile]
    ) -> BinaryFile | None:
        """Return a distribution's DLL from the first of some folders that has the name."""
        paths = self._paths_named(name)
        for folder in folders:
            in_folder = [path for path in paths if dirname(path) == folder]
            if file := self._first_loadable(in_folder, chain):
                return file
        return None

    def with_bindings(self, bindings: Bindings) -> Bindings:
        """Bind each import to the first DLL of its base name that was loaded."""
        if bindings.links:
            return bindings
        first_loaded: dict[str, str] = {}
        for path in bindings.objects:
            first_loaded.setdefault(basename(path).lower(), path)

        links = {}
        for path in bindings.objects:
            if self.is_runtime(path):
                continue
            user = self.catalog.get(path)
            if user is not None and isinstance(user.native, Pe):
                links[user.path] = {
                    name: first_loaded[name] for name in user.native.needed if name in first_loaded
                }
        return dataclasses.replace(bindings, links=links, bound=self.bound(links))

    def bound(self, links: Mapping[str, Mapping[str, str]]) -> dict[str, dict[str, frozenset[str]]]:
        """Return the symbols that each file imports from each DLL that it is linked with."""
        bound = {}
        for user_path, providers in links.items():
            if user := self.catalog.get(user_path):
                bound[user.path] = {
                    path: imports_from(user, name) for name, path in providers.items()
                }
        return bound

    def _shipped(self, name: str, chain: Sequence[BinaryFile]) -> BinaryFile | None:
        """Return a DLL from the distribution of ``chain[0]``, or from one of its dependencies."""
        paths = self._paths_named(name)
        if not paths or not chain:
            return None
        user = chain[0]
        if user.owner is None:
            return None

        site = self.catalog.site
        dists = [user.owner]
        # A file that needs a DLL of the system does not mean the copy that a dependency ships.
        if not system_dlls.is_usually_installed(name):
            dependencies, _ = site.dependencies(user.owner)
            dists.extend(dependencies)
        nearest_first = sorted(
            paths, key=lambda path: len(commonprefix([path, user.path])), reverse=True
        )
        for dist in dists:
            owned = [path for path in nearest_first if site.owner(path) is dist]
            if file := self._first_loadable(owned, chain):
                return file
        return None

    def _on_host(self, name: str, chain: Sequence[BinaryFile]) -> BinaryFile | None:
        """Return a DLL from the folder of python.exe or from System32."""
        if system_dlls.is_guaranteed(name):  # no rule reads the files of Windows itself
            return None
        paths = (self.catalog.site.resolve(f"{folder}/{name}") for folder in self.host_folders)
        return self._first_loadable(paths, chain)

    def _paths_named(self, name: str) -> list[str]:
        """Return the paths of all native files in the site that have a base name."""
        depend_on("all:")  # any distribution may add such a file
        return self.catalog.site.shared(_paths_by_name).get(name.lower(), [])

    def _first_loadable(
        self, paths: Iterable[str], chain: Sequence[BinaryFile]
    ) -> BinaryFile | None:
        """Return the first PE file at one of the paths that is of the kind of ``chain[0]``."""
        for path in paths:
            file = self._pe_file_at(path)
            if file is None:
                continue
            if not chain or file.native.kind == chain[0].native.kind:
                return file
        return None

    @cached_method
    def _pe_file_at(self, path: str) -> BinaryFile | None:
        if not self.catalog.site.exists(path):
            return None
        file = self.catalog.get(path)
        if file is None or not isinstance(file.native, Pe):
            return None
        return file


def _paths_by_name(site: Site) -> dict[str, list[str]]:
    """Return the paths of the site's native files, by their base names in lower case."""
    paths: dict[str, list[str]] = {}
    for dist in site.distributions.values():
        for file in dist.native_files:
            paths.setdefault(basename(file).lower(), []).append(site.path(dist, file))
    return paths
