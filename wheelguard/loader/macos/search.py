"""Where dyld looks for a library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from posixpath import dirname

from wheelguard.binary.macho import MachO
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch

RPATH = "@rpath/"
LOADER_PATH = "@loader_path"
#: The libraries of macOS itself. They are in dyld's shared cache, and have no files.
_SYSTEM_FOLDERS = ("/usr/lib/", "/System/")


def is_system(path: str) -> bool:
    """Tell whether every Mac has the library at a path."""
    return path.startswith(_SYSTEM_FOLDERS)


def _candidates(path: str, chain: Sequence[BinaryFile]) -> Iterator[str]:
    """Yield the paths that dyld tries for a dylib, in order."""
    if path.startswith(RPATH):
        # @rpath stands for the run paths of the whole chain.
        for file in chain:
            for rpath in file.macho.rpaths:
                folder = _expand(rpath, file).rstrip("/")
                yield f"{folder}/{path.removeprefix(RPATH)}"
    elif chain:
        yield _expand(path, chain[0])
    else:
        yield path


def _expand(path: str, file: BinaryFile) -> str:
    """Replace ``@loader_path`` at the start of a path by the folder of ``file``."""
    first_part, _, _ = path.partition("/")
    if first_part != LOADER_PATH:
        return path
    return dirname(file.path) + path.removeprefix(LOADER_PATH)


def linked_path(name: str, user: BinaryFile) -> str:
    """Return the path under which a file links the dylib of a file name, or else the name."""
    for dylib in user.macho.dylibs:
        if dylib.path.endswith(f"/{name}"):
            return dylib.path
    return name


@dataclass(frozen=True, eq=False)
class DyldSearch(LibrarySearch):
    """The search rules of one process on macOS."""

    system = "macos"
    #: Whether this host is the Mac, so that files outside the packages can be read.
    use_host: bool = False

    def is_runtime(self, path: str) -> bool:
        return is_system(path)

    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        """Find a dylib by its path, or by the file name under which ``chain[0]`` links it."""
        if "/" not in name and chain:
            name = linked_path(name, chain[0])
        return self.find_among(name, chain, loaded={})

    def find_among(
        self, path: str, chain: Sequence[BinaryFile], loaded: Mapping[str, BinaryFile]
    ) -> BinaryFile | None:
        """Find a dylib in a process whose ``loaded`` images are given by their install names.

        This follows ``Loader::getLoader`` of dyld, which compares with those names first an
        ``@rpath`` name as it is, and then each path that it is about to try.
        """
        if path.startswith(RPATH) and path in loaded:
            return loaded[path]
        for candidate in _candidates(path, chain):
            # The system's own library may have been loaded earlier, which the model does not see.
            if candidate in loaded and not candidate.startswith("@") and not is_system(candidate):
                return loaded[candidate]
            file = self._image_at(candidate)
            if file is None:
                continue
            if not chain or file.native.kind == chain[0].native.kind:
                return file
        return None

    def _image_at(self, candidate: str) -> BinaryFile | None:
        """Return the Mach-O file at a path, if the path names a file that may be read."""
        # A bare name, or a prefix such as @executable_path, names no folder that is known here.
        if candidate.startswith("@") or "/" not in candidate:
            return None
        if is_system(candidate):
            return None
        site = self.catalog.site
        path = site.resolve(candidate)
        if not self.use_host and site.owner(path) is None:
            return None
        if not site.exists(path):
            return None
        file = self.catalog.get(path)
        if file is None or not isinstance(file.native, MachO):
            return None
        return file
