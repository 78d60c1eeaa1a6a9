"""What a library's file name says about where it came from."""

from __future__ import annotations

import re

_HASH = re.compile(r"[-.][0-9a-f]{8}(?=[-.]|$)")


def is_hashed(name: str) -> bool:
    """Whether a repair tool has made the name private, as in ``libz-eb09ad1d.so.1``."""
    return _HASH.search(name) is not None
