"""The interface for tracing one process."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from wheelguard.execution.events import EventLog
from wheelguard.execution.records import TraceLevel
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.search import Search

#: Held while a tracer reads native files. Each run has a thread, and all share one catalog.
READING = threading.Lock()


@dataclass
class LoadTracer:
    """This class itself traces nothing. A trace goes to the file ``PREFIX.PID``."""

    level: ClassVar[TraceLevel] = "symbols"
    prefix: Path

    def variables(self) -> Mapping[str, str]:
        """Return what to add to the child's environment."""
        return {}

    def plan(self) -> Mapping[str, object]:
        """Return what to add to the child's plan."""
        return {}

    def attach(self) -> bool:
        """Try to begin, and say whether the child may go on. It is called until it says so."""
        return True

    def close(self) -> None:
        """Finish, after the child has ended."""

    def bindings(self, log: EventLog, pid: int, search: Search) -> Bindings | None:
        """Return what the process has loaded, or None if that is not known."""
        return None
