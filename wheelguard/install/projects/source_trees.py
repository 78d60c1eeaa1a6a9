"""Copy a folder of source code before it is built, because a build writes into its folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

from wheelguard.environment.interpreter import is_environment
from wheelguard.host.links import link, link_or_copy

#: A larger file is data, which a build only reads.
_MAX_COPIED_BYTES = 8 * 1024 * 1024
#: Folders that can be very large, and that a build only reads.
_LINKED_FOLDERS = (".git", ".hg", "node_modules")


def private_copy(tree: Path, folder: Path) -> Path:
    """Copy a tree into a folder, and return the copy.

    Environments are left out, and large parts become links.
    """
    tree = tree.resolve()
    if not tree.is_dir():
        # The installer will say what is wrong with the path.
        return tree
    copier = _TreeCopier(tree, root=Path(tempfile.mkdtemp(dir=folder)).resolve())
    return copier.copy()


class _TreeCopier:
    """Copies a tree to the same path below ``root``, which stands for the file system's root."""

    def __init__(self, tree: Path, root: Path) -> None:
        self._tree = tree
        self._root = root

    def copy(self) -> Path:
        """Make the copy, and return its path."""
        copy = self._counterpart(self._tree)
        copy.mkdir(parents=True, exist_ok=True)
        self._link_surroundings()
        self._copy_entries(self._tree)
        return copy

    def _counterpart(self, path: Path) -> Path:
        return self._root / path.relative_to(self._tree.anchor)

    def _link_surroundings(self) -> None:
        """Link the entries of the folders above the tree, for a build that reads ``../VERSION``."""
        for parent in self._tree.parents:
            if not os.access(parent, os.R_OK):
                continue
            for entry in parent.iterdir():
                new = self._counterpart(entry)
                if new.exists():
                    continue
                # Windows links no file of another drive.
                with contextlib.suppress(OSError):
                    link(entry, new)

    def _copy_entries(self, folder: Path) -> None:
        for entry in folder.iterdir():
            new = self._counterpart(entry)
            if entry.is_symlink():
                self._copy_symlink(entry, new)
            elif _is_only_linked(entry):
                link_or_copy(entry, new)
            elif entry.is_file():
                shutil.copy2(entry, new)
            elif self._is_source_folder(entry):
                new.mkdir()
                self._copy_entries(entry)

    def _copy_symlink(self, symlink: Path, new: Path) -> None:
        target = Path(os.path.realpath(symlink))
        if not target.is_relative_to(self._tree):
            link_or_copy(symlink, new)
        elif os.name == "nt":
            # A hard link or a junction needs a target that exists, and the copy may not exist yet.
            link_or_copy(target, new)
        else:
            # The link leads into the copy, so that a build cannot write through it to the original.
            link_or_copy(self._counterpart(target), new)

    def _is_source_folder(self, entry: Path) -> bool:
        if not entry.is_dir():
            return False
        if entry == self._root:
            # The folder for temporary files is inside the tree, and must not be copied into itself.
            return False
        return not is_environment(entry)


def _is_only_linked(entry: Path) -> bool:
    """Say whether a file or a folder gets a link, because a copy is too costly or impossible."""
    if entry.name in _LINKED_FOLDERS:
        return True
    if not os.access(entry, os.R_OK):
        return True
    return entry.is_file() and entry.stat().st_size > _MAX_COPIED_BYTES
