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
from wheelguard.loader.search import LibrarySearch

#: Held while a tracer reads native files. Each run has a thread, and all share one catalog.
CATALOG_LOCK = threading.Lock()


@dataclass
class LoadTracer:
    """Learns which native files a child loads. This base class traces nothing.

    A subclass has its trace written to the file ``PREFIX.PID``.
    """

    level: ClassVar[TraceLevel] = "symbols"
    prefix: Path

    def variables(self) -> Mapping[str, str]:
        """Return what to add to the child's environment."""
        return {}

    def plan(self) -> Mapping[str, object]:
        """Return what to add to the child's plan."""
        return {}

    def attach(self) -> bool:
        """Try to begin tracing, and say whether the child may go on.

        The supervisor calls this method again and again until it returns True.
        """
        return True

    def close(self) -> None:
        """Stop tracing, after the child has ended."""

    def bindings(self, log: EventLog, pid: int, search: LibrarySearch) -> Bindings | None:
        """Return what the process has loaded, or None if that is not known."""
        return None
