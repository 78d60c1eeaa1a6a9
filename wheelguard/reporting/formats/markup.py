"""Build GitHub Markdown in which text from a wheel is never read as markup.

Anything but a plain word is set as code. A backslash is not enough: GitHub finds mentions, issue
numbers, emoji and addresses after it has removed the escapes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelguard.text.escapes import clipped, one_line, printable

_LONGEST_TEXT = 2000
_LONGEST_CELL = 600
_MOST_ROWS = 60
#: Splits a word from the brackets and punctuation around it, which stay outside a code span.
_WORD = re.compile(r"(\(?)(.+?)(\)?[.,;:]?)")
#: GitHub makes links of "www." and of "GH-1", though both have only harmless characters.
_PLAIN_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))[a-z0-9][a-z0-9'+,./-]*", re.ASCII | re.IGNORECASE)
#: Matches a start such as "1." that would turn a line into a numbered list.
_LIST_MARKER = re.compile(r"^(\d+)([.)])(?= |$)")


def text(prose: str, longest: int = _LONGEST_TEXT) -> str:
    """Return prose as one line of Markdown."""
    words = one_line(clipped(prose, longest)).split()
    line = " ".join(_escape_word(word) for word in words)
    return _LIST_MARKER.sub(r"\1\\\2", line)


def _escape_word(word: str) -> str:
    match = _WORD.fullmatch(word)
    assert match is not None
    before, core, after = match.groups()
    if _PLAIN_WORD.fullmatch(core):
        return word
    # In a word such as "f(x)", the closing bracket belongs to the code.
    if "(" in core and after.startswith(")"):
        core += ")"
        after = after.removeprefix(")")
    return before + _code_span(core) + after


def _code_span(content: str) -> str:
    fence = _fence(content, shortest=1)
    # Spaces keep the content's backticks apart from the fence. Markdown does not show them.
    if "`" in content:
        return f"{fence} {content} {fence}"
    return f"{fence}{content}{fence}"


def code(source: str, language: str = "") -> str:
    """Return a code block that its content cannot close."""
    content = printable(source.strip("\n"))
    fence = _fence(content, shortest=3)
    return f"{fence}{language}\n{content}\n{fence}"


def _fence(content: str, *, shortest: int) -> str:
    """Return a row of backticks that is longer than any such row in the content."""
    longest_inside = max((len(ticks) for ticks in re.findall("`+", content)), default=0)
    return "`" * max(shortest, longest_inside + 1)


def table(
    headers: Sequence[str], rows: Sequence[Sequence[str]], longest_cell: int = _LONGEST_CELL
) -> str:
    """Return a table of the first rows, with a count of the others."""
    shown = list(rows[:_MOST_ROWS])
    if len(rows) > _MOST_ROWS:
        empty_cells = [""] * (len(headers) - 1)
        shown.append([f"{len(rows) - _MOST_ROWS} more", *empty_cells])

    lines = [_table_row(headers), _table_row(["---"] * len(headers))]
    for row in shown:
        # A bar ends a cell even inside a code span.
        cells = [text(cell, longest_cell).replace("|", r"\|") for cell in row]
        lines.append(_table_row(cells))
    return "\n".join(lines)


def _table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def bullets(items: Sequence[str]) -> str:
    """Return a list of the first items, with a count of the others."""
    shown = list(items[:_MOST_ROWS])
    if len(items) > _MOST_ROWS:
        shown.append(f"{len(items) - _MOST_ROWS} more")
    return "\n".join(f"- {text(item, _LONGEST_CELL)}" for item in shown)
