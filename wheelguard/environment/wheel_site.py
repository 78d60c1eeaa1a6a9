"""Wheels side by side, as if they were installed."""

from __future__ import annotations

import functools
import itertools
import posixpath
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.binary.magic import system_of
from wheelguard.environment.archive import Archive
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.path_files import PathFiles
from wheelguard.environment.platforms import HOST, Platform
from wheelguard.environment.site import Site
from wheelguard.host.limits import MB
from wheelguard.host.paths import names_by_folder

if TYPE_CHECKING:
    from wheelguard.binary.native_file import Buffer

_VIRTUAL_PREFIX = "/<wheels>"
#: The format of a member above this size is checked, from its start, before it is unpacked.
_LARGE_MEMBER_SIZE = 16 * MB
_START_SIZE = 4096

#: The files that a wheel shares with each other distribution, by that distribution's name.
_Overlaps = dict[str, tuple[str, ...]]


class WheelSite(Site):
    """A site whose wheels are read in place, under a virtual prefix. Other paths are the host's."""

    def __init__(
        self, archives: Sequence[Archive], beside: Site, platform: Platform | None = None
    ) -> None:
        """Combine wheels with a site. A wheel replaces the installed distribution of its name.

        Without a ``platform``, the first one on which all the wheels run is taken.
        """
        self.platform = platform or _common_platform(archives)
        #: The reason for each member that could not be unpacked, by path.
        self.damaged: dict[str, str] = {}
        self._archives: dict[Dist, Archive] = {}
        self._texts: dict[str, bytes] = {}
        self._pending: dict[str, Future[bytes]] = {}

        overlaps = _find_overlaps(archives, self.platform)
        import_folders = _import_folders(archives, beside)
        for number, archive in enumerate(archives):
            wheel = archive.wheel
            root = _virtual_root(number, overlaps[archive], self.platform)
            dist = Dist(
                name=wheel.name,
                version=wheel.version,
                root=root,
                files=tuple(archive.members),
                requirements=archive.requirements,
                platforms=wheel.platforms,
                overlaps=overlaps[archive],
                wheel=wheel.path.name,
                import_folders=import_folders,
                metadata_folder=f"{root}/{archive.dist_info}",
                scanned_for=self.platform if wheel.runs_on(self.platform) else wheel.system,
            )
            self._archives[dist] = archive

        # The wheels come first, because a site keeps the first distribution of each name.
        dists = [*self._archives, *beside.distributions.values()]
        super().__init__(dists, beside.skipped, beside.linux, beside.access)

    def start_reading(self) -> None:
        """Start to unpack the largest library in the background."""
        paths: list[str] = []
        for dist in self._archives:
            paths.extend(self.path(dist, file) for file in dist.native_files)
        if not paths:
            return
        largest = max(paths, key=self.size)
        pool = ThreadPoolExecutor(max_workers=1)
        self._pending[largest] = pool.submit(self._read_library, largest)
        pool.shutdown(wait=False)

    def wheel_file(self, dist: Dist) -> Path | None:
        """Return the wheel that a distribution is read from, if it is not installed."""
        if dist not in self._archives:
            return None
        return self._archives[dist].wheel.path

    def resolve(self, path: str) -> str:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().resolve(path)
        return posixpath.normpath(path)

    def identity(self, path: str) -> str:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().identity(path)
        return path  # a wheel has no links

    def metadata_files(self, dist: Dist, folder: str) -> list[str]:
        if dist not in self._archives:
            return super().metadata_files(dist, folder)
        prefix = f"{self._archives[dist].dist_info}/{folder}/"
        return sorted(self.path(dist, file) for file in dist.files if file.startswith(prefix))

    def exists(self, path: str) -> bool:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().exists(path)
        return path in self._files

    def size(self, path: str) -> int:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().size(path)
        dist, name = self._files[path]
        return self._archives[dist].members[name].file_size

    def read(self, path: str) -> Buffer:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().read(path)
        if path in self._pending:
            return self._pending.pop(path).result()
        return self._read_library(path)

    def read_text(self, path: str) -> bytes:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().read_text(path)
        if path not in self._texts:
            self._texts[path] = self._read_member(path)
        return self._texts[path]

    def read_start(self, path: str, size: int) -> bytes:
        if not path.startswith(_VIRTUAL_PREFIX):
            return super().read_start(path, size)
        return self._read_member(path, size)

    def _read_library(self, path: str) -> bytes:
        """Return a library's contents. Of a large file in another format, return the start."""
        if self.size(path) > _LARGE_MEMBER_SIZE:
            dist, _name = self._files[path]
            start = self._read_member(path, _START_SIZE)
            if system_of(start) != dist.system:
                return start
        return self._read_member(path)

    def _read_member(self, path: str, limit: int | None = None) -> bytes:
        dist, name = self._files[path]
        try:
            return self._archives[dist].read(name, limit)
        except OSError as error:
            self.damaged[path] = error.strerror or str(error)
            raise


