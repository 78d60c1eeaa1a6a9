"""Read and cache the native files that an analysis needs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from wheelguard.binary.magic import system_of
from wheelguard.binary.native_file import Buffer, FormatError, ReaderError, System
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.platforms import HOST, SYSTEM_NAMES, platforms_of
from wheelguard.environment.site import Site
from wheelguard.host.memo import cached_method, depend_on
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.capabilities import Capability, capabilities
from wheelguard.inventory.detect import read_binary
from wheelguard.model import Skipped

_MIN_PROGRAM_SIZE = 8192
_MAX_THREADS = 4


class Catalog:
    """Reads files on demand, and remembers those that it could not read."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.unreadable: dict[str, Skipped] = {}
        self._files: dict[str, BinaryFile | None] = {}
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
        return list(filter(None, map(self.get, self._paths_of(dist))))

    def size_of(self, dist: Dist) -> int:
        """Return the total size of a distribution's libraries."""
        return sum(self.site.size(self.site.path(dist, file)) for file in dist.native_files)

    @contextlib.contextmanager
    def reading_ahead(self, dists: Sequence[Dist]) -> Iterator[None]:
        """Read the distributions' files in background threads, the largest first."""
        paths = [path for dist in dists for path in self._paths_of(dist)]
        paths = [path for path in paths if path not in self._files]
        paths.sort(key=self.site.size, reverse=True)
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS))
        try:
            self._pending = {path: pool.submit(self._read, path) for path in paths}
            yield
            for path in paths:
                self.get(path)
        finally:
            pool.shutdown(cancel_futures=True)
            self._pending = {}

    def constants(self, file: BinaryFile) -> bytes:
        """Return a file's string constants. This reads the file again."""
        data = self.site.read(file.path)
        return b"\0".join(data[start:end] for start, end in file.native.constants)

    @cached_method
    def contains_text(self, file: BinaryFile, text: str) -> bool:
        """Tell whether a text is among a file's constants. This reads the file again."""
        data, wanted = self.site.read(file.path), os.fsencode(text)
        return any(data.find(wanted, *span) >= 0 for span in file.native.constants)

    @cached_method
    def capabilities(self, dist: Dist) -> dict[str, Capability]:
        """Return which decoders a distribution has."""
        found = capabilities(self.files(dist))
        if unreadable := [path for path in self._paths_of(dist) if path in self.unreadable]:
            unknown = Capability("unknown", f"{self.site.label(unreadable[0])} could not be read")
            return {k: unknown if v.presence == "absent" else v for k, v in found.items()}
        return found

    def mark_unreadable(self, path: str, reason: str) -> None:
        """Record that a file cannot be read."""
        label, owner = self.site.label(path), self.site.owner(path)
        where = f"{owner.wheel}: {label}" if owner and owner.wheel else label
        self.unreadable.setdefault(path, Skipped(where, reason))

    def mark_mistagged(self, dist: Dist) -> None:
        """Record the libraries of a wheel that has none for the systems of its tags."""
        tagged = {each.system for each in platforms_of(dist.platforms)}
        if not (dist.wheel and tagged) or self.files(dist):
            return
        for file in dist.files:
            if not any(is_native(file, system) for system in SYSTEM_NAMES):
                continue
            depend_on(path := self.site.path(dist, file))
            with contextlib.suppress(OSError):  # the archive keeps its own record of damage
                system = system_of(self.site.read_start(path, 4))
                if system and system not in tagged:
                    found, wanted = SYSTEM_NAMES[system], SYSTEM_NAMES[dist.system]
                    self.mark_unreadable(path, f"it is for {found}, but the wheel is for {wanted}")

    @cached_method
    def _paths_of(self, dist: Dist) -> list[str]:
        depend_on(f"dist:{dist.name}")
        libraries = [self.site.path(dist, file) for file in dist.native_files]
        return libraries + [
            self.site.path(dist, f) for f in dist.files if self._is_program(dist, f)
        ]

    def _is_program(self, dist: Dist, file: str) -> bool:
        suffix = file.rpartition("/")[2].partition(".")[2]
        if dist.system == "windows":
            if not file.lower().endswith(".exe"):
                return False
        elif suffix[-1:].isalpha() or is_native(file, dist.system):  # no suffix, or a version
            return False
        path = self.site.path(dist, file)
        try:
            is_large = self.site.size(path) >= _MIN_PROGRAM_SIZE
            return is_large and system_of(self.site.read_start(path, 4)) == dist.system
        except OSError:
            return False

    def _read(self, path: str) -> BinaryFile | None:
        try:
            data, owner = self.site.read(path), self.site.owner(path)
            system = owner.system if owner else HOST
            # A wheel for several systems may carry the files of the others under any name.
            if system_of(data) not in (system, None) or _is_text_link(data, system):
                return None
            return read_binary(data, path, self.site.label(path), owner)
        except OSError as error:
            self.mark_unreadable(path, error.strerror or str(error))
        except MemoryError:
            self.mark_unreadable(path, "there is not enough memory to read the file")
        except FormatError as error:
            self.mark_unreadable(path, f"corrupt: {error}")
        except ReaderError as error:
            self.mark_unreadable(path, str(error))
        return None


def _is_text_link(data: Buffer, system: System) -> bool:
    """Tell whether a ``.so`` is a linker script, or a symlink that a zip tool saved as text."""
    if len(data) > 1024 or system_of(data):
        return False
    text = bytes(data).decode("latin-1").strip()
    return "INPUT" in text or "GROUP" in text or is_native(text, system)
