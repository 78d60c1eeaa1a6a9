"""Let glibc's loader write down every load and every binding."""

from __future__ import annotations

from collections.abc import Mapping

from wheelguard.execution.events import EventLog
from wheelguard.execution.load_reasons import read_bindings
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.linux.trace import LD_DEBUG
from wheelguard.loader.search import LibrarySearch


class LdDebugTracer(LoadTracer):
    """Traces a process through glibc's ``LD_DEBUG``."""

    def variables(self) -> Mapping[str, str]:
        return {"LD_DEBUG": LD_DEBUG, "LD_DEBUG_OUTPUT": str(self.prefix)}

    def bindings(self, log: EventLog, pid: int, search: LibrarySearch) -> Bindings | None:
        try:
            with open(f"{self.prefix}.{pid}", "rb") as stream:
                return read_bindings(stream, log)
        except FileNotFoundError:
            return None
