"""The distributions that are installed in an environment, and whose each file is."""

from __future__ import annotations

import os
import re
from collections import deque
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from wheelguard.environment.distribution import Dist
from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.host import paths
from wheelguard.host.memo import Memo, depend_on
from wheelguard.model import Skipped
from wheelguard.system.linux_system import LinuxSystem, path_in_root

if TYPE_CHECKING:
    from wheelguard.binary.native_file import Buffer

#: A folder is resolved by recursion through its parents only up to this depth.
_MAX_RECURSIVE_DEPTH = 64
_QUOTED_WORD = re.compile(r"""["'](\w+)["']""")


class Site(Memo):
    """Distributions side by side. A path is absolute, as :meth:`resolve` gives it.

    A file of a root has the path that ``linux.place`` gives. ``access`` reads all other paths.
    """

    def __init__(
        self,
        dists: Iterable[Dist],
        skipped: Iterable[Skipped] = (),
        linux: LinuxSystem | None = None,
        access: FileAccess = HOST_FILES,
    ) -> None:
        self.access = access
        self.skipped = list(skipped)
        #: The system on which the distributions run, if they are for Linux.
        self.linux = linux or LinuxSystem.of_host()
        #: Of several distributions with one name, this has the first, as an import would.
        self.distributions: dict[str, Dist] = {}
        #: By name, the user's own modules that were seen to have native code.
        self.own_code: dict[str, Dist] = {}
        #: The stamp of each file that was read or looked for, from just before.
        self.seen: dict[str, str] = {}
        #: Whether ``seen`` also gets the sources in site-packages, at the cost of a stat for each.
        self.tracks_all_sources = False

        #: For each path, the file's owner and the name that the file has in the owner's wheel.
        self._files: dict[str, tuple[Dist, str]] = {}
        self._owned_paths: dict[Dist, list[str]] = {}
        self._owners_by_file_name: dict[str, Dist] = {}
        self._real_folders: dict[str, str] = {}
        self._variable_names: dict[Dist, set[str]] = {}
        self._identities: dict[str, str] = {}
        self._paths_by_inode: dict[tuple[int, int], str] = {}

        for dist in dists:
            self.distributions.setdefault(dist.name, dist)
            self._add_files(dist)

    def add_own_code(self, name: str, root: str, files: Iterable[str]) -> None:
        """Give an owner to files of the user's that no distribution has installed."""
        dist = Dist(name, version="", root=root, files=tuple(dict.fromkeys(files)), kind="user")
        self.own_code[name] = dist
        self._add_files(dist)

    def add_originals(self, linked: Site, replaced: Collection[str]) -> None:
        """Give owners to the native files of another site, to which this site's links lead.

        Code may follow such a link, and then loads the file by its original path.
        """
        for name, original in linked.distributions.items():
            if name not in self.distributions or name in replaced:
                continue
            dist = self.distributions[name]
            for file in original.native_files:
                self._files.setdefault(linked.path(original, file), (dist, file))

    def _add_files(self, dist: Dist) -> None:
        owned_paths = self._owned_paths.setdefault(dist, [])
        for file, path in zip(dist.files, self._paths_of_files(dist), strict=True):
            owner, _ = self._files.setdefault(path, (dist, file))
            if owner is dist:
                owned_paths.append(path)
                self._owners_by_file_name.setdefault(file, dist)

    def _paths_of_files(self, dist: Dist) -> list[str]:
        """Do what :meth:`path` does for each file, but resolve each folder only once."""
        if dist.places or dist.wheel or os.name == "nt":  # more than the folder may be replaced
            return [self.path(dist, file) for file in dist.files]
        real_folders: dict[str, str] = {}
        found = []
        for file in dist.files:
            folder, _, name = file.rpartition("/")
            if folder not in real_folders:
                real_folders[folder] = self.path(dist, file).removesuffix(name)
            found.append(real_folders[folder] + name)
        return found

    def owned_paths(self, dist: Dist) -> list[str]:
        """Return the resolved paths of a distribution's files, except those of another owner."""
        return self._owned_paths[dist]

    def distribution(self, name: str) -> Dist | None:
        """Return the distribution with a normalised name."""
        depend_on(f"dist:{name}")
        return self.distributions.get(name)

    def dependents(self, dist: Dist) -> list[Dist]:
        """Return the other distributions that declare a distribution as a dependency."""
        depend_on(f"users:{dist.name}")
        names = self.shared(_dependents_by_name).get(dist.name, ())
        return [self.distributions[name] for name in names if name != dist.name]

    def author(self, file: str) -> Dist | None:
        """Return the owner of a file that is named as in its wheel."""
        return self._owners_by_file_name.get(file)

    def native_files_like(self, name: str) -> list[tuple[Dist, str]]:
        """Return the native files whose names start with the same word, in the site's order."""
        word = _first_word(name)
        depend_on(f"native:{word}")
        return self.shared(_native_files_by_word).get(word, [])

    def resolve(self, path: str) -> str:
        """Return a path with the links in its folder resolved.

        A file that is itself a link stays where it was installed.
        """
        folder, _, name = paths.slashed(path).rpartition("/")
        if not folder:
            folder = "/" if path.startswith("/") else "."
        if folder not in self._real_folders:
            self._real_folders[folder] = self._real_folder(folder)
        return f"{self._real_folders[folder]}/{name}"

    def _real_folder(self, folder: str) -> str:
        if in_root := path_in_root(folder):
            return self.linux.place(self.linux.tree.resolve(in_root) or in_root).rstrip("/")
        if os.name == "nt":  # a junction is no link to islink, and a name may differ in case
            return self.access.real(f"{folder}/").rstrip("/")
        # The parent is mostly known already, whereas realpath would look at every level again.
        if _has_plain_name(folder) and not self.access.is_link(folder):
            return Site.resolve(self, folder)
        return self.access.real(folder).rstrip("/")

    def redirected_folder(self) -> str | None:
        """Return a folder that :meth:`resolve` has followed, if a link now leads it elsewhere."""
        for folder, real in self._real_folders.items():
            if folder != real and self.access.real(folder).rstrip("/") != real:
                return folder
        return None

    def path(self, dist: Dist, file: str) -> str:
        """Return the resolved path of one of a distribution's files."""
        return self.resolve(dist.place(file))

    def owner(self, path: str) -> Dist | None:
        """Return the distribution that installed a file, or None for any other file."""
        if path not in self._files:
            return None
        dist, _file = self._files[path]
        return dist

    def label(self, path: str) -> str:
        """Return a path to show to people: the name in the wheel, if the file came from a wheel."""
        if path not in self._files:
            return path_in_root(path) or path
        _dist, file = self._files[path]
        return file

    def dependencies(self, dist: Dist) -> tuple[list[Dist], list[str]]:
        """Return the direct and indirect dependencies that are here, and the names of the rest."""
        present = []
        absent = set()
        pending = deque([dist])
        while pending:
            for name in sorted(pending.popleft().requires):
                dependency = self.distribution(name)
                if dependency is None:
                    absent.add(name)
                elif dependency is not dist and dependency not in present:
                    present.append(dependency)
                    pending.append(dependency)
        return present, sorted(absent)

    def owners_with_dependencies(self, files: Iterable[str]) -> list[Dist]:
        """Return the owners of some files, and then all that those owners depend on."""
        owners = []
        for path in files:
            owner = self.owner(self.resolve(path))
            if owner and owner not in owners:
                owners.append(owner)

        dists = list(owners)
        for owner in owners:
            present, _absent = self.dependencies(owner)
            dists.extend(present)
        return list(dict.fromkeys(dists))

    def required_by(self, dist: Dist) -> tuple[str, ...]:
        """Return the shortest chain of distributions that explains why ``dist`` is installed.

        The chain starts with a distribution that nothing requires, and leaves out ``dist`` itself.
        """
        dependents_of = self.shared(_dependents_by_name)
        visited = {dist.name}
        chain: tuple[str, ...] = (dist.name,)
        pending = deque([chain])
        while pending:
            chain = pending.popleft()
            dependents = dependents_of.get(chain[0])
            if not dependents:
                break
            for name in sorted(dependents):
                if name not in visited:
                    visited.add(name)
                    pending.append((name, *chain))
        # If every chain ends in a cycle, this is the last chain that was tried.
        return chain[:-1]

    def variable_names(self, dist: Dist) -> set[str]:
        """Return the words that may name an environment variable in a distribution's sources."""
        if dist not in self._variable_names:
            self._variable_names[dist] = self._find_variable_names(dist)
        return self._variable_names[dist]

    def _find_variable_names(self, dist: Dist) -> set[str]:
        names = set()
        for file in dist.files:
            if not file.endswith(".py"):
                continue
            try:
                source = self.read_text(self.path(dist, file))
            except OSError:
                continue
            if b"environ" in source or b"getenv" in source:
                names.update(_QUOTED_WORD.findall(source.decode("latin-1")))
        return names

    def start_reading(self) -> None:
        """Start slow reads in the background. Files on disk need no such start."""

    def stamp(self, path: str) -> str:
        """Return the stamp that a file had when it was first looked at."""
        if path not in self.seen:
            self.seen[path] = self.current_stamp(path)
        return self.seen[path]

    def current_stamp(self, path: str) -> str:
        """Return a text that changes whenever what is found at a path changes."""
        if path_in_root(path):
            return self.linux.stamp(path)
        return self.access.stamp(path)

    def _track(self, path: str) -> None:
        """Record that a result depends on a file, so that a cache notices when the file changes."""
        depend_on(path)
        self.stamp(path)

    def identity(self, path: str) -> str:
        """Return a path that is the same for all links to a file, hard links too.

        The loader also tells files apart by their inodes.
        """
        if path not in self._identities:
            self._identities[path] = self._find_identity(path)
        return self._identities[path]

    def _find_identity(self, path: str) -> str:
        if in_root := path_in_root(path):
            return self.linux.place(self.linux.tree.resolve(in_root) or in_root)
        real = paths.real(path) if os.path.islink(path) else path
        try:
            status = os.stat(real)
        except OSError:
            return real
        return self._paths_by_inode.setdefault((status.st_dev, status.st_ino), real)

    def metadata_files(self, dist: Dist, folder: str) -> list[str]:
        """Return the files at any depth in a folder of a distribution's ``.dist-info``."""
        if not dist.metadata_folder:
            return []
        top = f"{dist.metadata_folder}/{folder}"
        files = []
        pending = [top]
        while pending:
            parent = pending.pop()
            for name in self.names_in(parent):
                path = f"{parent}/{name}"
                if self.exists(path):
                    files.append(path)
                elif self.resolve(f"{path}/") == f"{self.resolve(path)}/":  # it is no link
                    pending.append(path)
        return sorted(files)

    def exists(self, path: str) -> bool:
        """Tell whether there is a regular file at a path."""
        self._track(path)
        if in_root := path_in_root(path):
            return self.linux.tree.is_file(in_root)
        return self.access.is_file(path)

    def names_in(self, folder: str) -> list[str]:
        """Return the sorted names in a folder. There are none if it cannot be listed."""
        self._track(folder)
        if in_root := path_in_root(folder):
            return self.linux.tree.names_in(in_root)
        return self.access.names_in(folder)

    def size(self, path: str) -> int:
        """Return a file's length, or 0 if there is no such file."""
        if in_root := path_in_root(path):
            return self.linux.tree.size(in_root)
        return self.access.size(path) if self.access.is_file(path) else 0

    def read_text(self, path: str) -> bytes:
        """Return a source file's contents."""
        if path_in_root(path):
            return bytes(self.read(path))
        # The cache of scans watches all of site-packages anyway.
        if self.tracks_all_sources or "/site-packages/" not in path:
            self._track(path)
        return self.access.read(path)

    def read_start(self, path: str, size: int) -> bytes:
        """Return the first bytes of one of the site's files."""
        self._track(path)
        if in_root := path_in_root(path):
            return self.linux.tree.read_start(in_root, size)
        return self.access.read(path, size)

    def read(self, path: str) -> Buffer:
        """Return a file's contents, mapped and not copied."""
        self._track(path)
        if in_root := path_in_root(path):
            return self.linux.tree.read(in_root)
        return self.access.map(path)


def _has_plain_name(folder: str) -> bool:
    """Tell whether a folder that is no link has its own name in its parent's real folder."""
    if not folder.startswith("/") or folder.count("/") >= _MAX_RECURSIVE_DEPTH:
        return False
    name = folder.rpartition("/")[2]
    return name not in ("", ".", "..")


def _first_word(file: str) -> str:
    """Return a file's name without any hash, version or suffix: ``libz`` for ``libz-1a2b.so.1``."""
    name = file.rpartition("/")[2]
    word = re.split(r"[-.\d]", name, maxsplit=1)[0]
    return word.rstrip("_")


def _native_files_by_word(site: Site) -> dict[str, list[tuple[Dist, str]]]:
    files: dict[str, list[tuple[Dist, str]]] = {}
    for dist in site.distributions.values():
        for file in dist.native_files:
            files.setdefault(_first_word(file), []).append((dist, file))
    return files


def _dependents_by_name(site: Site) -> dict[str, list[str]]:
    """Map each required name to the names of the distributions that require it."""
    dependents: dict[str, list[str]] = {}
    for name, dist in site.distributions.items():
        for required in dist.requires:
            dependents.setdefault(required, []).append(name)
    return dependents
