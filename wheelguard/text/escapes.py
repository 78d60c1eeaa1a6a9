"""Escape the characters that a terminal, a CI log or a shell would act on.

GitHub's runner takes a line for a command if it starts with ``::`` after any white space, or has
``##[`` anywhere.
"""

from __future__ import annotations

import os
import re
import shlex

_COMMAND_START = re.compile(r"(?m)^([^\S\n]*):(?=:)")
_PRINTABLE_ASCII = frozenset(range(0x20, 0x7F))
#: The bytes that need no escape between ``$'`` and ``'``.
_PLAIN_BYTES = _PRINTABLE_ASCII - frozenset(b"'\\[!")
_ELLIPSIS = "..."


def one_line(text: str) -> str:
    """Escape all that is not printable, line ends included."""
    if not text.isprintable():
        text = "".join(_printable_character(character) for character in text)
    return without_commands(text)


def _printable_character(character: str) -> str:
    if character.isprintable():
        return character
    if character == "\t":
        return " "
    return ascii(character).strip("'")


def printable(text: str) -> str:
    """Escape all that is not printable, except line ends."""
    return "\n".join(one_line(line) for line in text.split("\n"))


def without_commands(text: str) -> str:
    """Escape the commands of a CI log. Wrapping the result can create new commands."""
    if "::" in text:  # this test is much faster than the pattern
        text = _COMMAND_START.sub(r"\1\\x3a", text)
    return text.replace("##[", r"##\x5b")


def json_without_commands(document: str) -> str:
    """Escape the commands of a CI log in JSON, where only ``##[`` in a string can occur."""
    return document.replace("##[", r"##\u005b")


def shell_word(word: str) -> str:
    """Quote a word as one printable line, which bash reads back as the same bytes."""
    quoted = shlex.quote(word)
    # A word that starts with :: would be a command of the CI log at the start of a line.
    if one_line(quoted) == quoted and not word.startswith("::"):
        return quoted
    escaped = "".join(_shell_byte(byte) for byte in os.fsencode(word))
    return f"$'{escaped}'"


def _shell_byte(byte: int) -> str:
    return chr(byte) if byte in _PLAIN_BYTES else f"\\{byte:03o}"


def clipped(text: str, most: int) -> str:
    """Shorten a text to at most ``most`` characters."""
    if len(text) <= most:
        return text
    return text[: most - len(_ELLIPSIS)] + _ELLIPSIS
