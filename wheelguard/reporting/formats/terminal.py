"""Print text that came from wheels without letting it act on a terminal or a CI log."""

from __future__ import annotations

import io
from typing import TextIO

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from wheelguard.text.escapes import printable, without_commands

WIDTH = 100


def plain(text: str, style: str = "") -> Text:
    """Return text that is never read as markup, with control characters escaped."""
    return Text(printable(text), style)


def verbatim(text: str, style: str) -> RenderableType:
    """Return lines that are never wrapped or cut, so that they can be pasted."""
    lines = (Segment(line, Style.parse(style)) for line in printable(text).split("\n"))
    return Segments([each for line in lines for each in (line, Segment.line())])


def to_string(content: RenderableType, like: TextIO | None = None) -> str:
    """Lay content out: in colour and to fit, if ``like`` is a terminal."""
    target = Console(file=like) if like else None
    is_terminal = target is not None and target.is_terminal
    buffer = io.StringIO()
    Console(
        file=buffer,
        force_terminal=is_terminal,
        color_system="standard" if target and target.color_system else None,
        width=min(target.width, WIDTH + 20) if target and is_terminal else WIDTH,
        highlight=False,
        markup=False,
        emoji=False,
    ).print(content, crop=False)
    # Wrapping can put any word at the start of a line.
    lines = without_commands(buffer.getvalue()).splitlines()
    return "".join(line.rstrip() + "\n" for line in lines)
