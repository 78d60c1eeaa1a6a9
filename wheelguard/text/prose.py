"""Small helpers for the sentences of a report."""

from __future__ import annotations

from collections.abc import Sequence

_KILOBYTE = 1000
_TENTH_OF_A_MEGABYTE = 100 * _KILOBYTE


def listing(names: Sequence[str], most: int = 3) -> str:
    """Return ``a, b and c``, or ``a, b and 5 more``. A repeated name is counted, but shown once."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most or len(shown) < len(names):
        shown = shown[: most - 1]
        shown.append(f"{len(names) - len(shown)} more")
    if not shown:
        return ""
    last = shown.pop()
    return f"{', '.join(shown)} and {last}" if shown else last


def versioned(name: str, version: str | None) -> str:
    """Return ``zlib 1.3``, or only the name if there is no version."""
    return f"{name} {version}" if version else name


def counted(number: int, noun: str) -> str:
    """Return ``1 run`` or ``2 runs``."""
    if number == 1:
        return f"{number} {noun}"
    return f"{number} {noun}s"


def file_size(size: int) -> str:
    """Return ``640 kB`` or ``1.2 MB``. The smallest result is ``1 kB``."""
    kilobytes = _rounded(size, _KILOBYTE)
    if kilobytes < 1000:
        return f"{max(kilobytes, 1)} kB"
    megabytes, tenths = divmod(_rounded(size, _TENTH_OF_A_MEGABYTE), 10)
    return f"{megabytes}.{tenths} MB"


def _rounded(size: int, unit: int) -> int:
    """Return a size in whole units. Unlike ``round``, this always rounds a half upwards."""
    return (size + unit // 2) // unit


def suggestion(word: str, known: Sequence[str]) -> str:
    """Return a sentence that names the nearest known word, or else all known words."""
    if closest := nearest(word, known):
        return f"Did you mean {closest}?"
    return f"Known: {', '.join(known)}."


def nearest(word: str, known: Sequence[str], likeness: float = 0.6) -> str | None:
    """Return the known word that is spelled most like a word, if any is near enough."""
    import difflib  # few runs need it, and every run imports this module

    matches = difflib.get_close_matches(word.lower(), known, n=1, cutoff=likeness)
    return matches[0] if matches else None
