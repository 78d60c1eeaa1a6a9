"""Where the system's libraries come from: this host, or the root that the user has named."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Mapping
from functools import cached_property
from posixpath import basename

from wheelguard.errors import WheelguardError
from wheelguard.host.cache import stamp
from wheelguard.system import dynamic_loader
from wheelguard.system.dynamic_loader import DynamicLoader, contents
from wheelguard.system.file_tree import FileTree
from wheelguard.system.folder_tree import FolderTree
from wheelguard.system.loader_cache import parse_loader_cache
from wheelguard.system.os_release import OS_RELEASE_PATHS, OsRelease

#: In an analysis, the path of a root's file starts with this, and so differs from any of the host.
ROOT_PREFIX = "/@wheelguard-root"
MUSL_FOLDERS = ("/lib", "/usr/local/lib", "/usr/lib")

_CACHE_FILE = "/etc/ld.so.cache"
_CONFIGURATION_FILE = "/etc/ld.so.conf"
_PRELOAD_FILE = "/etc/ld.so.preload"
_GLIBC_BANNER = re.compile(rb"release version 2\.(\d{1,3})")
_GLIBC_SYMBOL_VERSION = re.compile(rb"GLIBC_2\.(\d{1,3})[.\0]")
_MUSL_VERSION = re.compile(rb"\0(1\.\d\.\d{1,2})\0")


class LinuxSystem:
    """A system's loader and its configuration. Each fact is read once, when it is first needed.

    All paths are as a process of the system would write them. See :meth:`place`.
    """

    def __init__(self, tree: FileTree, *, is_root: bool) -> None:
        self.tree = tree
        #: Whether the user has named the system with ``--root``. If not, it is this host.
        self.is_root = is_root

    @classmethod
    def of_host(cls) -> LinuxSystem:
        """Return this host as it is now."""
        return cls(FolderTree("/"), is_root=False)

    @classmethod
    def of_root(cls, tree: FileTree) -> LinuxSystem:
        """Return the system in an image. Raise if nothing could be loaded there."""
        system = cls(tree, is_root=True)
        if system.c_library is None:
            if system._loader:
                lack = f"no C library (libc.so.6) for its dynamic loader {system._loader.path}"
            elif any(map(tree.is_file, system.paths_for("libc.so.6"))):
                lack = "libc.so.6, but no dynamic loader (such as /lib64/ld-linux-x86-64.so.2)"
            else:
                lack = "no C library and no dynamic loader, neither of glibc nor of musl"
            raise WheelguardError(
                f"{tree.name} has {lack}, so Python cannot load any native code there. "
                "A root needs both, at the paths that they have in the running system."
            )
        return system

    def place(self, path: str) -> str:
        """Return the path under which a site reads one of the system's files."""
        return ROOT_PREFIX + path if self.is_root else path

    def stamp(self, place: str) -> str:
        """Return a text that changes whenever a file of the root or of this host does."""
        in_root = path_in_root(place)
        return self.tree.stamp(in_root) if in_root else stamp(place)

    @cached_property
    def release(self) -> OsRelease:
        """The distribution that the system runs."""
        for path in OS_RELEASE_PATHS:
            if self.tree.is_file(path):
                return OsRelease.parse(self._read(path))
        return OsRelease()

    @property
    def machine(self) -> str:
        """The processor, as the tags of wheels name it."""
        if self.is_root and self._loader:
            return self._loader.processor.name
        return platform.machine()

    @property
    def is_musl(self) -> bool:
        """Whether the system's C library is musl."""
        return self._loader is not None and self._loader.is_musl

    @cached_property
    def c_library(self) -> str | None:
        """The path of the C library."""
        loader = self._loader
        if loader is None:
            return None
        if loader.is_musl:
            return loader.path
        for path in self.paths_for("libc.so.6"):
            if dynamic_loader.processor_of(self.tree, path) == loader.processor:
                return path
        return None

    @cached_property
    def libc(self) -> str:
        """The C library and its release, such as ``glibc 2.36`` or ``musl 1.2.5``."""
        data = contents(self.tree, self.c_library) if self.c_library else b""
        if self.is_musl:
            version = _MUSL_VERSION.search(data)
            return f"musl {version[1].decode()}" if version else "musl"
        # Not every release adds a version of symbols, so the banner tells more.
        minors = _GLIBC_BANNER.findall(data) or _GLIBC_SYMBOL_VERSION.findall(data)
        return f"glibc 2.{max(map(int, minors))}" if minors else "glibc"

    @cached_property
    def cache(self) -> Mapping[str, list[str]]:
        """The paths that ``ldconfig`` has recorded for each name. Only it reads ld.so.conf."""
        if self._loader is None or self._loader.is_musl:
            return {}
        return parse_loader_cache(self._read(_CACHE_FILE), self._loader.processor.byte_order)

    @cached_property
    def default_folders(self) -> list[str]:
        """The folders that the loader searches last."""
        loader = self._loader
        if loader is None:
            return dynamic_loader.usual_folders(self.tree)
        if not loader.is_musl:
            return dynamic_loader.built_in_folders(self.tree, loader)
        if not self.tree.is_file(loader.path_file):
            return list(MUSL_FOLDERS)
        entries = re.split("[:\n]", os.fsdecode(self._read(loader.path_file)))
        return [folder for folder in entries if folder.startswith("/")]

    @cached_property
    def preloaded(self) -> list[str]:
        """The libraries that ``/etc/ld.so.preload`` puts into every process."""
        if self.is_musl:
            return []
        text = re.sub("#.*", "", os.fsdecode(self._read(_PRELOAD_FILE)))
        return text.replace(":", " ").split()

    @cached_property
    def configured_folders(self) -> list[str]:
        """The folders whose libraries ``ldconfig`` would put into the cache."""
        if self.is_musl:
            return []
        folders = []
        for path in self._configuration_files():
            for line in os.fsdecode(self._read(path)).splitlines():
                folder = line.partition("#")[0].strip()
                if folder.startswith("/"):
                    folders.append(folder.rstrip("/"))
        return folders

    def _configuration_files(self) -> list[str]:
        """List ld.so.conf, and the files that it includes on every common distribution."""
        names = self.tree.names_in(f"{_CONFIGURATION_FILE}.d")
        included = [f"{_CONFIGURATION_FILE}.d/{name}" for name in names if name.endswith(".conf")]
        return [_CONFIGURATION_FILE, *included]

    def paths_for(self, name: str) -> list[str]:
        """List where the loader looks for a library when no search path has led to it."""
        paths = list(self.cache.get(name, ()))
        paths += [f"{folder}/{name}" for folder in self.default_folders]
        # The loader is loaded already, wherever its file is.
        if self._loader and name == basename(self._loader.path):
            paths.append(self._loader.path)
        return paths

    def state(self, stamp_of: Callable[[str], str] | None = None) -> tuple[object, ...]:
        """Return plain data that changes whenever the configuration does, for a cache's key.

        ``stamp_of`` takes the place of :meth:`stamp`.
        """
        stamp_of = stamp_of or self.stamp
        files = [_CACHE_FILE, _PRELOAD_FILE, *OS_RELEASE_PATHS, *self._configuration_files()]
        stamps = [stamp_of(self.place(path)) for path in files]
        if not self.is_root:
            return tuple(stamps)
        place = os.path.abspath(self.tree.name)
        return place, stamps, self.default_folders, sorted(self.tree.variables.items())

    @cached_property
    def _loader(self) -> DynamicLoader | None:
        return dynamic_loader.find_loader(self.tree)

    def _read(self, path: str) -> bytes:
        return bytes(contents(self.tree, path))


def path_in_root(path: str) -> str | None:
    """Return the path that a file has in the root, or None for a file that is not the root's."""
    if path.startswith(ROOT_PREFIX):
        return path.removeprefix(ROOT_PREFIX) or "/"
    return None
