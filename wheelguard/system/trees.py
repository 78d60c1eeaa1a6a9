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
    tree: FileTree = FolderTree(name)
    if not (os.path.isdir(name) and _is_linux_root(tree)):
        tree = _open_packed(name)
    if not _is_linux_root(tree):
        raise WheelguardError(
            f"{name} is not the root of a Linux system: it has no /etc/os-release, "
            "and no dynamic loader in /lib or /lib64"
        )
    return tree


def _open_packed(name: str) -> FileTree:
    """Return the files of an archive, or of the image that is saved in an archive or a folder."""
    # A folder that is a root needs none of these modules.
    from wheelguard.system.archives.images import ImageReader
    from wheelguard.system.archives.manifests import is_layout
    from wheelguard.system.archives.members import NotTarError
    from wheelguard.system.archives.sources import BadArchiveError

    reader = ImageReader()
    tree: FileTree = FolderTree(name)
    try:
        if os.path.isfile(name):
            tree = files = reader.files_of_archive(name)
            # "tar -cf root.tar root" puts everything into one folder.
            tops = files.names_in("/")
            if len(tops) == 1 and files.is_folder(f"/{tops[0]}") and not _is_linux_root(files):
                tree = files.below(f"/{tops[0]}")
        elif not os.path.isdir(name):
            raise NotTarError("it is a pipe or a device, in which wheelguard cannot seek")
        if not _is_linux_root(tree) and is_layout(tree):
            return reader.files_of_image(tree)
    except NotTarError as error:
        raise WheelguardError(f"{name} is neither a folder nor a tar archive: {error}") from None
    except BadArchiveError as error:
        raise WheelguardError(f"{name} cannot be read: {error}") from None
    except OSError as error:
        raise WheelguardError(f"{name} cannot be read: {error.strerror or error}") from None
    return tree


def _is_linux_root(tree: FileTree) -> bool:
    if any(tree.is_file(path) for path in OS_RELEASE_PATHS):
        return True
    # An image that was built from scratch may have nothing but libraries.
    for folder in _LIBRARY_FOLDERS:
        if any(name.startswith(_LOADER_NAMES) for name in tree.names_in(folder)):
            return True
    return False
