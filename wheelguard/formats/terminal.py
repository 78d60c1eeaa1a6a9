"""Print text that came from wheels without letting it act on the terminal."""

from __future__ import annotations

import io
from typing import TextIO

from rich.console import Console, RenderableType
from rich.text import Text

WIDTH = 100


def plain(text: str, style: str = "") -> Text:
    """Text that is never markup, with control characters spelled out."""
    return Text(printable(text), style)


def printable(text: str) -> str:
    """Escape all that is not printable, except line ends."""
    return "".join(
        char if char.isprintable() or char == "\n" else " " if char == "\t" else ascii(char)[1:-1]
        for char in text
    )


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
    ).print(content)
    return "".join(line.rstrip() + "\n" for line in buffer.getvalue().splitlines())
