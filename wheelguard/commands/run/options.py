"""The options of ``run``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class RunOptions:
    """The options of ``wheelguard run``."""

    command: Sequence[str]
    timeout: float | None = None
    #: Run the command again for experiments.
    rerun: bool = False
    #: The seconds that the experiments may take.
    budget: float | None = None
    hashes: bool = False
