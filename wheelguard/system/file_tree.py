"""The interface to the files of a system that is not this host."""

from __future__ import annotations

from abc import ABC, abstractmethod

from wheelguard.binary.native_file import Buffer


class FileTree(ABC):
    """The files of an image, which are only read.

    Every path is absolute as a process in the image would write it, such as ``/etc/os-release``.
    All methods follow links, and no link leads out of the tree.
    """

    @abstractmethod
    def resolve(self, path: str) -> str | None:
        """Return a path with all its links resolved, or None if nothing is there."""

    @abstractmethod
    def is_file(self, path: str) -> bool:
        """Tell whether there is a regular file at a path."""

    @abstractmethod
    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names in a folder. There are none if it is no folder."""

    @abstractmethod
    def size(self, path: str) -> int:
        """Return a file's length, or 0 if there is no such file."""

    @abstractmethod
    def read(self, path: str) -> Buffer:
        """Return a regular file's contents. Raises ``OSError`` for anything else."""

    @abstractmethod
    def stamp(self, path: str) -> str:
        """Return a text that changes whenever what is found at a path changes."""
