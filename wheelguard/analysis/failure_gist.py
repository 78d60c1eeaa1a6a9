"""Reduce a failure to the words that stay the same in another run, and on another machine."""

from __future__ import annotations

import re

_VARYING_TEXT = re.compile(
    r"""
      (?:[A-Za-z]:)?[\\/]\S*[\\/]           # folders
    | \.(?:cpython-|cp3|abi3)\S*?\.(?:so|pyd)  # the Python and the machine in an extension's name
    | \btmp\w{8}\b                          # the name of a temporary file
    | \b\d\w* | \b[0-9a-f]*\d[0-9a-f]*\b    # numbers, addresses and hashes
    """,
    re.VERBOSE,
)
_WORD = re.compile(r"\w+")
_FRAME = re.compile(r'^ +File ".*", line \d+,? in (.*)$')
_TRACEBACK_START = "Traceback (most recent call last):"


def words(text: str) -> str:
    """Return the words of a message, without its numbers and folders."""
    return " ".join(_WORD.findall(_VARYING_TEXT.sub(" ", text)))


def of_stack(stack: str) -> str:
    """Return what an exception's stack says beyond the first line of the exception's message.

    That is the rest of the message, and the exceptions that led to it. The stack of a crash or a
    hang says nothing that lasts, since corrupt memory can strike anywhere.
    """
    _, start, rest = stack.partition(_TRACEBACK_START)
    if not start:
        return ""
    lines = rest.strip("\n").splitlines()
    messages = [line for line in lines if not line.startswith(" ") and line != _TRACEBACK_START]
    gist = words("\n".join(messages))

    # Only its source line tells one plain assert from another.
    is_plain_assert = bool(lines) and lines[-1].partition(" (in ")[0] == "AssertionError"
    if is_plain_assert and len(lines) > 1 and not _FRAME.match(lines[-2]):
        return f"{gist}: {lines[-2].strip()}"
    return gist
