"""``--debug``: print every record of wheelguard's loggers, and then where the time went."""

from __future__ import annotations

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterator

from wheelguard.cli import logs
from wheelguard.host import progress

#: The table names this many kinds of step. The shorter ones share a last row.
_MOST_ROWS = 10


@contextlib.contextmanager
def debug_log(*, with_steps: bool) -> Iterator[None]:
    """Print the log to standard error. The table of times comes after an error too."""
    handler = _DebugHandler(with_steps=with_steps)
    try:
        with logs.handling(logging.getLogger("wheelguard"), handler, logging.DEBUG):
            yield
    finally:
        handler.print_times()


class _DebugHandler(logging.Handler):
    """Prints each record with the time since the start, and adds up the time of the steps."""

    def __init__(self, *, with_steps: bool) -> None:
        super().__init__()
        self._prints_steps = with_steps
        self._start_time = time.monotonic()
        self._seconds_by_kind: dict[str, float] = defaultdict(float)
        self._current_kind = "Starting"
        self._current_since = self._start_time

    def emit(self, record: logging.LogRecord) -> None:
        step = progress.step_of(record)
        if step is not None:
            self._count_current_step()
            self._current_kind = step.kind
            if not self._prints_steps:
                return
        seconds = time.monotonic() - self._start_time
        source = record.name.removeprefix("wheelguard.")
        logs.print_line(f"[{seconds:7.3f} s] {source}: {self.format(record)}")

    def print_times(self) -> None:
        """Print the seconds for each kind of step, the longest first."""
        self._count_current_step()
        rows = sorted(self._seconds_by_kind.items(), key=lambda row: row[1], reverse=True)
        if len(rows) > _MOST_ROWS:
            other_seconds = sum(seconds for _, seconds in rows[_MOST_ROWS:])
            rows = [*rows[:_MOST_ROWS], ("Other steps", other_seconds)]
        rows.append(("Total", sum(self._seconds_by_kind.values())))

        logs.print_line("Where the time went:")
        for kind, seconds in rows:
            logs.print_line(f"{seconds:8.3f} s  {kind}")

    def _count_current_step(self) -> None:
        now = time.monotonic()
        self._seconds_by_kind[self._current_kind] += now - self._current_since
        self._current_since = now
