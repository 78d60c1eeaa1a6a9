"""Escape the characters that a terminal, a CI log or a shell would act on.

GitHub's runner takes a line for a command if it starts with ``::`` after any white space, or has
``##[`` anywhere.
"""

from __future__ import annotations

import os
import re
import shlex

_COMMAND_START = re.compile(r"(?m)^([^\S\n]*):(?=:)")
_PLAIN_BYTES = frozenset(range(0x20, 0x7F)) - frozenset(b"'\\[!")


def one_line(text: str) -> str:
    """Escape all that is not printable, line ends included."""
    if not text.isprintable():
        text = "".join(
            char if char.isprintable() else " " if char == "\t" else ascii(char)[1:-1]
            for char in text
        )
    return without_commands(text)


def printable(text: str) -> str:
    """Escape all that is not printable, except line ends."""
    return "\n".join(map(one_line, text.split("\n")))


def without_commands(text: str) -> str:
    """Escape the commands of a CI log. Wrapping the result can create new commands."""
    return _COMMAND_START.sub(r"\1\\x3a", text).replace("##[", r"##\x5b")


def json_without_commands(document: str) -> str:
    """Escape the commands of a CI log in JSON, where only ``##[`` in a string can occur."""
    return document.replace("##[", r"##\u005b")


def shell_word(word: str) -> str:
    """Quote a word as one printable line, which bash reads back as the same bytes."""
    if one_line(quoted := shlex.quote(word)) == quoted and not word.startswith("::"):
        return quoted
    spelled = (chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}" for byte in os.fsencode(word))
    return f"$'{''.join(spelled)}'"


def clipped(text: str, most: int) -> str:
    """Shorten a text to at most ``most`` characters."""
    return text if len(text) <= most else f"{text[: most - 3]}..."
