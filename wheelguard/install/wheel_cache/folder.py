"""The folder of the cache that has an entry for each wheel."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Collection
from datetime import timedelta
from pathlib import Path

from wheelguard.environment.fetched_files import WheelContents
from wheelguard.host.disk import replacing
from wheelguard.host.limits import GB
from wheelguard.install.wheel_cache import packed_texts
from wheelguard.install.wheel_cache.kept_wheel import TEXTS_FILE, KeptWheel
from wheelguard.install.wheel_cache.packed_texts import DamagedEntryError, PackedTexts

_MOST_BYTES = 1 * GB
#: CI saves and restores the whole folder, so it should not fill up with earlier releases.
_LONGEST_UNUSED = timedelta(days=14)
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}")


class WheelCache:
    """Finds and adds entries. An ``identity`` is plain data that stands for one wheel's files."""

    def __init__(self, folder: Path, code_state: str, details: Collection[str] = ()) -> None:
        """``code_state`` stands for the code that reads the wheels, and is part of each key.

        ``details`` name what this scan reads beyond the least, such as the hashes of the files.
        """
        self._details = details
        self._folder = folder
        self._code_state = code_state

    def find(
        self, name: str, identity: object, fetch: Callable[[], WheelContents]
    ) -> KeptWheel | None:
        """Return a wheel if it is in the cache. ``fetch`` is called if the entry is not enough."""
        entry = self._entry_for(name, identity)
        texts = _texts_in(entry)
        if texts is None:
            return None
        wheel = KeptWheel(name, entry, texts, fetch)
        # The scan would need most of such wheels, and uv is much faster if it gets all at once.
        if any(wheel.answer(detail) is None for detail in self._details):
            return None
        return wheel

    def add(self, identity: object, wheel: WheelContents) -> KeptWheel:
        """Store a wheel that has been fetched, unless it is in the cache already."""
        entry = self._entry_for(wheel.name, identity)
        if _texts_in(entry) is None:
            # A scan must work without its cache, on a full or read-only disk too.
            with contextlib.suppress(OSError):
                entry.mkdir(parents=True, exist_ok=True)
                with replacing(entry / TEXTS_FILE) as file:
                    packed_texts.write(file, wheel, entry.name)
        kept = KeptWheel(wheel.name, entry, wheel, lambda: wheel)
        for detail in self._details:
            kept.keep_answer(detail, b"")
        return kept

    def trim(self, in_use: Collection[str]) -> None:
        """Remove the entries that were not used for long, and more until the rest fit the limit."""
        # Another scan may remove entries at the same time.
        with contextlib.suppress(OSError):
            # The folder may be a link to one that has other files too.
            entries = [path for path in self._folder.iterdir() if _ENTRY_NAME.fullmatch(path.name)]
            entries.sort(key=os.path.getmtime, reverse=True)
            oldest_kept = time.time() - _LONGEST_UNUSED.total_seconds()
            total = 0
            for entry in entries:
                total += sum(file.stat().st_size for file in os.scandir(entry))
                if entry.name in in_use:
                    continue
                if total > _MOST_BYTES or entry.stat().st_mtime < oldest_kept:
                    shutil.rmtree(entry, ignore_errors=True)

    def _entry_for(self, name: str, identity: object) -> Path:
        text = ascii((name, identity, self._code_state))
        return self._folder / hashlib.sha256(text.encode()).hexdigest()


def _texts_in(entry: Path) -> PackedTexts | None:
    """Open an entry's texts, and mark the entry as used. None if it is missing or damaged."""
    try:
        texts = PackedTexts(entry / TEXTS_FILE, entry.name)
    except DamagedEntryError:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return texts
