"""Where installed packages are read from: this host's disk, or an image."""

from __future__ import annotations

import mmap
import os
from typing import TYPE_CHECKING

from wheelguard.host import paths
from wheelguard.host.cache import stamp

if TYPE_CHECKING:
    from wheelguard.binary.native_file import Buffer
    from wheelguard.system.file_tree import FileTree


class FileAccess:
    """Reads the files of this host."""

    def place(self, path: str) -> str:
        """Return the path under which to read a file that an installed file names."""
        return path

    def real(self, path: str) -> str:
        """Return a path with all its links resolved."""
        return paths.real(path)

    def is_file(self, path: str) -> bool:
        """Tell whether there is a regular file at a path."""
        return os.path.isfile(path)

    def is_folder(self, path: str) -> bool:
        """Tell whether there is a folder at a path."""
        return os.path.isdir(path)

    def is_link(self, path: str) -> bool:
        """Tell whether there is a symbolic link at a path."""
        return os.path.islink(path)

    def stamp(self, path: str) -> str:
        """Return a text that changes whenever what is found at a path changes."""
        return stamp(path)

    def size(self, path: str) -> int:
        """Return the length of a file that exists."""
        return os.path.getsize(path)

    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names in a folder. There are none if it cannot be listed."""
        try:
            return sorted(os.listdir(folder))
        except (OSError, ValueError):
            return []

    def read(self, path: str, size: int | None = None) -> bytes:
        """Return a file's contents, or only its first bytes. Raises ``OSError``."""
        if not self.is_file(path):  # opening a pipe would wait for ever
            raise FileNotFoundError(path)
        with open(path, "rb", buffering=0) as file:
            return file.readall() if size is None else file.read(size)

    def map(self, path: str) -> Buffer:
        """Return a file's contents without copying them. Raises ``OSError``."""
        with open(path, "rb") as file:
            if os.fstat(file.fileno()).st_size == 0:  # an empty file cannot be mapped
                return b""
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

    def walk(self, root: str, top: str) -> list[str]:
        """Return the files at or under ``top``, relative to ``root``, without bytecode caches."""
        if os.path.isfile(f"{root}/{top}"):
            return [top]

        # Listing is much of the time of a scan, so this avoids os.walk and pathlib.
        files = []
        pending = [top]
        while pending:
            folder = pending.pop()
            try:
                entries = list(os.scandir(f"{root}/{folder}"))
            except OSError:
                continue
            for entry in entries:
                try:
                    if entry.is_file():
                        files.append(f"{folder}/{entry.name}")
                    elif entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__":
                        pending.append(f"{folder}/{entry.name}")
                except OSError:  # a link that leads to itself, or into a folder that is closed
                    continue
        return files


HOST_FILES = FileAccess()


class TreeAccess(FileAccess):
    """Reads the files of an image, whose paths start with a prefix. No other path exists."""

    def __init__(self, tree: FileTree, prefix: str) -> None:
        self._tree = tree
        self._prefix = prefix

    def _inside(self, path: str) -> str:
        if not f"{path}/".startswith(f"{self._prefix}/"):
            return "/\0"  # no file has this name
        return path.removeprefix(self._prefix) or "/"

    def place(self, path: str) -> str:
        return self._prefix + path if path.startswith("/") else path

    def real(self, path: str) -> str:
        resolved = self._tree.resolve(self._inside(path))
        return self._prefix + resolved.rstrip("/") if resolved else path

    def is_file(self, path: str) -> bool:
        return self._tree.is_file(self._inside(path))

    def is_folder(self, path: str) -> bool:
        return self._tree.is_folder(self._inside(path))

    def is_link(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return self.real(path) != f"{self.real(folder)}/{name}"

    def stamp(self, path: str) -> str:
        return self._tree.stamp(self._inside(path))

    def size(self, path: str) -> int:
        return self._tree.size(self._inside(path))

    def names_in(self, folder: str) -> list[str]:
        return self._tree.names_in(self._inside(folder))

    def read(self, path: str, size: int | None = None) -> bytes:
        if size is None:
            return bytes(self._tree.read(self._inside(path)))
        return self._tree.read_start(self._inside(path), size)

    def map(self, path: str) -> Buffer:
        return self._tree.read(self._inside(path))

    def walk(self, root: str, top: str) -> list[str]:
        if self.is_file(f"{root}/{top}"):
            return [top]
        files = []
        pending = [(top, self.real(f"{root}/{top}"))]
        while pending:
            folder, real_folder = pending.pop()
            for name in self.names_in(real_folder):
                path = f"{real_folder}/{name}"
                if self.is_file(path):
                    files.append(f"{folder}/{name}")
                elif name != "__pycache__" and self.real(path) == path:  # it is no link
                    pending.append((f"{folder}/{name}", path))
        return files
