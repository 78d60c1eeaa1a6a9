"""One file of the scan's cache, with the checks that tell whether it still counts.

A file counts as unchanged while its inode, size and both times are. The kernel sets the change
time on every write, so restoring a file's date does not hide a change.

Teams share caches, so a file of the cache holds only data, and is checked as it is read.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import re
import zlib
from collections.abc import Callable, Iterable
from typing import Literal

from wheelguard.commands.scan.code_state import code_state
from wheelguard.commands.scan.storage.tables import UnfitDataError
from wheelguard.host.cache import cache_folder, stamp
from wheelguard.host.disk import replacing

CacheKind = Literal["scans", "steps"]

#: Whole reports are small. The results of the single steps take megabytes.
_MOST_ENTRIES: dict[CacheKind, int] = {"scans": 200, "steps": 20}
#: The first line of a damaged file may have any length.
_LONGEST_HEADER = 200
#: The name of an entry, or of a draft that a killed scan has left.
_OWN_NAME = re.compile(r"[0-9a-f]{64}$|\.wheelguard-")

logger = logging.getLogger(__name__)


class CacheFile:
    """A file of the cache. It counts only while the code and ``paths`` are as at its creation.

    Its first line has a hash of their state, and a checksum of the content that follows.
    """

    def __init__(self, kind: CacheKind, key: object, paths: Iterable[str] = ()) -> None:
        self.stamps = {path: stamp(path) for path in paths}
        state = "\0".join([code_state(), *self.stamps.keys(), *self.stamps.values()])
        self._state = _sha256(state.encode(errors="surrogatepass")).encode()
        self._path = cache_folder(kind) / _sha256(ascii(key).encode())
        self._most_entries = _MOST_ENTRIES[kind]

    def load(self) -> bytes | None:
        """Return the content, or None if it is missing, damaged or out of date."""
        try:
            if not self._path.is_file():  # opening a pipe would wait for ever
                return None
            with self._path.open("rb") as file:
                header = file.readline(_LONGEST_HEADER)
                if not header.startswith(self._state):
                    return None
                content = file.read()
        except OSError:
            return None
        if header != self._header_for(content):
            return None
        # The entries with the oldest dates are the first to be removed.
        with contextlib.suppress(OSError):
            os.utime(self._path)
        return content

    def store(self, make_content: Callable[[], bytes]) -> None:
        """Save the content, and remove the entries that were not used for longest."""
        try:
            content = make_content()
        except UnfitDataError as error:
            logger.debug("the results were not cached: %s", error)
            return

        # A scan must work without its cache, on a full or read-only disk too.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(self._path) as file:
                file.write(self._header_for(content))
                file.write(content)
            # The folder may be a link to one that has other files too.
            entries = [path for path in self._path.parent.iterdir() if _OWN_NAME.match(path.name)]
            entries.sort(key=os.path.getmtime)
            for old_entry in entries[: -self._most_entries]:
                old_entry.unlink()

    def _header_for(self, content: bytes) -> bytes:
        # The checksum covers the name too, so the content of another entry is not taken.
        checksum = zlib.crc32(content, zlib.crc32(self._path.name.encode()))
        return self._state + f" {checksum}\n".encode()


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
