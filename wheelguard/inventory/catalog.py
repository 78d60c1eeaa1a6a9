"""Read and cache the native files that an analysis needs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from wheelguard.binary.magic import MAGIC_SIZE, system_of
from wheelguard.binary.native_file import Buffer, FormatError, NativeFile, ReaderError, System
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.platforms import HOST, SYSTEM_NAMES, platforms_of
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method, depend_on
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.capabilities import Capability, capabilities
from wheelguard.inventory.detect import read_binary
from wheelguard.inventory.string_constants import StringConstants
from wheelguard.model import Skipped
from wheelguard.system.linux_system import path_in_root

Answer = TypeVar("Answer")

_MIN_PROGRAM_SIZE = 8192
_MAX_THREADS = 4
#: A linker script that stands in for a library is no longer than this.
_MAX_TEXT_LINK_SIZE = 1024


class Catalog:
    """Reads files on demand, and remembers the files that cannot be read."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.unreadable: dict[str, Skipped] = {}
        self._files: dict[str, BinaryFile | None] = {}
        #: The files that background threads are reading.
        self._pending: dict[str, Future[BinaryFile | None]] = {}

    def get(self, path: str) -> BinaryFile | None:
        """Return the file at a resolved path, or None if it cannot be read."""
        depend_on(path)
        if path not in self._files:
            pending = self._pending.get(path)
            self._files[path] = pending.result() if pending else self._read(path)
        return self._files[path]

    def files(self, dist: Dist) -> list[BinaryFile]:
        """Return a distribution's readable libraries and programs."""
        files = [self.get(path) for path in self._paths_of(dist)]
        return [file for file in files if file is not None]

    def size_of(self, dist: Dist) -> int:
        """Return the total size of a distribution's libraries."""
        return sum(self.site.size(self.site.path(dist, file)) for file in dist.native_files)

    @contextlib.contextmanager
    def reading_ahead(self, dists: Sequence[Dist]) -> Iterator[None]:
        """Read the distributions' files in background threads while the caller works."""
        paths = []
        for dist in dists:
            paths += [path for path in self._paths_of(dist) if path not in self._files]
        # The largest files come first, so that none of them is left for the end.
        paths.sort(key=self.site.size, reverse=True)
        pool = ThreadPoolExecutor(max_workers=min(os.cpu_count() or 1, _MAX_THREADS))
        try:
            self._pending = {path: pool.submit(self._read, path) for path in paths}
            yield
            # Keep the files that the caller has not asked for yet.
            for path in paths:
                self.get(path)
        finally:
            pool.shutdown(cancel_futures=True)
            self._pending = {}

    def examine(self, file: BinaryFile, question: Callable[..., Answer], *texts: str) -> Answer:
        """Read a file again, and return ``question(data, file.native, *texts)``.

        The answer must depend on nothing else, because a cache may keep it in place of the file.
        """
        return question(self.site.read(file.path), file.native, *texts)

    def constants(self, file: BinaryFile) -> bytes:
        """Return a file's string constants. This reads the file again."""
        return self.examine(file, _joined_constants)

    @cached_method
    def contains_text(self, file: BinaryFile, text: str) -> bool:
        """Tell whether a text is among a file's constants. This reads the file again."""
        return self.examine(file, _has_constant, text)

    @cached_method
    def capabilities(self, dist: Dist) -> dict[str, Capability]:
        """Return which decoders a distribution has."""
        found = capabilities(self.files(dist))
        unreadable = [path for path in self._paths_of(dist) if path in self.unreadable]
        if not unreadable:
            return found
        # A decoder that seems absent may be in a file that was not read.
        unknown = Capability("unknown", f"{self.site.label(unreadable[0])} could not be read")
        for name, capability in found.items():
            if capability.presence == "absent":
                found[name] = unknown
        return found

    def _mark_unreadable(self, path: str, reason: str) -> None:
        self.unreadable.setdefault(path, skipped_file(self.site, path, reason))

    def mark_mistagged(self, dist: Dist) -> None:
        """Record a wheel's libraries as unreadable if none is for a system that its tags name."""
        tagged_systems = {platform.system for platform in platforms_of(dist.platforms)}
        if not dist.wheel or not tagged_systems:
            return
        if self.files(dist):  # beside the right files, those of other systems do no harm
            return

        for file in dist.files:
            if not any(is_native(file, system) for system in SYSTEM_NAMES):
                continue
            path = self.site.path(dist, file)
            depend_on(path)
            system = self._system_of(path)
            if system is not None and system not in tagged_systems:
                found = SYSTEM_NAMES[system]
                wanted = SYSTEM_NAMES[dist.system]
                self._mark_unreadable(path, f"it is for {found}, but the wheel is for {wanted}")

    @cached_method
    def _paths_of(self, dist: Dist) -> list[str]:
        """Return the paths of a distribution's libraries and programs."""
        depend_on(f"dist:{dist.name}")
        programs = [file for file in dist.files if self._is_program(dist, file)]
        return [self.site.path(dist, file) for file in (*dist.native_files, *programs)]

    def _is_program(self, dist: Dist, file: str) -> bool:
        # A distribution may have thousands of files, so the name is tested before the content.
        if not _has_name_of_program(file, dist.system):
            return False
        path = self.site.path(dist, file)
        try:
            size = self.site.size(path)
        except OSError:
            return False
        return size >= _MIN_PROGRAM_SIZE and self._system_of(path) == dist.system

    def _system_of(self, path: str) -> System | None:
        """Return the system that a file is for, or None if it is not native or cannot be read."""
        try:
            return system_of(self.site.read_start(path, MAGIC_SIZE))
        except OSError:  # an archive keeps its own record of damage
            return None

    def _read(self, path: str) -> BinaryFile | None:
        """Read a file. If that fails, record the reason and return None."""
        try:
            return self._parse(path)
        except OSError as error:
            self._mark_unreadable(path, error.strerror or str(error))
        except MemoryError:
            self._mark_unreadable(path, "there is not enough memory to read the file")
        except FormatError as error:
            self._mark_unreadable(path, f"corrupt: {error}")
        except ReaderError as error:
            self._mark_unreadable(path, str(error))
        return None

    def _parse(self, path: str) -> BinaryFile | None:
        """Parse a file, or return None if it is sound but no native file for its system."""
        data = self.site.read(path)
        owner = self.site.owner(path)
        wanted_system = HOST
        if owner:
            wanted_system = owner.system
        elif path_in_root(path):
            wanted_system = "linux"
        found_system = system_of(data)
        if found_system is None:
            if _is_text_link(data, wanted_system):
                return None
        elif found_system != wanted_system:
            # A wheel for several systems may carry the files of the others under any name.
            return None
        return read_binary(data, path, self.site.label(path), owner)


