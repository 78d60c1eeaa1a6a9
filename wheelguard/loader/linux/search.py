"""Where glibc's loader looks for a library that is not loaded yet."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from posixpath import basename, join

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.linux import find_library
from wheelguard.loader.search import LibrarySearch
from wheelguard.system.linux_system import LinuxSystem, path_in_root
from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary

_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
#: The start of the file names of the loader, the vDSO, the parts of the C library, and libpython.
_RUNTIME_NAME = re.compile(r"(ld[-.\d]|linux-|lib(c|m|dl|rt|util|pthread|python[\d.]+[a-z]*)[.-])")
#: musl's loader takes itself for any library whose name starts like this.
_PART_OF_MUSL = re.compile(r"lib(c|pthread|rt|m|dl|util|xnet)\.")


@functools.lru_cache(maxsize=4096)
def _is_runtime_name(path: str) -> bool:
    return _RUNTIME_NAME.match(basename(path)) is not None


@dataclass(frozen=True, eq=False)
class GlibcSearch(LibrarySearch):
    """The search rules of one process on Linux."""

    system = "linux"
    #: The interpreter, whose ``DT_RPATH`` every object inherits; None without a real interpreter.
    executable: BinaryFile | None = None
    library_path: tuple[str, ...] = ()
    #: The value of ``GLIBC_TUNABLES``.
    tunables: str = ""
    #: Whether the libraries of the site's system are searched. They may be for another machine.
    use_system: bool = True
    #: The release of glibc, such as ``(2, 41)``. Empty if it is unknown, or for another C library.
    glibc: tuple[int, ...] = ()
    #: The names and paths of the libraries that are loaded before all others.
    preload: tuple[str, ...] = ()
    #: The interpreter's own files and folders on this host, which come with it into a root.
    python_places: tuple[str, ...] = ()
    #: The packages are for this host's machine, but the host lacks their release of Python.
    is_python_absent: bool = False

    @property
    def linux(self) -> LinuxSystem:
        """Where the system's libraries come from."""
        return self.catalog.site.linux

    @property
    def release(self) -> OsRelease:
        """The distribution that the system runs."""
        return self.linux.release

    @property
    def machine(self) -> str:
        """The system's processor, as ``uname -m`` names it."""
        return self.linux.machine

    def is_system_known(self, dist: Dist) -> bool:
        if self.linux.is_root:
            return True
        # Without a root, a wheel file may be installed anywhere.
        is_for_this_host = self.executable is not None or self.is_python_absent
        return not dist.wheel and is_for_this_host and bool(self.glibc)

    def find_wanted(self, library: WantedLibrary) -> BinaryFile | None:
        """Return the file that Python code gets when it asks the system for a library."""
        if not library.is_any_version:
            return self.find(library.name, chain=())
        return self._find_any_version(library.name) if self.use_system else None

    def awaits_ldconfig(self, library: WantedLibrary) -> bool:
        """Tell whether a library that is not found lies in a folder of ``ld.so.conf``."""
        for folder in self.linux.configured_folders:
            if self._file_at(self.linux.place(f"{folder}/{library.name}"), self._own_kind()):
                return True
        return False

    @cached_method
    def _find_any_version(self, link_name: str) -> BinaryFile | None:
        """Return the file that the loader finds for the name that ``find_library`` returns."""
        site = self.catalog.site
        if self.linux.is_musl and _PART_OF_MUSL.match(link_name):
            return self.find(link_name, chain=())
        names = find_library.names_in_cache(site, link_name)
        names += find_library.names_in_folders(site, link_name, self.library_path)
        for name in names:
            if file := self.find(name, chain=()):
                return file

        paths = find_library.paths_of_linker(site, link_name, self.library_path)
        # conda's Python is patched to look in its own folder of libraries too.
        paths += [f"{folder}/{link_name}" for folder in self._inherited_rpath(())]
        for path in paths:
            if file := self._file_at(path, self._own_kind()):
                return self.find(file.native.soname or file.path, chain=())
        return None

    def is_runtime(self, path: str) -> bool:
        return _is_runtime_name(path)

    def tunable(self, name: str) -> int | None:
        """Return the value of a tunable of glibc, if it is set. The last setting counts."""
        values = re.findall(rf"(?:^|:){re.escape(name)}=(\d+)(?=:|$)", self.tunables)
        return int(values[-1]) if values else None

    def tunables_with(self, name: str, value: int) -> str:
        """Return ``GLIBC_TUNABLES`` with one tunable changed, and the others as they are."""
        settings = []
        for setting in self.tunables.split(":"):
            if setting and not setting.startswith(f"{name}="):
                settings.append(setting)
        settings.append(f"{name}={value}")
        return ":".join(settings)

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        kind = chain[0].native.kind if chain else self._own_kind()
        if "/" in name:
            path = expand_origin(name, chain[0].path) if chain else name
            return self._file_at(path, kind)
        if _PART_OF_MUSL.match(name) and self.linux.is_musl and self.linux.c_library:
            return self._file_at(self.linux.place(self.linux.c_library), kind)
        return self._search(name, self._folders(tuple(chain), as_built), kind)

    def _own_kind(self) -> Hashable:
        """Return the kind of file that Python code can open, or None if that is not known."""
        if self.executable:
            return self.executable.native.kind
        if self.linux.is_root and self.linux.c_library:
            c_library = self._file_at(self.linux.place(self.linux.c_library), None)
            return c_library.native.kind if c_library else None
        return None

    @cached_method
    def _folders(self, chain: tuple[BinaryFile, ...], as_built: bool) -> tuple[str, ...]:
        """Return the folders that glibc searches before those of the system, in its order."""
        library_path = () if as_built else self.library_path
        if self.linux.is_musl:
            # musl takes LD_LIBRARY_PATH first, and inherits DT_RUNPATH like DT_RPATH.
            folders = list(library_path)
            for file in chain:
                folders += file.shared(_search_path)
        elif chain and chain[0].elf.runpath is not None:
            # DT_RUNPATH comes after LD_LIBRARY_PATH, and turns off every inherited DT_RPATH.
            folders = [*library_path, *chain[0].shared(_search_path)]
        else:
            folders = [*self._inherited_rpath(chain), *library_path]
        return tuple(dict.fromkeys(folders))

    def _inherited_rpath(self, chain: Sequence[BinaryFile]) -> list[str]:
        """Return the ``DT_RPATH`` folders of every file in a chain, and of the executable."""
        folders = []
        for file in (*chain, self.executable):
            # glibc ignores the DT_RPATH of a file that also has a DT_RUNPATH.
            if file is not None and file.elf.runpath is None:
                folders.extend(file.shared(_search_path))
        return folders

    @cached_method
    def _search(self, name: str, folders: tuple[str, ...], kind: Hashable) -> BinaryFile | None:
        """Look for a library in some folders, then in the system's cache and default folders."""
        paths = [f"{folder}/{name}" for folder in folders]
        if self.use_system:
            paths.extend(self.linux.place(path) for path in self.linux.paths_for(name))
        for path in paths:
            if file := self._file_at(path, kind):
                return file
        return None

    @cached_method
    def _file_at(self, path: str, kind: Hashable) -> BinaryFile | None:
        """Return the native file at a path if it is of this kind. None stands for any kind."""
        if self.linux.is_root:
            path = self._in_root_or_packages(path)
            # This is asked before any link is followed, so that the caches notice a changed link.
            if path_in_root(path) and not self.catalog.site.exists(path):
                return None
        path = self.catalog.site.resolve(path)
        if not self.catalog.site.exists(path):
            return None
        file = self.catalog.get(path)
        if file is None:
            return None
        # glibc skips a file for another architecture, and goes on with its search.
        if kind is not None and file.native.kind != kind:
            return None
        return file

    def _in_root_or_packages(self, path: str) -> str:
        """Move a path into the root, unless it is one of the packages or of their interpreter."""
        if path_in_root(path):
            return path
        site = self.catalog.site
        resolved = site.resolve(path)
        if site.owner(resolved) or f"{resolved}/".startswith(self._places_of_packages()):
            return resolved
        return self.linux.place(join("/", path))

    @cached_method
    def _places_of_packages(self) -> tuple[str, ...]:
        """Return how the paths start that are not the system's, though no distribution has them."""
        site = self.catalog.site
        roots = {
            site.resolve(f"{dist.root}/").rstrip("/") + "/" for dist in site.distributions.values()
        }
        return (*roots, *(f"{place}/" for place in self.python_places))


def _search_path(file: BinaryFile) -> list[str]:
    """Return the absolute folders of a file's ``DT_RUNPATH``, or else of its ``DT_RPATH``."""
    entries = file.elf.rpath if file.elf.runpath is None else file.elf.runpath
    folders = (expand_origin(folder, file.path) for folder in entries)
    return [folder for folder in folders if folder.startswith("/")]


def expand_origin(folder: str, path: str) -> str:
    """Replace ``$ORIGIN`` in a search folder or a needed name of the object at ``path``."""
    if "$" not in folder:
        return folder
    origin = os.path.dirname(path)
    # With a function, re.sub does not interpret backslashes in the replacement.
    return _ORIGIN.sub(lambda _: origin, folder)
