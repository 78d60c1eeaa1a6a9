"""Where glibc's loader looks for a library that is not loaded yet."""

from __future__ import annotations

import functools
import os
import platform
import re
import shutil
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from posixpath import basename

from wheelguard.host.memo import cached_method
from wheelguard.host.process_log import run_logged
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.system.os_release import OsRelease, host_release
from wheelguard.system.wanted_library import WantedLibrary

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
#: The start of the file names of the loader, the vDSO, the parts of the C library, and libpython.
_RUNTIME_NAME = re.compile(r"(ld[-.\d]|linux-|lib(c|m|dl|rt|util|pthread|python[\d.]+[a-z]*)[.-])")
#: A line of ``ldconfig -p``, such as ``libz.so.1 (libc6,x86-64) => /lib/libz.so.1``.
_CACHE_ENTRY = re.compile(r"\t(?P<name>\S+) \(.*\) => (?P<path>.*)")
_LDCONFIG_SECONDS = 60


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
    #: Whether this host's libraries stand in for those of the system.
    use_host: bool = True
    #: The release of glibc, such as ``(2, 41)``. Empty if it is unknown, or for another C library.
    glibc: tuple[int, ...] = ()

    @property
    def release(self) -> OsRelease:
        """The distribution that the system runs."""
        return host_release()

    @property
    def machine(self) -> str:
        """The system's processor, as ``uname -m`` names it."""
        return platform.machine()

    def find_wanted(self, library: WantedLibrary) -> BinaryFile | None:
        """Return the file that Python code gets when it asks the system for a library."""
        if not library.is_any_version:
            return self.find(library.name, chain=())
        # find_library looks in the loader's cache first, and then asks a linker.
        stem = library.name.removesuffix("so")
        for name in (*system_cache(), library.name):
            if name.startswith(stem) and (file := self.find(name, chain=())):
                return file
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
        kind = chain[0].native.kind if chain else None
        if "/" in name:
            path = expand_origin(name, chain[0].path) if chain else name
            return self._file_at(path, kind)
        return self._search(name, self._folders(chain, as_built=as_built), kind)

    def _folders(self, chain: Sequence[BinaryFile], *, as_built: bool) -> tuple[str, ...]:
        """Return the folders that glibc searches before those of the system, in its order."""
        library_path = () if as_built else self.library_path
        if chain and chain[0].elf.runpath is not None:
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
        if self.use_host:
            paths.extend(system_cache().get(name, ()))
            paths.extend(f"{folder}/{name}" for folder in _DEFAULT_FOLDERS)
        for path in paths:
            if file := self._file_at(path, kind):
                return file
        return None

    @cached_method
    def _file_at(self, path: str, kind: Hashable) -> BinaryFile | None:
        """Return the native file at a path if it is of this kind. None stands for any kind."""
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


@functools.cache
def system_cache() -> dict[str, list[str]]:
    """Return the paths that ``/etc/ld.so.cache`` lists for each library name."""
    ldconfig = shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}")
    if ldconfig is None:
        return {}
    result = run_logged([ldconfig, "-p"], timeout=_LDCONFIG_SECONDS)
    paths = defaultdict(list)
    for entry in _CACHE_ENTRY.finditer(os.fsdecode(result.stdout)):
        paths[entry["name"]].append(entry["path"])
    return dict(paths)
