"""Find the import statements that run when a module is imported.

Parsing the thousands of modules behind one large import would take longer than the rest of a scan,
so this looks only at the lines that have the word ``import``.
"""

from __future__ import annotations

import codecs
import enum
import re
from collections.abc import Iterator
from typing import NamedTuple

from wheelguard.binary.native_file import System

# The lookaheads keep the pattern from backtracking through long runs of spaces or dots.
_STATEMENT = re.compile(
    rb"[ \t]*(?![ \t])"
    # Code before the statement on the same line, as in "try: import a".
    rb"(?:[^\n#'\"]*?[:;][ \t]*)??"
    rb"(?:from[ \t]+(?![ \t])(?P<dots>\.*)(?!\.)(?P<module>[\w.]*)[ \t]*import\b|import[ \t])"
    # The names are in parentheses, or run to the end of the logical line.
    rb"[ \t]*(?P<names>\([^)]*\)?|(?:[^\n#;\\]|\\\r?\n)*)"
)
#: Captures an imported name. A comment or an alias also matches, but captures nothing.
_NAME = re.compile(rb"#[^\n]*|\bas\s+\w+|([\w.]+|\*)")
_KEYWORD = b"import"
#: An import further than this from the start of its line is not seen.
_MAX_COLUMN = 500
#: In place of the offset of a line, where there is no such line.
_NO_LINE = -1

_CONDITIONAL_HEADER = re.compile(rb"(?:if|elif|else|except|for|while|case)\b")
_CATCHING_HEADER = re.compile(rb"try:|with .*suppress\b")

_SYSTEM_NAME = rb"(?:sys\.platform|os\.name|platform\.system\(\))"


def _skipped_header_pattern(other_systems: bytes, own_names: bytes = b"") -> re.Pattern[bytes]:
    """Return the pattern for the headers of the blocks that an import does not run on a system."""
    false_conditions = [
        rb"[\w.]*TYPE_CHECKING\b",
        rb"False\b",
        rb"__name__\s*==",
        _SYSTEM_NAME + rb"(?:\s*==\s*|\.startswith\()['\"](?i:%s)" % other_systems,
    ]
    if own_names:
        false_conditions.append(_SYSTEM_NAME + rb"\s*!=\s*['\"](?i:%s)['\"]\s*:" % own_names)
    function = rb"(?:async\s+)?def\b"
    false_branch = rb"(?:el)?if\s+(?!not\b)(?:%s)" % b"|".join(false_conditions)
    return re.compile(function + b"|" + false_branch)


_SKIPPED_HEADER = {
    "linux": _skipped_header_pattern(b"win|nt|darwin"),
    "windows": _skipped_header_pattern(b"linux|posix|darwin", own_names=b"win32|windows|nt"),
    "macos": _skipped_header_pattern(b"win|nt|linux", own_names=b"darwin|posix"),
}


class ImportStatement(NamedTuple):
    """``from <level dots><module> import <names>``. A plain import has no names."""

    module: str
    names: tuple[str, ...] = ()
    level: int = 0
    #: The import is in a ``try`` block, so it may fail without harm.
    is_optional: bool = False
    #: The import is under a condition or in a handler, so it may not run at all.
    is_conditional: bool = False


class _LineContext(enum.Enum):
    """How a line runs when its module is imported."""

    SKIPPED = enum.auto()
    IN_TRY = enum.auto()
    CONDITIONAL = enum.auto()
    PLAIN = enum.auto()


