"""The names over which a target can collide with another, judging by its own process alone."""

from __future__ import annotations

from typing import NamedTuple


class NameClaim(NamedTuple):
    """Names that a file imposes on later imports, or that it uses and an earlier import can take.

    A pair is suspect if the first target imposes a name of which the second uses another copy.
    """

    is_imposed: bool
    path: str
    #: Tells the copies of a name apart.
    copy: str
    names: frozenset[str]
