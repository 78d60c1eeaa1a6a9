"""Where glibc's loader looks for a library that is not loaded yet."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import Search

_DEFAULT_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")
_RUNTIME = re.compile(r"(ld[-.\d]|linux-|lib(c|m|dl|rt|util|pthread|python[\d.]+[a-z]*)[.-])")


@functools.lru_cache(maxsize=4096)
def _is_runtime_name(path: str) -> bool:
    return _RUNTIME.match(path.rpartition("/")[2]) is not None


@dataclass(frozen=True, eq=False)
class GlibcSearch(Search):
    """The search rules of one process on Linux."""

    system = "linux"
    #: The interpreter, whose ``DT_RPATH`` every object inherits; None for an imagined one.
    executable: BinaryFile | None = None
    library_path: tuple[str, ...] = ()
    #: The value of ``GLIBC_TUNABLES``.
    tunables: str = ""
    #: Whether this host's libraries stand in for those of the system.
    use_host: bool = True
    #: The release of glibc, such as ``(2, 41)``. Empty if it is unknown, or for another C library.
    glibc: tuple[int, ...] = ()

    def is_runtime(self, path: str) -> bool:
        return _is_runtime_name(path)

    def tunable(self, name: str) -> int | None:
        """Return the value of a tunable of glibc, if it is set. The last setting counts."""
        values = re.findall(rf"(?:^|:){re.escape(name)}=(\d+)(?=:|$)", self.tunables)
        return int(values[-1]) if values else None

    def tunables_with(self, name: str, value: int) -> str:
        """Return ``GLIBC_TUNABLES`` with one tunable changed, and the others as they are."""
        others = (each for each in self.tunables.split(":") if not each.startswith(f"{name}="))
        return ":".join([*filter(None, others), f"{name}={value}"])

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        kind = chain[0].native.kind if chain else None
        if "/" in name:
            return self._at(expand(name, chain[0].path) if chain else name, kind)
        folders: list[str] = []
        if not chain or chain[0].elf.runpath is None:
            for file in (*chain, self.executable):
                if file and file.elf.runpath is None:
                    folders += file.shared(_search_path)
        folders += () if as_built else self.library_path
        if chain and chain[0].elf.runpath:
            folders += chain[0].shared(_search_path)
        return self._in(name, tuple(dict.fromkeys(folders)), kind)

    @cached_method
    def _in(self, name: str, folders: tuple[str, ...], kind: object) -> BinaryFile | None:
        paths = [f"{folder}/{name}" for folder in folders]
        if self.use_host:
            paths += [*system_cache().get(name, ()), *(f"{f}/{name}" for f in _DEFAULT_FOLDERS)]
        return next(filter(None, (self._at(path, kind) for path in paths)), None)

    @cached_method
    def _at(self, path: str, kind: object) -> BinaryFile | None:
        path = self.catalog.site.resolve(path)
        file = self.catalog.get(path) if self.catalog.site.exists(path) else None
        return file if file and kind in (None, file.native.kind) else None


def _search_path(file: BinaryFile) -> list[str]:
    """Return the absolute folders of a file's ``DT_RUNPATH``, or else of its ``DT_RPATH``."""
    entries = file.elf.rpath if file.elf.runpath is None else file.elf.runpath
    folders = (expand(folder, file.path) for folder in entries)
    return [folder for folder in folders if folder.startswith("/")]


def expand(folder: str, path: str) -> str:
    """An entry of the search path of the object at ``path``."""
    return _ORIGIN.sub(lambda _: os.path.dirname(path), folder) if "$" in folder else folder


@functools.cache
def system_cache() -> dict[str, list[str]]:
    """What ``/etc/ld.so.cache`` lists."""
    paths = defaultdict(list)
    if ldconfig := shutil.which("ldconfig", path=f"/sbin:/usr/sbin:{os.defpath}"):
        listed = subprocess.run([ldconfig, "-p"], capture_output=True, timeout=60, check=False)
        for name, path in re.findall(r"\t(\S+) \(.*\) => (.*)", os.fsdecode(listed.stdout)):
            paths[name].append(path)
    return dict(paths)
