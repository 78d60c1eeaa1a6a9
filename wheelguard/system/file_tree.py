"""The interface to the files of a system that is not this host."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import MappingProxyType

from wheelguard.binary.native_file import Buffer

#: Linux gives up on a path after this many links.
_MAX_LINKS = 40


class FileTree(ABC):
    """The files of an image, which are only read.

    Every path is absolute as a process in the image would write it, such as ``/etc/os-release``.
    All methods follow links, and no link leads out of the tree.
    """

    #: The folder or the archive, as the user named it.
    name: str
    #: The environment variables that the image's configuration sets. A plain root has none.
    variables: Mapping[str, str] = MappingProxyType({})
    #: The machine that the image's configuration states, such as ``x86_64``. It may be empty.
    machine: str = ""

    @abstractmethod
    def resolve(self, path: str) -> str | None:
        """Return a path with all its links resolved, or None if nothing is there."""

    @abstractmethod
    def is_file(self, path: str) -> bool:
        """Tell whether there is a regular file at a path."""

    @abstractmethod
    def is_folder(self, path: str) -> bool:
        """Tell whether there is a folder at a path."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names in a folder. There are none if it is no folder."""

    @abstractmethod
    def size(self, path: str) -> int:
        """Return a file's length, or 0 if there is no such file."""

    @abstractmethod
    def read(self, path: str) -> Buffer:
        """Return a regular file's contents. Raises ``OSError`` for anything else."""

    def read_start(self, path: str, size: int) -> bytes:
        """Return a regular file's first bytes. Raises ``OSError`` for anything else."""
        return bytes(self.read(path)[:size])

    @abstractmethod
    def stamp(self, path: str) -> str:
        """Return a text that changes whenever what is found at a path changes."""


def follow_links(path: str, link_target: Callable[[str], str | None]) -> str | None:
    """Resolve a path as Linux does in a changed root. Return None if nothing is there.

    ``link_target`` gets a path whose parents are resolved. It returns a link's text, an empty text
    for anything else that exists, and None if nothing exists.
    """
    resolved = ""
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        name = pending.pop()
        if name in ("", "."):
            continue
        if name == "..":
            resolved = resolved.rpartition("/")[0]  # the root is its own parent
            continue
        target = link_target(f"{resolved}/{name}")
        if target is None:
            return None
        if not target:
            resolved = f"{resolved}/{name}"
            continue
        links += 1
        if links > _MAX_LINKS:
            return None
        if target.startswith("/"):
            resolved = ""
        pending.extend(target.split("/")[::-1])
    return resolved or "/"
