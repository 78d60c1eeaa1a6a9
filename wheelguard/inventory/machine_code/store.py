"""The record of an instruction that writes a constant to memory."""

from __future__ import annotations

from typing import NamedTuple

#: The size of the constants. A wider store counts as several stores of this size.
INT_SIZE = 4


class ConstantStore(NamedTuple):
    """A 32-bit constant that is written to ``[register + offset]``."""

    register: int
    offset: int
    value: int
