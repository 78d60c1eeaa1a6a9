"""Change a file's text, and keep its encoding, its byte order mark and its line ends."""

from __future__ import annotations

import codecs
import difflib
import re

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",  # it starts like the mark of UTF-16, so it comes first
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


class TextFile:
    """The contents of a file, as text whose lines end in a line feed."""

    def __init__(self, data: bytes) -> None:
        self._mark = next((mark for mark in _BYTE_ORDER_MARKS if data.startswith(mark)), b"")
        self._encoding = _BYTE_ORDER_MARKS.get(self._mark, "utf-8")
        # The bytes of another encoding, as in a comment in Latin-1, pass through unchanged.
        self._written = data[len(self._mark) :].decode(self._encoding, "surrogateescape")
        self.text = self._written.replace("\r\n", "\n")

    def encode(self, text: str) -> bytes:
        """Return the bytes for a new text. A line that has not changed keeps its own end."""
        ends_of_windows = self._written.count("\r\n")
        if ends_of_windows == self._written.count("\n") > 0:
            text = text.replace("\n", "\r\n")
        elif ends_of_windows:
            text = self._with_mixed_ends(text)
        return self._mark + text.encode(self._encoding, "surrogateescape")

    def _with_mixed_ends(self, text: str) -> str:
        written_lines = _LINE.findall(self._written)
        lines = _LINE.findall(text)
        matcher = difflib.SequenceMatcher(None, _LINE.findall(self.text), lines)
        for old, new, size in matcher.get_matching_blocks():
            lines[new : new + size] = written_lines[old : old + size]
        return "".join(lines)
