"""The files that result when tar archives are applied one over the other.

The rules are those of ``layer.md`` in the OCI image specification.
"""

from __future__ import annotations

import errno
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field

from wheelguard.errors import WheelguardError
from wheelguard.host import limits
from wheelguard.system.archives.members import TarMember, too_long_names, too_many_members
from wheelguard.system.archives.sources import BadArchiveError, Part
from wheelguard.system.archives.tar_headers import MemberKind
from wheelguard.system.file_tree import FileTree, follow_links

_WHITEOUT_PREFIX = ".wh."
_OPAQUE_WHITEOUT = ".wh..wh..opq"
_FILE_KINDS = (MemberKind.FILE, MemberKind.SPARSE_FILE)


@dataclass(slots=True)
class _Folder:
    names: set[str] = field(default_factory=set)


#: What is at a path. All hard links to a file have the same member.
_Node = _Folder | TarMember


class LayeredTree(FileTree):
    """An index of files whose data stays in the archives."""

    def __init__(self, name: str, stamp: str) -> None:
        """Start with no files. ``stamp`` changes whenever the image does."""
        self.name = name
        self._stamp = stamp
        #: The paths have no links in their folders. The root's path is empty.
        self._nodes: dict[str, _Node] = {"": _Folder()}
        self._writer = _LayerWriter(self._nodes)

    def apply(self, members: Iterable[TarMember]) -> None:
        """Add a layer."""
        self._writer.write(members)

    def below(self, folder: str) -> LayeredTree:
        """Return the tree whose root is one of this tree's folders."""
        tree = LayeredTree(self.name, self._stamp)
        for path, node in self._nodes.items():
            if f"{path}/".startswith(f"{folder}/"):
                tree._nodes[path.removeprefix(folder)] = node
        return tree

    def resolve(self, path: str) -> str | None:
        node = self._nodes.get(path)
        if path and node is not None and not _link_target(node):
            return path
        return follow_links(path, lambda resolved: _link_target(self._nodes.get(resolved)))

    def _node(self, path: str) -> _Node | None:
        resolved = self.resolve(path)
        return self._nodes[resolved.rstrip("/")] if resolved else None

    def _file(self, path: str) -> TarMember | None:
        node = self._node(path)
        if isinstance(node, TarMember) and node.kind in _FILE_KINDS:
            return node
        return None

    def is_file(self, path: str) -> bool:
        return self._file(path) is not None

    def is_folder(self, path: str) -> bool:
        return isinstance(self._node(path), _Folder)

    def names_in(self, folder: str) -> list[str]:
        node = self._node(folder)
        return sorted(node.names) if isinstance(node, _Folder) else []

    def size(self, path: str) -> int:
        file = self._file(path)
        return file.data.size if file else 0

    def data(self, path: str) -> Part:
        """Return a regular file's contents, unread. Raises ``OSError`` for anything else."""
        file = self._file(path)
        if file is None:
            raise FileNotFoundError(errno.ENOENT, f"no such file in {self.name}", path)
        if file.kind is MemberKind.SPARSE_FILE:
            # An OSError would make a library look as if it were missing.
            raise WheelguardError(
                f"{self.name} cannot be read: {path} is stored as a sparse file. "
                "Pack the archive without --sparse."
            )
        return file.data

    def read(self, path: str) -> bytes:
        data = self.data(path)
        if data.size > limits.MAX_MEMBER_SIZE:
            raise WheelguardError(
                f"{self.name} cannot be read: {path} is larger than "
                f"{limits.MAX_MEMBER_SIZE // limits.GB} GB"
            )
        return data.read()

    def read_start(self, path: str, size: int) -> bytes:
        return self.data(path).read_at(0, size)

    def stamp(self, path: str) -> str:
        return self._stamp


def _link_target(node: _Node | None) -> str | None:
    """Describe a node as :func:`follow_links` needs it."""
    if node is None:
        return None
    if isinstance(node, TarMember) and node.kind is MemberKind.SYMLINK:
        return node.target
    return ""