def _joined_constants(data: Buffer, native: NativeFile) -> bytes:
    return b"\0".join(data[start:end] for start, end in native.constants)


def _has_constant(data: Buffer, native: NativeFile, text: str) -> bool:
    return StringConstants(data, native.constants).contains(os.fsencode(text))


def _has_name_of_program(file: str, system: System) -> bool:
    if system == "windows":
        return file.lower().endswith(".exe")
    # A program has no suffix, or ends in a version, as ``python3.11`` does.
    name = file.rpartition("/")[2]
    if "." in name and name[-1].isalpha():
        return False
    return not is_native(file, system)


def _is_text_link(data: Buffer, system: System) -> bool:
    """Tell whether a ``.so`` is a linker script, or a symlink that a zip tool saved as text."""
    if len(data) > _MAX_TEXT_LINK_SIZE:
        return False
    text = bytes(data).decode("latin-1").strip()
    if "INPUT" in text or "GROUP" in text:  # the commands of a linker script
        return True
    return is_native(text, system)


def skipped_file(site: Site, path: str, reason: str) -> Skipped:
    """Describe a file that cannot be read. A wheel's member is named together with the wheel."""
    label = site.label(path)
    owner = site.owner(path)
    if owner is not None and owner.wheel:
        label = f"{owner.wheel}: {label}"
    return Skipped(label, reason)
