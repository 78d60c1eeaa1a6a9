"""One wheel in the cache. The wheel itself is fetched only if the cache lacks what is asked for."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import threading
from collections.abc import Callable
from pathlib import Path

from wheelguard.binary.native_file import Buffer
from wheelguard.environment.fetched_files import WheelContents
from wheelguard.host.deflate import fast_zlib
from wheelguard.host.disk import replacing
from wheelguard.install.wheel_cache.packed_texts import DamagedEntryError, PackedTexts

TEXTS_FILE = "texts"
_FASTEST = 1

logger = logging.getLogger(__name__)


class KeptWheel(WheelContents):
    """A wheel's texts, and the answers to the questions that were asked about its other files."""

    def __init__(
        self,
        name: str,
        folder: Path,
        files: PackedTexts | WheelContents,
        fetch: Callable[[], WheelContents],
    ) -> None:
        """``files`` is the wheel itself if this scan has fetched it already."""
        self.name = name
        self.key = folder.name
        self.sizes = files.sizes
        self._folder = folder
        self._files = files
        self._fetch = fetch
        self._fetching = threading.Lock()

    def read(self, file: str, size: int | None = None) -> bytes:
        try:
            content = self._files.read(file, size)
        except DamagedEntryError:
            # The next scan then writes the file again.
            with contextlib.suppress(OSError):
                (self._folder / TEXTS_FILE).unlink()
            content = None
        if content is None:
            return self._whole_wheel(file).read(file, size)
        return content

    def map(self, file: str) -> Buffer:
        if isinstance(self._files, PackedTexts):
            with contextlib.suppress(DamagedEntryError):
                content = self._files.read(file)
                if content is not None:
                    return content
        return self._whole_wheel(file).map(file)

    def _whole_wheel(self, wanted_file: str) -> WheelContents:
        with self._fetching:  # threads read ahead
            if isinstance(self._files, PackedTexts):
                logger.debug("fetching %s, because the cache lacks %s", self.name, wanted_file)
                self._files = self._fetch()
            return self._files

    def answer(self, question: object) -> bytes | None:
        """Return what :meth:`keep_answer` has stored, or None if that is missing or damaged."""
        path = self._path_for(question)
        try:
            if not path.is_file():  # opening a pipe would wait for ever
                return None
            content = fast_zlib.decompress(path.read_bytes())
        except (OSError, fast_zlib.error):
            return None
        label = self._label_for(path)
        return content.removeprefix(label) if content.startswith(label) else None

    def keep_answer(self, question: object, answer: bytes) -> None:
        """Store the answer to a question, which is plain data, if the disk allows that."""
        path = self._path_for(question)
        packed = fast_zlib.compress(self._label_for(path) + answer, _FASTEST)
        with contextlib.suppress(OSError), replacing(path) as file:
            file.write(packed)

    def _path_for(self, question: object) -> Path:
        return self._folder / hashlib.sha256(ascii(question).encode()).hexdigest()

    def _label_for(self, path: Path) -> bytes:
        """Return the start of an answer, so that a file under another's name is not taken."""
        return f"{self.key}/{path.name}\n".encode()
