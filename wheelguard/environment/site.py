"""The distributions that are installed in an environment, and whose each file is."""

from __future__ import annotations

import contextlib
import mmap
import os
import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from wheelguard.environment.distribution import Dist
from wheelguard.host import paths
from wheelguard.host.cache import stamp
from wheelguard.host.memo import Memo, depend_on
from wheelguard.model import Skipped

if TYPE_CHECKING:
    from wheelguard.binary.native_file import Buffer

_MOST_DEPTH = 64


class Site(Memo):
    """Distributions side by side. A path is absolute, as :meth:`resolve` gives it."""

    def __init__(self, dists: Iterable[Dist], skipped: Iterable[Skipped] = ()) -> None:
        self.skipped = list(skipped)
        self.distributions: dict[str, Dist] = {}
        #: By name, the user's own modules that were seen to have native code.
        self.own_code: dict[str, Dist] = {}
        self._files: dict[str, tuple[Dist, str]] = {}
        self._authors: dict[str, Dist] = {}
        self._folders: dict[str, str] = {}
        self._variables: dict[Dist, set[str]] = {}
        self._identities: dict[str, str] = {}
        self._inodes: dict[tuple[int, int], str] = {}
        #: The stamp of each file that was read or looked for, from just before.
        self.seen: dict[str, str] = {}
        for dist in dists:
            self.distributions.setdefault(dist.name, dist)
            self._add_files(dist)

    def add_own_code(self, name: str, root: str, files: Iterable[str]) -> None:
        """Give an owner to files of the user's that no distribution has installed."""
        self.own_code[name] = Dist(name, "", root, tuple(dict.fromkeys(files)), kind="user")
        self._add_files(self.own_code[name])

    def add_originals(self, linked: Site, replaced: Collection[str]) -> None:
        """Own the native files that this site's links lead to. Code may follow such a link."""
        for name in (self.distributions.keys() & linked.distributions.keys()) - {*replaced}:
            for file in (old := linked.distributions[name]).native_files:
                self._files.setdefault(linked.path(old, file), (self.distributions[name], file))

    def _add_files(self, dist: Dist) -> None:
        for file, path in zip(
            dist.files, map(self.resolve, map(dist.place, dist.files)), strict=True
        ):
            if self._files.setdefault(path, (dist, file))[0] is dist:
                self._authors.setdefault(file, dist)

    def distribution(self, name: str) -> Dist | None:
        """The distribution of a name."""
        depend_on(f"dist:{name}")
        return self.distributions.get(name)

    def dependents(self, dist: Dist) -> list[Dist]:
        """The other distributions that declare a distribution as a dependency."""
        depend_on(f"users:{dist.name}")
        names = self.shared(_users).get(dist.name, ())
        return [self.distributions[name] for name in names if name != dist.name]

    def author(self, file: str) -> Dist | None:
        """The owner of a file that is named as in its wheel."""
        return self._authors.get(file)

    def native_files_like(self, name: str) -> list[tuple[Dist, str]]:
        """The native files whose names start with the same word as a name, in the site's order."""
        depend_on(f"native:{(word := _first_word(name))}")
        return self.shared(_native_files_by_word).get(word, [])

    def resolve(self, path: str) -> str:
        """One spelling for a path. A file that is itself a link stays where it was installed."""
        folder, _, name = paths.slashed(path).rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self._real_folder(folder or ("/" if path[:1] == "/" else "."))
        return f"{self._folders[folder]}/{name}"

    def _real_folder(self, folder: str) -> str:
        """Resolve a folder by its parent, which is mostly known already."""
        if os.name == "nt":  # a junction is no link to islink, and a name may differ in case
            return paths.real(f"{folder}/").rstrip("/")
        is_plain = folder[:1] == "/" and folder.rpartition("/")[2] not in ("", ".", "..")
        if is_plain and folder.count("/") < _MOST_DEPTH and not os.path.islink(folder):
            return Site.resolve(self, folder)
        return os.path.realpath(folder).rstrip("/")

    def path(self, dist: Dist, file: str) -> str:
        """Where one of a distribution's files is."""
        return self.resolve(dist.place(file))

    def owner(self, path: str) -> Dist | None:
        """The distribution that installed a file. The system and the interpreter are none."""
        return self._files[path][0] if path in self._files else None

    def label(self, path: str) -> str:
        """A path for people: as in its wheel, where it came from one."""
        return self._files[path][1] if path in self._files else path

    def dependencies(self, dist: Dist) -> tuple[list[Dist], list[str]]:
        """All that a distribution depends on, directly or not: what is here, and what is not."""
        found, absent = [dist], set[str]()
        for each in found:
            absent |= each.requires - self.distributions.keys()
            here = (self.distribution(name) for name in sorted(each.requires))
            found += [other for other in here if other and other not in found]
        return found[1:], sorted(absent)

    def behind(self, files: Iterable[str]) -> list[Dist]:
        """The owners of some files, and all that those depend on."""
        owners = dict.fromkeys(filter(None, (self.owner(self.resolve(path)) for path in files)))
        needs = (dist for owner in owners for dist in self.dependencies(owner)[0])
        return list(dict.fromkeys([*owners, *needs]))

    def required_by(self, dist: Dist) -> tuple[str, ...]:
        """The shortest chain of requirements that leads to it from one that nothing requires."""
        chains: list[tuple[str, ...]] = [(dist.name,)]
        seen = {dist.name}
        for chain in chains:
            if not (users := self.shared(_users).get(chain[0])):
                return chain[:-1]
            chains += [(name, *chain) for name in sorted(users) if name not in seen]
            seen.update(users)
        return chains[-1][:-1]  # a cycle

    def variable_names(self, dist: Dist) -> set[str]:
        """The quoted words in those of a distribution's sources that use the environment."""
        if dist not in self._variables:
            names = self._variables[dist] = set()
            for file in (file for file in dist.files if file.endswith(".py")):
                with contextlib.suppress(OSError):
                    if (
                        b"environ" in (source := self.read_text(self.path(dist, file)))
                        or b"getenv" in source
                    ):
                        names.update(re.findall(r"""["'](\w+)["']""", source.decode("latin-1")))
        return self._variables[dist]

    def start_reading(self) -> None:
        """Begin on whatever will take longest, while the caller does something else."""

    def stamp(self, path: str) -> str:
        """A file's stamp from when it was first looked at."""
        if path not in self.seen:
            self.seen[path] = stamp(path)
        return self.seen[path]

    def _note(self, path: str) -> str:
        depend_on(path)
        self.stamp(path)
        return path

    def identity(self, path: str) -> str:
        """The same for all links to one file, hard ones too: the loader compares inodes."""
        if path not in self._identities:
            real = paths.real(path) if os.path.islink(path) else path
            with contextlib.suppress(OSError):
                status = os.stat(real)
                real = self._inodes.setdefault((status.st_dev, status.st_ino), real)
            self._identities[path] = real
        return self._identities[path]

    def metadata_files(self, dist: Dist, folder: str) -> list[str]:
        """The paths of the files at any depth in a folder of a distribution's ``.dist-info``."""
        if not dist.metadata_folder:
            return []
        found: list[str] = []
        for parent, _, names in os.walk(self._note(f"{dist.metadata_folder}/{folder}")):
            self._note(parent)
            found += filter(self.exists, (f"{paths.slashed(parent)}/{name}" for name in names))
        return sorted(found)

    def exists(self, path: str) -> bool:
        """Whether there is a file."""
        return os.path.isfile(self._note(path))

    def size(self, path: str) -> int:
        """A file's length."""
        return os.path.getsize(path) if os.path.isfile(path) else 0

    def read_text(self, path: str) -> bytes:
        """A source file's contents. The cache watches all of site-packages anyway."""
        with open(
            path if "/site-packages/" in path else self._note(path), "rb", buffering=0
        ) as file:
            return file.read()

    def read_start(self, path: str, size: int) -> bytes:
        """The first bytes of one of the site's files."""
        with open(self._note(path), "rb", buffering=0) as file:
            return file.read(size)

    def read(self, path: str) -> Buffer:
        """A file's contents, mapped and not copied."""
        with open(self._note(path), "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return b""
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _first_word(file: str) -> str:
    return re.split(r"[-.\d]", file.rpartition("/")[2], maxsplit=1)[0].rstrip("_")


def _native_files_by_word(site: Site) -> dict[str, list[tuple[Dist, str]]]:
    found: dict[str, list[tuple[Dist, str]]] = {}
    for dist in site.distributions.values():
        for file in dist.native_files:
            found.setdefault(_first_word(file), []).append((dist, file))
    return found


def _users(site: Site) -> dict[str, list[str]]:
    """For each name, the distributions that require it."""
    found: dict[str, list[str]] = {}
    for name, dist in site.distributions.items():
        for needed in dist.requires:
            found.setdefault(needed, []).append(name)
    return found
