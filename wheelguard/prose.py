"""Small helpers for the sentences of a report."""

from __future__ import annotations

from collections.abc import Sequence

#: Words by which one stage knows a note of another.
UNTESTED, OUT_OF_TIME = "NOT tested", "--budget sets that."


def listing(names: Sequence[str], most: int = 3) -> str:
    """``a, b and c``, or ``a, b and 5 more``."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def counted(number: int, noun: str) -> str:
    """``1 run``, ``2 runs``."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def suggestion(word: str, known: Sequence[str]) -> str:
    """The nearest known word, or all of them."""
    import difflib

    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Known: {', '.join(known)}."
