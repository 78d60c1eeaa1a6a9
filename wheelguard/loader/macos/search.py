"""Where dyld looks for a library that is not loaded yet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from posixpath import dirname

from wheelguard.binary.macho import MachO
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import Search

RPATH, LOADER_PATH = "@rpath/", "@loader_path"
#: The libraries of macOS itself. They are in dyld's shared cache, and have no files.
_SYSTEM_FOLDERS = ("/usr/lib/", "/System/")


def is_system(path: str) -> bool:
    """Tell whether every Mac has the library at a path."""
    return path.startswith(_SYSTEM_FOLDERS)


def candidates(path: str, chain: Sequence[BinaryFile]) -> Iterator[str]:
    """Yield the places of a dylib. ``@rpath`` stands for the run paths of the whole chain."""
    if path.startswith(RPATH):
        for file in chain:
            folders = (_expand(folder, file).rstrip("/") for folder in file.macho.rpaths)
            yield from (f"{folder}/{path.removeprefix(RPATH)}" for folder in folders)
    else:
        yield _expand(path, chain[0]) if chain else path


def _expand(path: str, file: BinaryFile) -> str:
    is_relative = path.partition("/")[0] == LOADER_PATH
    return dirname(file.path) + path.removeprefix(LOADER_PATH) if is_relative else path


@dataclass(frozen=True, eq=False)
class DyldSearch(Search):
    """The search rules of one process on macOS."""

    system = "macos"
    #: Whether this host is the Mac, so that files outside the packages can be read.
    use_host: bool = False

    def is_runtime(self, path: str) -> bool:
        return is_system(path)

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        """Find a path, or the dylib of a file name that the first of a chain is linked with."""
        if "/" not in name and chain:
            paths = (each.path for each in chain[0].macho.dylibs)
            name = next((path for path in paths if path.endswith(f"/{name}")), name)
        site = self.catalog.site
        for place in candidates(name, chain):
            if place.startswith("@") or "/" not in place or is_system(place):
                continue
            path = site.resolve(place)
            file = self.catalog.get(path) if self._may_read(path) and site.exists(path) else None
            kinds = {each.native.kind for each in chain[:1]}
            if file and isinstance(file.native, MachO) and kinds <= {file.native.kind}:
                return file
        return None

    def _may_read(self, path: str) -> bool:
        return self.use_host or self.catalog.site.owner(path) is not None
