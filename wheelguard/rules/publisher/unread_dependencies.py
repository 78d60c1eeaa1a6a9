"""The caveat that a library may not be missing, for the rules of every system."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.text.prose import listing

_MOST_NAMES = 4


def may_provide(unread: Sequence[str]) -> str:
    """Return a sentence that names the dependencies whose files could not be read."""
    return f"An unread dependency may provide it: {listing(unread, _MOST_NAMES)}."
