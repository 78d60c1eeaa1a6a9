"""The building blocks of the text report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from wheelguard.reporting.formats.terminal import plain

#: The columns by which a block is indented, and which separate the cells of a row.
INDENT = 2

#: For verdicts, severities, outcomes and the statuses of fixes. Any other such word is a failure.
_STYLES = {
    "error": "bold red",
    "warning": "yellow",
    "note": "cyan",
    "clean": "bold green",
    "no errors": "bold",
    "no new errors": "bold",
    "conflicts": "bold red",
    "incomplete": "bold yellow",
    "ok": "green",
    "verified": "green",
    "untested": "dim",
    "unavailable": "dim",
}


def style_of(word: str) -> str:
    """Return the style of a verdict, a severity, an outcome or the status of a fix."""
    return _STYLES.get(word, "red")


def styled(word: str) -> Text:
    """Return a verdict, a severity, an outcome or the status of a fix in its colour."""
    return plain(word, style_of(word))


def indented(content: RenderableType, *, levels: int = 1) -> RenderableType:
    """Indent content, including its wrapped lines."""
    return Padding.indent(content, INDENT * levels)


def grid(rows: Sequence[Sequence[Text]]) -> Table:
    """Lay out one or more rows of equal length as a table without borders."""
    columns = [Column(overflow="fold") for _ in rows[0]]
    table = Table.grid(*columns, padding=(0, INDENT))
    for row in rows:
        table.add_row(*row)
    return table


def titled(title: str, contents: Iterable[RenderableType]) -> RenderableType:
    """Return a bold title with indented contents under it."""
    lines = [indented(content) for content in contents]
    return Group(plain(title, "bold"), *lines)