def module_level_imports(source: bytes, system: System = "linux") -> Iterator[ImportStatement]:
    """Yield the imports outside functions, strings, and blocks that the system does not run."""
    source = source.removeprefix(codecs.BOM_UTF8)
    blocks = _BlockStructure(source, system)
    strings = _TripleQuotes(source)
    for line_start, statement in _find_statements(source):
        context = blocks.context_of(line_start)
        # The quotes are counted last, so that an import in a late function needs no count.
        if context is _LineContext.SKIPPED or strings.is_open_at(line_start):
            continue
        is_optional = context is _LineContext.IN_TRY
        is_conditional = context is _LineContext.CONDITIONAL
        names = tuple([name.decode() for name in _NAME.findall(statement["names"]) if name])
        if statement["module"] is None:
            for name in names:
                yield ImportStatement(name, is_optional=is_optional, is_conditional=is_conditional)
        else:
            yield ImportStatement(
                module=statement["module"].decode(),
                names=names,
                level=len(statement["dots"]),
                is_optional=is_optional,
                is_conditional=is_conditional,
            )


def _find_statements(source: bytes) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Yield the offset of the line and the match of each import, even of one in a string."""
    position = 0
    while (keyword_start := source.find(_KEYWORD, position)) >= 0:
        position = keyword_start + len(_KEYWORD)
        line_start = _start_of_line(source, keyword_start)
        if keyword_start - line_start > _MAX_COLUMN:
            position = source.find(b"\n", keyword_start)
            if position < 0:
                return
            continue

        semicolon = source.rfind(b";", line_start, keyword_start)
        statement_start = semicolon + 1 if semicolon >= 0 else line_start
        statement = _STATEMENT.match(source, statement_start)
        # A match that ends before this keyword is an earlier statement of the same line.
        if statement is None or statement.end() < position:
            continue
        position = statement.end()
        yield line_start, statement


def _start_of_line(source: bytes, offset: int) -> int:
    return source.rfind(b"\n", 0, offset) + 1


class _TripleQuotes:
    """Counts the triple quotes of a source from its start. An odd number means an open string."""

    def __init__(self, source: bytes) -> None:
        self._source = source
        self._counted_to = 0
        self._double = 0
        self._single = 0

    def is_open_at(self, offset: int) -> bool:
        """Tell whether a string is open at an offset, which is not before the last one."""
        self._double += self._source.count(b'"""', self._counted_to, offset)
        self._single += self._source.count(b"'''", self._counted_to, offset)
        self._counted_to = offset
        return self._double % 2 == 1 or self._single % 2 == 1


class _BlockStructure:
    """Finds the blocks around a line from the indentation alone."""

    def __init__(self, source: bytes, system: System) -> None:
        self._source = source
        self._skipped_header = _SKIPPED_HEADER[system]
        #: The offset of the header of each line seen so far, so that no block is walked twice.
        self._header_of: dict[int, int] = {}

    def context_of(self, line_start: int) -> _LineContext:
        """Tell how the line at an offset runs when the module is imported."""
        context = _LineContext.PLAIN
        if self._source.startswith((b"from ", b"import "), line_start):
            return context  # a line without indentation is in no block
        for header in self._headers(line_start):
            if self._skipped_header.match(header):
                return _LineContext.SKIPPED
            if _CATCHING_HEADER.match(header):
                context = _LineContext.IN_TRY
            elif context is _LineContext.PLAIN and _CONDITIONAL_HEADER.match(header):
                context = _LineContext.CONDITIONAL
        return context

    def _headers(self, start: int) -> Iterator[bytes]:
        """Yield a line, and then the headers of the blocks around it, without their indentation."""
        source = self._source
        inner_start = None
        inner_indent = _MAX_COLUMN + 1
        while start != _NO_LINE:
            line, _, _ = source[start : start + _MAX_COLUMN].partition(b"\n")
            text = line.lstrip()
            indent = len(line) - len(text)
            # A closing bracket ends a header of several lines, whose first line is further up.
            is_code = len(text) > 0 and text[0] not in b"#)]}"
            if is_code and indent < inner_indent:
                if inner_start is not None:
                    self._header_of[inner_start] = start
                yield text
                if indent == 0:
                    return
                inner_start = start
                inner_indent = indent

            if start in self._header_of:
                start = self._header_of[start]
            elif start > 0:
                start = _start_of_line(source, start - 1)
            else:
                start = _NO_LINE
        if inner_start is not None:
            self._header_of[inner_start] = _NO_LINE
