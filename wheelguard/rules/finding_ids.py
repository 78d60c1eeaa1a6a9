"""Make the ids of findings and of their causes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

#: The number of hexadecimal digits in an id. Baselines and settings store ids, so it is fixed.
_ID_LENGTH = 16


def identifier(rule: str, library: str | None, parties: Iterable[str]) -> str:
    """Make a finding's id from names alone, so that it outlasts new versions and file names."""
    text = "\0".join([rule, library or "", *sorted(parties)])
    digest = hashlib.sha256(text.encode(errors="backslashreplace"))
    return digest.hexdigest()[:_ID_LENGTH]
