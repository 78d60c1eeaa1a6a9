"""The processes that ran, and how each ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["ok", "error", "crash", "timeout", "wrong-result", "unavailable"]
_NO_FAILURE: tuple[Outcome, ...] = ("ok", "unavailable")


@dataclass(frozen=True)
class ProbeResult:
    """How one probe ended."""

    name: str
    outcome: Outcome
    detail: str = ""


@dataclass(frozen=True)
class Process:
    """One process of the user's command. ``library`` is the file in whose code it died or hung."""

    pid: int
    parent: int | None
    command: tuple[str, ...]
    is_fork: bool = False
    signal: str | None = None
    library: str | None = None
    #: How many processes did just this.
    count: int = 1


@dataclass(frozen=True)
class Run:
    """One import order and its probes. ``step`` and ``detail`` describe the first failure."""

    order: tuple[str, ...]
    outcome: Outcome
    step: str | None = None
    detail: str = ""
    output: str = ""
    stack: str = ""
    probes: tuple[ProbeResult, ...] = ()
    process: Process | None = None
    #: How often the order ran, and how many of those runs failed.
    repeats: int = 1
    failed_repeats: int = 0

    def failed_steps(self) -> dict[str, str]:
        """Return what happened in each step that failed, by the step's name."""
        failed = {}
        if self.outcome not in _NO_FAILURE:
            failed[self.step or "exit"] = self.detail or self.outcome
        for probe in self.probes:
            if probe.outcome not in _NO_FAILURE:
                failed[probe.name] = probe.detail or probe.outcome
        return failed


@dataclass(frozen=True)
class ExperimentRun:
    """A further run that diagnosis made. ``step`` is the first that failed."""

    title: str
    order: tuple[str, ...]
    outcome: Outcome
    step: str | None = None
    detail: str = ""