class _LayerWriter:
    """Applies each layer to the nodes of the layers below it."""

    def __init__(self, nodes: dict[str, _Node]) -> None:
        self._nodes = nodes
        #: What the current layer has written, with the folders above. Its whiteouts spare these.
        self._written: set[str] = set()
        #: The resolved path of each folder that members were written to, while that stays valid.
        self._folders: dict[str, str] = {}
        self._path_bytes = 0

    def write(self, members: Iterable[TarMember]) -> None:
        for member in members:
            parent, _, name = _absolute(member.name).rpartition("/")
            if not name:
                continue  # the root itself
            if name == _OPAQUE_WHITEOUT:
                self._remove_lower(self._make_folder(parent))
            elif name.startswith(_WHITEOUT_PREFIX):
                if path := self._existing(f"{parent}/{name.removeprefix(_WHITEOUT_PREFIX)}"):
                    self._remove_lower(path)
            elif member.kind is MemberKind.HARD_LINK:
                original = self._original_of(member)
                self._put(f"{self._make_folder(parent)}/{name}", original)
            elif member.kind is MemberKind.FOLDER:
                self._put_folder(f"{self._make_folder(parent)}/{name}")
            else:
                self._put(f"{self._make_folder(parent)}/{name}", member)
        self._written.clear()
        self._folders.clear()

    def _existing(self, path: str) -> str | None:
        """Return a node's path with its folder resolved, or None if there is no such node."""
        parent, _, name = path.rpartition("/")
        folder = follow_links(parent, lambda resolved: _link_target(self._nodes.get(resolved)))
        if folder is None:
            return None
        path = f"{folder.rstrip('/')}/{name}"
        return path if path in self._nodes else None

    def _original_of(self, link: TarMember) -> TarMember:
        """Return what a hard link's target is now. A later change of that path does not count."""
        path = self._existing(_absolute(link.target))
        original = self._nodes[path] if path else None
        if not isinstance(original, TarMember):
            raise BadArchiveError(f"{link.name} is a hard link to {link.target}, which is missing")
        return original

    def _make_folder(self, path: str) -> str:
        """Return a folder's resolved path. Links are followed, and missing folders are made."""
        if path not in self._folders:
            resolved = follow_links(path, self._link_or_folder)
            if resolved is None:
                raise BadArchiveError(f"it has a member below {path}, which is a loop of links")
            self._count_path(path)
            self._folders[path] = resolved.rstrip("/")
        return self._folders[path]

    def _link_or_folder(self, path: str) -> str:
        target = _link_target(self._nodes.get(path))
        if not target:
            self._put_folder(path)
        return target or ""

    def _put_folder(self, path: str) -> None:
        if isinstance(self._nodes.get(path), _Folder):
            self._written.add(path)
        else:
            self._put(path, _Folder())

    def _put(self, path: str, node: _Node) -> None:
        if path in self._nodes:
            self._remove(path)
        if len(self._nodes) > limits.MAX_IMAGE_MEMBERS:
            raise too_many_members()
        self._count_path(path)
        self._nodes[path] = node
        self._written.add(path)
        parent, _, name = path.rpartition("/")
        self._names_in(parent).add(name)

    def _count_path(self, path: str) -> None:
        # Links and implied folders make paths that are in no header.
        self._path_bytes += len(path)
        if self._path_bytes > limits.MAX_IMAGE_NAMES:
            raise too_long_names()

    def _names_in(self, path: str) -> set[str]:
        node = self._nodes[path]
        return node.names if isinstance(node, _Folder) else set()

    def _remove_lower(self, path: str) -> None:
        """Remove what the lower layers have at and below a path."""
        pending = [path]
        while pending:
            path = pending.pop()
            if path and path not in self._written:
                self._remove(path)
            else:
                pending.extend(f"{path}/{name}" for name in self._names_in(path))

    def _remove(self, path: str) -> None:
        node = self._nodes[path]
        if isinstance(node, _Folder) or _link_target(node):
            self._folders.clear()
        parent, _, name = path.rpartition("/")
        self._names_in(parent).remove(name)
        pending = [path]
        while pending:
            path = pending.pop()
            pending.extend(f"{path}/{name}" for name in self._names_in(path))
            del self._nodes[path]


def _absolute(name: str) -> str:
    """Return a member's path. Its name may start with ``./`` or ``/``, and ``..`` stays inside."""
    return posixpath.normpath(f"/{name.lstrip('/')}")
