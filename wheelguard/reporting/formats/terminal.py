"""Print text that came from wheels without letting it act on a terminal or a CI log."""

from __future__ import annotations

import io
from typing import Literal, TextIO

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from wheelguard.text.escapes import printable, without_commands

#: The width of text that goes to a file or a pipe.
WIDTH = 100
#: Longer lines are hard to read, however wide the terminal is.
_WIDEST_ON_A_TERMINAL = 120


def plain(text: str, style: str = "") -> Text:
    """Return text that is never read as markup, with control characters escaped."""
    return Text(printable(text), style)


def verbatim(text: str, style: str) -> RenderableType:
    """Return lines that are never wrapped or cut, so that they can be pasted."""
    segments = []
    for line in printable(text).split("\n"):
        segments.append(Segment(line, Style.parse(style)))
        segments.append(Segment.line())
    return Segments(segments)


def to_string(content: RenderableType, like: TextIO | None = None) -> str:
    """Lay content out as text. If the stream ``like`` is a terminal, use its colours and width."""
    is_terminal = False
    color_system: Literal["standard"] | None = None
    width = WIDTH
    if like is not None:
        destination = Console(file=like)
        is_terminal = destination.is_terminal
        if destination.color_system:
            color_system = "standard"
        if is_terminal:
            width = min(destination.width, _WIDEST_ON_A_TERMINAL)

    buffer = io.StringIO()
    console = Console(
        file=buffer,
        force_terminal=is_terminal,
        color_system=color_system,
        width=width,
        highlight=False,
        markup=False,
        emoji=False,
    )
    console.print(content, crop=False)
    # Wrapping can put any word at the start of a line, where a CI log would take it for a command.
    lines = without_commands(buffer.getvalue()).splitlines()
    return "".join(line.rstrip() + "\n" for line in lines)
