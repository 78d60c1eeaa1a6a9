"""Cache the results of a scan until a file that the scan looked at changes.

A file counts as unchanged while its inode, size and both times are. The kernel sets the change
time on every write, so restoring a file's date does not hide a change.

Teams share caches, so a file of the cache holds only data, and is checked as it is read.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import logging
import os
import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, cast

import wheelguard
from wheelguard.commands.scan.storage.codecs import READ_ERRORS, codec_for
from wheelguard.commands.scan.storage.tables import ReadTables, UnfitDataError, WrittenTables
from wheelguard.host.cache import cache_folder, stamp
from wheelguard.host.disk import draft_of
from wheelguard.inventory.signature import own_signatures
from wheelguard.model import Report

CacheKind = Literal["scans", "steps"]

#: Whole reports are small. The results of the single steps take megabytes.
_MOST_ENTRIES: dict[CacheKind, int] = {"scans": 200, "steps": 20}
#: The first line of a damaged file may have any length.
_LONGEST_HEADER = 200
#: The name of an entry, or of a draft that a killed scan has left.
_OWN_NAME = re.compile(r"[0-9a-f]{64}$|\.wheelguard-")
#: The stamps of the files that a scan has looked for, and its report.
_STAMPS_AND_REPORT = codec_for(tuple[dict[str, str], Report])

logger = logging.getLogger(__name__)


class CacheFile:
    """A file of the cache. It counts only while some files are as they were at its creation.

    Its first line has a hash of those files' stamps, and a checksum of the content that follows.
    """

    def __init__(self, kind: CacheKind, key: object, paths: Iterable[str] = ()) -> None:
        self.stamps = {path: stamp(path) for path in (*_files_behind_every_result(), *paths)}
        lines = [f"{path} {file_stamp}" for path, file_stamp in self.stamps.items()]
        # The signatures count as they were read, since their files may have changed since then.
        lines.append(ascii(own_signatures().signatures))
        self._state = _sha256(os.fsencode("\n".join(lines))).encode()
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
        return content if header == self._header_for(content) else None

    def store(self, make_content: Callable[[], bytes]) -> None:
        """Save the content, and remove the oldest entries."""
        try:
            content = make_content()
        except UnfitDataError as error:
            logger.debug("the results were not cached: %s", error)
            return

        # A scan must work without its cache, on a full or read-only disk too.
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(self._path) as draft:
                # A link with the draft's name must not lead the write to another file.
                with draft.open("xb") as file:
                    file.write(self._header_for(content))
                    file.write(content)
                draft.replace(self._path)
            # The folder may be a link to one that has other files too.
            entries = [path for path in self._path.parent.iterdir() if _OWN_NAME.match(path.name)]
            entries.sort(key=os.path.getmtime)
            for old_entry in entries[: -self._most_entries]:
                old_entry.unlink()

    def _header_for(self, content: bytes) -> bytes:
        # The checksum covers the name too, so the content of another entry is not taken.
        checksum = zlib.crc32(content, zlib.crc32(self._path.name.encode()))
        return self._state + f" {checksum}\n".encode()


class CachedReport:
    """One cached report. Create it before the scan, so that changes during the scan count."""

    def __init__(
        self,
        key: object,
        files: Sequence[str],
        search_path: Sequence[str],
        stamp_of: Callable[[str], str] = stamp,
    ) -> None:
        self._stamp_of = stamp_of
        roots = [root for root in search_path if _has_packages(root)]
        self._file = CacheFile("scans", key, [*files, *search_path, *_files_under(roots)])

    def for_steps(self, key: object) -> CacheFile:
        """Return the file for the results of single steps, which outlast a change of a package."""
        file = CacheFile("steps", key)
        # The steps reuse these stamps. The file's own state is fixed already, and ignores them.
        file.stamps.update(self._file.stamps)
        return file

    def load(self) -> Report | None:
        """Return the report, or None if it is missing, damaged or out of date."""
        content = self._file.load()
        if not content:
            return None
        try:
            tables = ReadTables(content)
            seen, report = _STAMPS_AND_REPORT.read(tables.root, tables)
        except READ_ERRORS:
            return None
        if any(self._stamp_of(path) != old_stamp for path, old_stamp in seen.items()):
            return None
        return cast(Report, report)

    def store(self, report: Report, seen: Mapping[str, str]) -> None:
        """Save a report if possible. ``seen`` has a stamp for each file that was looked for."""
        self._file.store(lambda: _report_document(report, seen))


def _report_document(report: Report, seen: Mapping[str, str]) -> bytes:
    tables = WrittenTables()
    return tables.document(_STAMPS_AND_REPORT.write((seen, report), tables))


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _files_behind_every_result() -> list[str]:
    """List wheelguard's own files, auditwheel and LIEF."""
    paths = _files_under([os.path.dirname(wheelguard.__file__)])
    # Another release of auditwheel has other manylinux policies, and a newer LIEF reads the files
    # that were skipped without it.
    for name in ("auditwheel", "lief"):
        spec = importlib.util.find_spec(name)
        if spec and spec.origin:
            paths.append(spec.origin)
    return paths


def _has_packages(root: str) -> bool:
    """Tell whether distributions are installed in an entry of ``sys.path``."""
    if root.endswith(("-packages", ".egg")):
        return True
    try:
        return any(name.endswith("-info") for name in os.listdir(root))
    except OSError:
        return False


def _files_under(roots: Iterable[str]) -> list[str]:
    """List every file except bytecode, which imports write and a scan never reads."""
    paths = []
    folders = deque(roots)
    while folders:
        # The type of a scandir entry is known without a stat, which matters for a large site.
        try:
            for entry in sorted(os.scandir(folders.popleft()), key=lambda entry: entry.name):
                if not entry.is_dir(follow_symlinks=False):
                    paths.append(entry.path)
                elif entry.name != "__pycache__":
                    folders.append(entry.path)
        except OSError:
            continue  # a scan cannot read this folder either
    return paths
