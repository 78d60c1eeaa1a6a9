"""Look for single texts among the string constants of an object."""

from __future__ import annotations

import re
from dataclasses import dataclass

from wheelguard.binary.native_file import Buffer, Ranges

_EXCERPT_SIZE = 256


@dataclass(frozen=True)
class StringConstants:
    """The bytes of a file, and the ranges in which the file keeps its string constants.

    Each call searches all the ranges, so callers ask only what they need to know.
    """

    data: Buffer
    ranges: Ranges

    def contains(self, text: bytes) -> bool:
        """Tell whether a text is among the constants."""
        return self._offset_of(text) is not None

    def excerpt(self, text: bytes) -> bytes:
        """Return a text with the bytes that follow it, or no bytes if the file lacks the text."""
        offset = self._offset_of(text)
        if offset is None:
            return b""
        return bytes(self.data[offset : offset + _EXCERPT_SIZE])

    def has_match(self, pattern: re.Pattern[bytes]) -> bool:
        """Tell whether a regular expression matches anywhere. That is much slower than a text."""
        return any(pattern.search(self.data, start, end) for start, end in self.ranges)

    def _offset_of(self, text: bytes) -> int | None:
        for start, end in self.ranges:
            offset = self.data.find(text, start, end)
            if offset >= 0:
                return offset
        return None
