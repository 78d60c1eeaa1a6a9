"""Cache the results of a scan until a file that the scan looked at changes.

A file counts as unchanged while its inode, size and both times are. The kernel sets the change
time on every write, so restoring a file's date does not hide a change.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import wheelguard
from wheelguard.host.cache import cache_folder, stamp
from wheelguard.host.disk import draft_of
from wheelguard.model import Report, as_document, from_document

#: Whole reports are small. The results of the single steps take megabytes.
_MOST_ENTRIES = {"scans": 200, "steps": 20}


class CacheFile:
    """A file of the cache. It counts only while some files are as they were at its creation."""

    def __init__(self, kind: str, key: object, paths: Iterable[str] = ()) -> None:
        policies = importlib.util.find_spec("auditwheel")
        own = _tree([os.path.dirname(wheelguard.__file__)])
        paths = [*own, "/etc/ld.so.cache", (policies and policies.origin) or "", *paths]
        self.stamps = {path: stamp(path) for path in paths}
        self._state = _hash(os.fsencode("\n".join(map(" ".join, self.stamps.items()))))
        self._path = cache_folder(kind) / _hash(ascii(key).encode())
        self._most_entries = _MOST_ENTRIES[kind]

    def load(self) -> bytes | None:
        """Return the content, or None if it is missing, damaged or out of date."""
        try:
            with self._path.open("rb") as file:
                state, checksum = file.readline(200).partition(b" ")[::2]
                content = file.read() if state == self._state.encode() else b""
        except OSError:
            return None
        return content if checksum == self._checksum(content) else None

    def store(self, content: bytes) -> None:
        """Save the content if possible."""
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(self._path) as draft:
                draft.write_bytes(f"{self._state} ".encode() + self._checksum(content) + content)
                draft.replace(self._path)
            entries = sorted(self._path.parent.iterdir(), key=os.path.getmtime)
            for old in entries[: -self._most_entries]:
                old.unlink()

    def _checksum(self, content: bytes) -> bytes:
        return f"{zlib.crc32(content, zlib.crc32(self._path.name.encode()))}\n".encode()


class CachedReport:
    """One cached report. Create it before the scan, so that changes during the scan count."""

    def __init__(self, key: object, files: Sequence[str], search_path: Sequence[str]) -> None:
        roots = [root for root in search_path if _has_packages(root)]
        self._file = CacheFile("scans", key, [*files, *search_path, *_tree(roots)])

    def for_steps(self, key: object) -> CacheFile:
        """Return the file for the results of single steps, which outlast a change of a package."""
        file = CacheFile("steps", key)
        file.stamps.update(self._file.stamps)
        return file

    def load(self) -> Report | None:
        """Return the report, or None if it is missing, damaged or out of date."""
        if not (content := self._file.load()):
            return None
        seen, document = json.loads(content)
        if any(stamp(path) != before for path, before in seen.items()):
            return None
        return from_document(document)

    def store(self, report: Report, seen: Mapping[str, str]) -> None:
        """Save a report if possible. ``seen`` has a stamp for each file that was looked for."""
        self._file.store(json.dumps([seen, as_document(report)]).encode())


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _has_packages(root: str) -> bool:
    with contextlib.suppress(OSError):
        is_site = root.endswith(("-packages", ".egg"))
        return is_site or any(name.endswith("-info") for name in os.listdir(root))
    return False


def _tree(folders: list[str]) -> Iterator[str]:
    """Yield every file except bytecode, which imports write and a scan never reads."""
    for folder in folders:
        with contextlib.suppress(OSError):
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                if not entry.is_dir(follow_symlinks=False):
                    yield entry.path
                elif entry.name != "__pycache__":
                    folders.append(entry.path)
