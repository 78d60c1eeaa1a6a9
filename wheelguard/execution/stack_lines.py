"""The Python stack that an event carries."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple


class StackLine(NamedTuple):
    """A line of Python that was running when an event was recorded."""

    file: str
    number: int
    #: The module that the line was importing, if any, and that module's file.
    module: str | None
    origin: str | None


def stack_of(event: Mapping[str, Any]) -> list[StackLine]:
    """Return the lines on an event's stack, the outermost first. Some events have no stack."""
    return [StackLine._make(fields) for fields in event.get("stack", ())]
