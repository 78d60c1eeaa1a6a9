"""Open the folder or the archive that ``--root`` names."""

from __future__ import annotations

import os

from wheelguard.errors import WheelguardError
from wheelguard.system.file_tree import FileTree
from wheelguard.system.folder_tree import FolderTree
from wheelguard.system.os_release import OS_RELEASE_PATHS

_LIBRARY_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64")
#: How the names of the loaders of glibc and musl start, on all machines.
_LOADER_NAMES = ("ld-", "ld.so", "ld64.so")


def open_tree(path: str | os.PathLike[str]) -> FileTree:
    """Return the files of an image. Raise if the path holds no Linux system."""
    name = os.fspath(path)
    if not os.path.exists(name):
        raise WheelguardError(f"there is no folder or archive at {name}")
    if not os.path.isdir(name):
        raise WheelguardError(f"{name} is neither a folder nor a tar archive")
    tree = FolderTree(name)
    if not _is_linux_root(tree):
        raise WheelguardError(
            f"{name} is not the root of a Linux system: it has no /etc/os-release, "
            "and no dynamic loader in /lib or /lib64"
        )
    return tree


def _is_linux_root(tree: FileTree) -> bool:
    if any(tree.is_file(path) for path in OS_RELEASE_PATHS):
        return True
    # An image that was built from scratch may have nothing but libraries.
    for folder in _LIBRARY_FOLDERS:
        if any(name.startswith(_LOADER_NAMES) for name in tree.names_in(folder)):
            return True
    return False
