"""Read an image that is unpacked into a folder."""

from __future__ import annotations

import errno
import mmap
import os
import stat
from pathlib import Path

from wheelguard.binary.native_file import Buffer
from wheelguard.host import paths
from wheelguard.host.cache import stamp
from wheelguard.system.file_tree import FileTree, follow_links


class FolderTree(FileTree):
    """A folder of this host, read as if it were the root."""

    def __init__(self, folder: str) -> None:
        self.name = folder
        #: Followed by a resolved path of the tree, this is a path on this host.
        self.folder = paths.real(folder).rstrip("/")
        self._link_targets: dict[str, str | None] = {}

    def path_inside(self, host_path: str) -> str | None:
        """Return the path in the tree for a path of this host, or None if it lies outside."""
        # Links below the folder must not be followed here, for this host would resolve them.
        path = Path(paths.absolute(host_path))
        for candidate in (path, Path(paths.real(path))):
            for above in (*reversed(candidate.parents), candidate):
                if paths.real(above).rstrip("/") == self.folder:
                    return paths.normal(f"/{candidate.relative_to(above).as_posix()}")
        return None

    def resolve(self, path: str) -> str | None:
        return follow_links(path, self._link_target)

    def _link_target(self, path: str) -> str | None:
        if path not in self._link_targets:
            self._link_targets[path] = _read_link(self.folder + path)
        return self._link_targets[path]

    def _on_host(self, path: str) -> str:
        """Return the path on this host, which has no links. It is empty if nothing is there."""
        resolved = self.resolve(path)
        return self.folder + resolved if resolved else ""

    def is_file(self, path: str) -> bool:
        return os.path.isfile(self._on_host(path))

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self._on_host(path))

    def names_in(self, folder: str) -> list[str]:
        if not self.is_folder(folder):
            return []
        try:
            return sorted(os.listdir(self._on_host(folder)))
        except OSError:
            return []

    def size(self, path: str) -> int:
        return os.path.getsize(self._on_host(path)) if self.is_file(path) else 0

    def read(self, path: str) -> Buffer:
        # Opening a FIFO would wait for ever, and opening a device may have an effect.
        if not self.is_file(path):
            raise FileNotFoundError(errno.ENOENT, f"no such file in {self.name}", path)
        with open(self._on_host(path), "rb") as file:
            if os.fstat(file.fileno()).st_size == 0:  # an empty file cannot be mapped
                return b""
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def stamp(self, path: str) -> str:
        return stamp(self._on_host(path))


def _read_link(path: str) -> str | None:
    """Return a link's text, an empty text for any other file, or None if there is no file."""
    try:
        if stat.S_ISLNK(os.lstat(path).st_mode):
            return paths.slashed(os.readlink(path))
    except (OSError, ValueError):
        return None
    return ""
