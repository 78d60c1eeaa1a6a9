"""Cache the report of a scan until a file that the scan looked at changes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import cast

from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.storage.codecs import READ_ERRORS, codec_for
from wheelguard.commands.scan.storage.tables import ReadTables, WrittenTables
from wheelguard.host.cache import files_under, stamp
from wheelguard.model import Report

#: The stamps of the files that a scan has looked for, and its report.
_STAMPS_AND_REPORT = codec_for(tuple[dict[str, str], Report])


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
        self._file = CacheFile("scans", key, [*files, *search_path, *files_under(roots)])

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


def _has_packages(root: str) -> bool:
    """Tell whether distributions are installed in an entry of ``sys.path``."""
    if root.endswith(("-packages", ".egg")):
        return True
    try:
        return any(name.endswith("-info") for name in os.listdir(root))
    except OSError:
        return False
