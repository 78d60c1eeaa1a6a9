"""Small helpers for the sentences of a report."""

from __future__ import annotations

from collections.abc import Sequence


def listing(names: Sequence[str], most: int = 3) -> str:
    """Return ``a, b and c``, or ``a, b and 5 more``. A repeated name is counted, but shown once."""
    shown = list(dict.fromkeys(names))
    if len(shown) > most or len(shown) < len(names):
        shown = shown[: most - 1]
        shown.append(f"{len(names) - len(shown)} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def versioned(name: str, version: str | None) -> str:
    """Return ``zlib 1.3``, or only the name if there is no version."""
    return f"{name} {version}" if version else name


def counted(number: int, noun: str) -> str:
    """Return ``1 run`` or ``2 runs``."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def file_size(size: int) -> str:
    """Return ``640 kB`` or ``1.2 MB``."""
    if size < 999_500:
        return f"{max(size + 500, 1000) // 1000} kB"
    whole, tenths = divmod((size + 50_000) // 100_000, 10)
    return f"{whole}.{tenths} MB"


def suggestion(word: str, known: Sequence[str]) -> str:
    """Return a sentence that names the nearest known word, or else all known words."""
    close = nearest(word, known)
    return f"Did you mean {close}?" if close else f"Known: {', '.join(known)}."


def nearest(word: str, known: Sequence[str], likeness: float = 0.6) -> str | None:
    """Return the known word that is spelled most like a word, if any is near enough."""
    import difflib

    return next(iter(difflib.get_close_matches(word.lower(), known, 1, likeness)), None)
