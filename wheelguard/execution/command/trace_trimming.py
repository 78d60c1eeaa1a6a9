"""Keep the loader's trace of a running process from growing without end.

The loader traces each ``dlsym`` and ``dlopen`` anew, so a loop writes the same lines again and
again. Only the first of these lines tells anything.
"""

from __future__ import annotations

import re
from pathlib import Path

from wheelguard.execution.events import read_events
from wheelguard.host.cache import stamp

#: Fewer bytes of repeated lines than this are not worth cutting.
_LEAST_REPEATED_BYTES = 64 * 1024
#: A line about a binding, a change of scope or a file that is asked for, without its process id.
_INFORMATIVE_LINE = re.compile(
    rb"\t(?:binding file |add )[^\n]*\n|\tfile=[^\n]*(?:link map|(?:loaded|needed) by [^\n]*)\n"
)


class TraceTrimmer:
    """Cuts long runs of repeated lines off the end of one process's trace."""

    def __init__(self, trace: Path, events_file: Path) -> None:
        self._trace = trace
        self._events_file = events_file
        #: How much of the trace is known to matter.
        self._needed_size = 0
        self._seen_lines: set[bytes] = set()
        #: The offset of the load that was going on at the last look.
        self._awaited_load: int | None = None

    def trim(self) -> None:
        """Cut the repeated lines that have come since the last line with something new."""
        if self._trace.stat().st_size - self._needed_size < _LEAST_REPEATED_BYTES:
            return

        events_stamp = stamp(str(self._events_file))
        start = self._needed_size
        if events_stamp:
            offset, is_loading = self._last_event()
            # A large load writes many megabytes, and the event at its end keeps them all. So they
            # are not searched, unless the same load still goes on at the next look.
            if is_loading and offset != self._awaited_load:
                self._awaited_load = offset
                return
            # An event knows its offset in the trace, so the trace has to stay up to there.
            start = max(start, offset)

        with self._trace.open("r+b", buffering=0) as file:
            file.seek(start)
            tail = file.readall()
            needed = self._note_new_lines(tail)
            self._needed_size = start + needed
            if len(tail) - needed < _LEAST_REPEATED_BYTES:
                return

            # What came meanwhile is checked too, so that only a moment's lines are at risk.
            if stamp(str(self._events_file)) != events_stamp:
                return
            if self._seen_lines.issuperset(_INFORMATIVE_LINE.findall(file.readall())):
                file.truncate(self._needed_size)

    def _last_event(self) -> tuple[int, bool]:
        """Return the last event's offset in the trace, and whether the event begins a load."""
        events = read_events(self._events_file)
        if not events:
            return 0, False
        # The times of a forked process count from the start of its ancestors' traces.
        begins = [event for event in events if event["event"] == "begin"]
        offset: int = events[-1].get("time", 0) - sum(begins[-1]["inherited"])
        return offset, events[-1]["event"] == "open"

    def _note_new_lines(self, text: bytes) -> int:
        """Remember the lines that were not seen before, and return where the last of them ends."""
        end = 0
        for match in _INFORMATIVE_LINE.finditer(text):
            if match[0] not in self._seen_lines:
                self._seen_lines.add(match[0])
                end = match.end()
        return end
