"""A catalog that keeps what it reads from a fetched wheel in the cache, and looks there first."""

from __future__ import annotations

import contextlib
import functools
import logging
import typing
from collections.abc import Callable
from typing import Any, cast

from wheelguard.binary.native_file import FormatError
from wheelguard.commands.scan.storage.codecs import READ_ERRORS, Codec, codec_for
from wheelguard.commands.scan.storage.native_records import read_record, record_document
from wheelguard.commands.scan.storage.tables import ReadTables, UnfitDataError, WrittenTables
from wheelguard.environment.fetched_files import FetchedFiles
from wheelguard.install.wheel_cache.kept_wheel import KeptWheel
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Answer, Catalog

#: The answer for a file that is sound, but no native file for its system.
_NOT_NATIVE = b""
#: The start of the answer for a malformed file. The reason follows.
_MALFORMED = b"malformed: "

logger = logging.getLogger(__name__)


class KeepingCatalog(Catalog):
    """With this catalog, a scan needs a wheel's native files only the first time."""

    def examine(self, file: BinaryFile, question: Callable[..., Answer], *texts: str) -> Answer:
        wheel = self._wheel_with(file.path)
        if wheel is None:
            return super().examine(file, question, *texts)

        key = (self._reading_of(file.path), question.__module__, question.__qualname__, texts)
        codec = _answer_codec(question)
        if document := wheel.answer(key):
            with contextlib.suppress(*READ_ERRORS):
                stored = ReadTables(document)
                return cast(Answer, codec.read(stored.root, stored))

        answer = super().examine(file, question, *texts)
        tables = WrittenTables()
        wheel.keep_answer(key, tables.document(codec.write(answer, tables)))
        return answer

    def _parse(self, path: str) -> BinaryFile | None:
        wheel = self._wheel_with(path)
        if wheel is None:
            return super()._parse(path)

        key = self._reading_of(path)
        document = wheel.answer(key)
        if document == _NOT_NATIVE:
            return None
        if document and document.startswith(_MALFORMED):
            raise FormatError(document.removeprefix(_MALFORMED).decode(errors="replace"))
        if document:
            with contextlib.suppress(*READ_ERRORS):
                return read_record(document, path, self.site.label(path), self.site.owner(path))

        # Other errors, such as a lack of memory, may not come again, so they are not kept.
        try:
            file = super()._parse(path)
        except FormatError as error:
            wheel.keep_answer(key, _MALFORMED + str(error).encode(errors="backslashreplace"))
            raise
        try:
            wheel.keep_answer(key, record_document(file) if file else _NOT_NATIVE)
        except UnfitDataError as error:
            logger.debug("%s was not cached: %s", path, error)
        return file

    def _wheel_with(self, path: str) -> KeptWheel | None:
        files = self.site.access
        found = files.wheel_with(path) if isinstance(files, FetchedFiles) else None
        if found is None:
            return None
        wheel, _file = found
        return wheel if isinstance(wheel, KeptWheel) else None

    def _reading_of(self, path: str) -> object:
        """Return all that the record of a file depends on, besides the wheel and the code."""
        owner = self.site.owner(path)
        return path, owner.platform if owner else None


@functools.cache
def _answer_codec(question: Callable[..., Any]) -> Codec:
    return codec_for(typing.get_type_hints(question)["return"])
