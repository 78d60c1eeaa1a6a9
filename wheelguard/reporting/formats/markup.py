"""Build GitHub Markdown in which text from a wheel is never read as markup.

Anything but a plain word is set as code. A backslash is not enough: GitHub finds mentions, issue
numbers, emoji and addresses after it has removed the escapes.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from wheelguard.text.escapes import clipped, one_line, printable

_LONGEST_TEXT, _LONGEST_CELL, _MOST_ROWS = 2000, 600, 60
#: Brackets and punctuation around a word stay outside its code span.
_WORD = re.compile(r"(\(?)(.+?)(\)?[.,;:]?)")
_PLAIN = re.compile(r"(?!.*(?:www\.|gh-\d))[a-z0-9][a-z0-9'+,./-]*", re.ASCII | re.IGNORECASE)
_LIST_MARKER = re.compile(r"^(\d+)([.)])(?= |$)")


def text(words: str, most: int = _LONGEST_TEXT) -> str:
    """Return one line of prose."""
    line = " ".join(map(_word, one_line(clipped(words, most)).split()))
    return _LIST_MARKER.sub(r"\1\\\2", line)


def _word(word: str) -> str:
    parts = _WORD.fullmatch(word)
    assert parts is not None
    before, core, after = parts.groups()
    if _PLAIN.fullmatch(core):
        return word
    if "(" in core and after.startswith(")"):
        core, after = f"{core})", after[1:]
    ticks, space = _fence(core, 1), " " * ("`" in core)
    return f"{before}{ticks}{space}{core}{space}{ticks}{after}"


def code(lines: str, language: str = "") -> str:
    """Return a code block that its content cannot close."""
    lines = printable(lines.strip("\n"))
    fence = _fence(lines, 3)
    return f"{fence}{language}\n{lines}\n{fence}"


def _fence(content: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])


def table(heads: Sequence[str], rows: Sequence[Sequence[str]], most: int = _LONGEST_CELL) -> str:
    """Return a table of the first rows, with a count of the others."""
    if len(rows) > _MOST_ROWS:
        rows = [*rows[:_MOST_ROWS], [f"{len(rows) - _MOST_ROWS} more", *[""] * (len(heads) - 1)]]
    cells = ([text(cell, most).replace("|", r"\|") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in (heads, ["---"] * len(heads), *cells))


def bullets(items: Sequence[str]) -> str:
    """Return a list of the first items, with a count of the others."""
    if len(items) > _MOST_ROWS:
        items = [*items[:_MOST_ROWS], f"{len(items) - _MOST_ROWS} more"]
    return "\n".join(f"- {text(item, _LONGEST_CELL)}" for item in items)