def _common_platform(archives: Sequence[Archive]) -> Platform:
    """Return the first platform on which all wheels run, or else the first that any wheel names."""
    candidates: list[Platform] = []
    for archive in archives:
        candidates.extend(archive.wheel.systems)
    if not candidates:
        return Platform(HOST)
    for platform in candidates:
        if all(archive.wheel.runs_on(platform) for archive in archives):
            return platform
    return candidates[0]


def _virtual_root(number: int, overlaps: _Overlaps, platform: Platform) -> str:
    """Return the site-packages folder in which a wheel is taken to be installed."""
    # A wheel whose libraries another wheel would overwrite gets an environment of its own.
    shared_files = itertools.chain.from_iterable(overlaps.values())
    shares_library = any(is_native(file, platform.system) for file in shared_files)
    environment = str(number) if shares_library else "all"
    library_folder = "Lib" if platform.system == "windows" else "lib/python"
    return f"{_VIRTUAL_PREFIX}/{environment}/{library_folder}/site-packages"


def _import_folders(archives: Sequence[Archive], beside: Site) -> tuple[str, ...]:
    """Return the wheels' folders that a ``.pth`` file adds, be it a wheel's or an installed one."""
    replaced = {archive.wheel.name for archive in archives}
    installed = [dist for dist in beside.distributions.values() if dist.name not in replaced]
    archive_of: dict[str, Archive] = {}
    for archive in archives:
        archive_of.update(dict.fromkeys(archive.members, archive))

    def read(name: str, size: int) -> bytes:
        if name in archive_of:
            return archive_of[name].read(name, size)
        for dist in installed:
            if name in dist.files:
                return beside.read_start(beside.path(dist, name), size)
        return b""

    # Most sites have no .pth file that adds a folder, so the tree is built on first use.
    @functools.cache
    def tree() -> Mapping[str, set[str]]:
        return names_by_folder(archive_of)

    def entries(folder: str) -> Collection[str]:
        return tree().get(folder, ())

    files = list(archive_of)
    for dist in installed:
        files.extend(dist.files)
    return tuple(PathFiles(read, entries).folders(files))


def _find_overlaps(archives: Sequence[Archive], platform: Platform) -> dict[Archive, _Overlaps]:
    """Return each wheel's files that another wheel also has, with different contents."""
    names = {archive: _names_on_disk(archive, platform) for archive in archives}
    overlaps: dict[Archive, _Overlaps] = {archive: {} for archive in archives}
    for first, second in itertools.combinations(archives, 2):
        first_files = []
        second_files = []
        for name_on_disk in sorted(names[first].keys() & names[second].keys()):
            first_file = names[first][name_on_disk]
            second_file = names[second][name_on_disk]
            if first.members[first_file].CRC != second.members[second_file].CRC:
                first_files.append(first_file)
                second_files.append(second_file)
        if first_files:
            overlaps[first][second.wheel.name] = tuple(first_files)
            overlaps[second][first.wheel.name] = tuple(second_files)
    return overlaps


def _names_on_disk(archive: Archive, platform: Platform) -> dict[str, str]:
    """Map the name by which a disk would know each member to the member's own name."""
    if platform.system == "linux":
        return {name: name for name in archive.members}
    # By default, the disks of Windows and macOS do not tell upper case from lower case.
    return {name.lower(): name for name in archive.members}
