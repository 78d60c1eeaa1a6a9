"""Find the lines of a test file on which some source text was written as a string."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Sequence

from wheelguard.plugin.source_map import WrittenAt
from wheelguard.text.python_source import parse_source


def places_of(text: str, callers: Sequence[WrittenAt]) -> list[WrittenAt]:
    """Return a place for each line of the text, or no places if no caller's file has the string."""
    for caller in callers:
        file_lines = linecache.getlines(caller.file)
        string = _nearest_string(text, "".join(file_lines), caller.line)
        if string is None:
            continue
        string_lines = file_lines[string.lineno - 1 : _last_line(string)]
        offsets = _line_offsets(text, string_lines)
        return [WrittenAt(caller.file, string.lineno + offset) for offset in offsets]
    return []


def _nearest_string(text: str, source: str, line: int) -> ast.expr | None:
    """Among the strings in a source that can give a text, return the nearest to a line."""
    tree = parse_source(source.encode())
    if tree is None:
        return None

    # White space is ignored, because the test may have dedented or stripped the string.
    bare_text = _without_white_space(text)
    strings: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, (ast.Constant, ast.JoinedStr)) and _can_give(node, bare_text):
            strings.append(node)

    def distance(string: ast.expr) -> int:
        return max(string.lineno - line, line - _last_line(string))

    return min(strings, key=distance, default=None)


def _can_give(node: ast.Constant | ast.JoinedStr, bare_text: str) -> bool:
    """Say whether a constant or an f-string can give a text, apart from its white space."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and _without_white_space(node.value) == bare_text

    pattern = ""
    has_fixed_text = False
    for part in node.values:
        if not isinstance(part, ast.Constant):
            pattern += ".*"
            continue
        fixed_text = _without_white_space(str(part.value))
        if fixed_text:
            pattern += re.escape(fixed_text)
            has_fixed_text = True
    # An f-string that has only placeholders would match every text.
    return has_fixed_text and re.fullmatch(pattern, bare_text) is not None


def _line_offsets(text: str, string_lines: Sequence[str]) -> list[int]:
    """Find each line of a text among the lines of its string, which may be fewer or more."""
    offsets = []
    previous = -1
    for line in text.split("\n"):
        previous = _find_line(line.strip(), string_lines, previous)
        offsets.append(previous)
    return offsets


def _find_line(line: str, string_lines: Sequence[str], previous: int) -> int:
    """Return a line's offset in a string, where the line before it had the offset ``previous``."""
    following = min(previous + 1, len(string_lines) - 1)
    if not line:
        return following
    for offset in range(following, len(string_lines)):
        if line in string_lines[offset]:
            return offset
    # With an escaped line break, one line of the string holds several lines of the text.
    if previous >= 0 and line in string_lines[previous]:
        return previous
    # A line with an escape or a placeholder is not in the string as it is in the text.
    return following


def _last_line(node: ast.expr) -> int:
    return node.end_lineno or node.lineno


def _without_white_space(text: str) -> str:
    return "".join(text.split())
