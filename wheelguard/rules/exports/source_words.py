"""The names that a distribution's Python sources and headers mention.

``scan`` has no time to parse every source, as ``name_lookups`` does for ``repair``. So this module
works on bytes, with regular expressions, and parses single lines only.
"""

from __future__ import annotations

import contextlib
import re
import string
from collections.abc import Iterable
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.rules.exports import name_lookups
from wheelguard.rules.exports.name_lookups import CDEF_CALL

#: The limit for all sources together, and again for all headers.
_MOST_BYTES = 8 << 20
#: The bytes of a line that are parsed: at most this many, and at most half of them before a match.
_LONGEST_LINE = 400
#: The bytes before a string that are enough to tell whether the string is a docstring.
_DOCSTRING_CONTEXT = 40

_WORD_BYTES = f"{string.ascii_letters}{string.digits}_".encode()
#: A table for ``bytes.translate`` that turns all other bytes into spaces.
_ONLY_WORDS = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256))
_C_COMMENT = re.compile(rb"/(?:/[^\n]*|\*[^*]*(?:\*(?!/)[^*]*)*)")
_BEFORE_DOCSTRING = re.compile(rb":\r?\n\s+r?\Z")
#: A string that starts a computed name. The pattern is for reversed text, because it then starts
#: with a fixed byte, which makes the search quick.
_PREFIX_REVERSED = re.compile(rb"""_(?<=["'%{]_)(\w+[A-Za-z])["']""")
_QUOTED_WORD = re.compile(rb"""["'](\w+)["']""")
#: After a module's name: its ``__file__``, or the rest of its file's name in a string.
_MODULE_FILE = rb"""(\.__file__|\.so|\.cpython|\.abi3|[*.]*["'*{%])"""


class UnreadSourcesError(Exception):
    """The sources or the headers are too large, or one of them cannot be read."""


class SourceWords:
    """Reads each kind of file when it is first needed. May raise ``UnreadSourcesError``."""

    def __init__(self, dist: Dist, site: Site) -> None:
        self._dist = dist
        self._site = site
        #: The kinds of file that are over the limit, by their suffixes.
        self._too_large: set[tuple[str, ...]] = set()

    @cached_property
    def declared(self) -> set[str]:
        """The words in the headers, outside comments."""
        headers = self._read(name_lookups.HEADERS)
        return _words(_C_COMMENT.sub(b" ", header) for header in headers)

    @cached_property
    def mentioned(self) -> set[str]:
        """The words that Python code could pass to ctypes or cffi."""
        words = _words(self._sources)
        if self._uses_cdef:
            # cffi may be given the text of the headers.
            words |= self.declared
        return words

    @cached_property
    def quoted(self) -> set[str]:
        """The strings of one word. Native code may be given such a string to look up."""
        words: set[bytes] = set()
        for source in self._sources:
            words.update(_QUOTED_WORD.findall(source))
        return {word.decode() for word in words}

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """The strings such as ``"mine_"``, from which Python code may compute a symbol's name."""
        prefixes = set()
        for source in self._sources:
            for reversed_word in _PREFIX_REVERSED.findall(source[::-1]):
                prefixes.add(reversed_word[::-1].decode() + "_")
        return tuple(prefixes)

    def unpack(self) -> None:
        """Read the sources and the headers now, so that a wheel's damaged members are noticed."""
        for suffixes in ((".py",), name_lookups.HEADERS):
            with contextlib.suppress(UnreadSourcesError):
                self._read(suffixes)

    def may_open(self, file: BinaryFile) -> bool:
        """Tell whether ctypes or cffi may reach a file, perhaps as another file's dependency."""
        if not file.is_extension:
            return bool(self._sources_that_open)
        module = file.name.partition(".")[0].encode(errors="replace")
        module_file = re.compile(re.escape(module) + _MODULE_FILE)
        return any(module_file.search(source) for source in self._sources_that_open)

    def names_file(self, file: BinaryFile) -> bool:
        """Tell whether the sources mention a library's file."""
        short_name = stem(file.name).encode(errors="replace")
        return any(short_name in source for source in self._sources)

    def looked_up(self, names: Iterable[str]) -> set[str]:
        """Return those of some names that are used as symbols, and are not merely mentioned."""
        candidates = self.mentioned.intersection(names)
        if not candidates:
            return set()

        used: set[str] = set()
        if self._uses_cdef:
            used |= self.declared & candidates
        alternatives = "|".join(sorted(candidates)).encode()
        attribute_or_string = re.compile(rb"""[."'](?:%s)\b""" % alternatives)
        for source in self._sources:
            if CDEF_CALL in source:
                used |= _words([source])
            for match in attribute_or_string.finditer(source):
                used |= name_lookups.symbols_in(_line_around(match))
        return used & candidates

    @cached_property
    def _whole_sources(self) -> list[bytes]:
        return self._read((".py",))

    @cached_property
    def _sources(self) -> list[bytes]:
        return [_without_docstrings(source) for source in self._whole_sources]

    @cached_property
    def _sources_that_open(self) -> list[bytes]:
        sources = []
        # Removing the docstrings is slow, and it never makes a new word.
        for whole in filter(name_lookups.opens_libraries, self._whole_sources):
            source = _without_docstrings(whole)
            if name_lookups.opens_libraries(source):
                sources.append(source)
        return sources

    @cached_property
    def _uses_cdef(self) -> bool:
        return any(CDEF_CALL in source for source in self._sources)

    def _read(self, suffixes: tuple[str, ...]) -> list[bytes]:
        """Return the contents of the distribution's files that have one of some suffixes."""
        if suffixes in self._too_large:
            raise UnreadSourcesError
        paths = []
        total_size = 0
        for file in self._dist.files:
            if not file.endswith(suffixes):
                continue
            path = self._site.path(self._dist, file)
            size = self._site.size(path)
            total_size += size
            if total_size > _MOST_BYTES:
                self._too_large.add(suffixes)
                raise UnreadSourcesError
            # A RECORD may list files that are not there.
            if size:
                paths.append(path)
        try:
            return [self._site.read_text(path) for path in paths]
        except OSError:
            raise UnreadSourcesError from None


def _line_around(match: re.Match[bytes]) -> bytes:
    """Return the line that holds a match. A very long line is cut at both ends."""
    source = match.string
    line_start = source.rfind(b"\n", 0, match.start()) + 1
    line_end = source.find(b"\n", match.end())
    if line_end < 0:
        line_end = len(source)
    start = max(line_start, match.start() - _LONGEST_LINE // 2)
    end = min(line_end, start + _LONGEST_LINE)
    return source[start:end].strip()


def _without_docstrings(source: bytes) -> bytes:
    """Empty the docstrings of functions and classes. They are most of some sources."""
    parts = source.split(b'"""')
    # Every second part is the inside of a string.
    for index in range(1, len(parts) - 1, 2):
        if _BEFORE_DOCSTRING.search(parts[index - 1][-_DOCSTRING_CONTEXT:]):
            parts[index] = b""
    return b'"""'.join(parts)


def _words(texts: Iterable[bytes]) -> set[str]:
    """Return the words in some texts. Splitting is faster than a regular expression."""
    words: set[bytes] = set()
    for text in texts:
        words.update(text.translate(_ONLY_WORDS).split())
    return {word.decode() for word in words}
