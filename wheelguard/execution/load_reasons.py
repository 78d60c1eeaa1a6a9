"""Join the loader's trace with the events of a process, to learn why each file was loaded.

The time of an event is the size that the trace had at that moment. So the offset of a load in the
trace tells which import or call was running.
"""

from __future__ import annotations

import bisect
import dataclasses
import re
from typing import BinaryIO, NamedTuple

from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.own_code import register_own_code
from wheelguard.host import paths
from wheelguard.loader.bindings import Bindings, LoadReason
from wheelguard.loader.linux import trace

#: The loader writes this, and the program's name, when it has loaded a program.
_PROGRAM_STARTS = b"\ttransferring control: "


def read_bindings(stream: BinaryIO, log: EventLog) -> Bindings | None:
    """Read glibc's trace, and give each load its reason. Return None if no program has started."""
    # A process that was not watched has no events, so any part of its trace may be the start-up.
    startup = stream.read() if log.start_time is None else stream.read(log.start_time)
    start_time = len(startup)
    program_offset, program = _last_program(startup + stream.readline(), end=start_time)
    if not program:
        return None

    stream.seek(program_offset)
    executable = log.environment.interpreter.executable
    bindings = trace.parse(stream, executable, log.resolve, program)
    return with_reasons(bindings, log, start_time=start_time, trace_offset=program_offset)


def _last_program(text: bytes, end: int) -> tuple[int, bytes]:
    """Return the offset and the name of the last program that a trace starts before ``end``.

    One trace can hold several programs, since ``exec`` keeps the process id and so the file.
    """
    marker = text.rfind(_PROGRAM_STARTS, 0, end)
    if marker < 0:
        return 0, b""
    program = text[marker + len(_PROGRAM_STARTS) : text.index(b"\n", marker)]

    # The program's part begins where the loader looks for its first library.
    after_previous_program = text.rfind(_PROGRAM_STARTS, 0, marker) + 1
    needs_library = re.compile(rb"\tfile=.*needed by " + re.escape(program) + rb" \[")
    first_library = needs_library.search(text, after_previous_program)
    if first_library:
        return first_library.start(), program
    return after_previous_program, program


def with_reasons(
    bindings: Bindings, log: EventLog, *, start_time: int, trace_offset: int = 0
) -> Bindings:
    """Give each load its reason.

    The times in ``bindings`` count from ``trace_offset``. What was loaded before ``start_time``
    belongs to the interpreter's start-up.
    """
    register_own_code(log, bindings)
    timeline = _LoadTimeline(log, start_time)

    objects = {}
    for path, loaded in bindings.objects.items():
        cause = timeline.reason(loaded.root, trace_offset + loaded.time, is_global=False)
        objects[path] = dataclasses.replace(loaded, cause=cause)

    global_loads = []
    for load in bindings.global_loads:
        cause = timeline.reason(load.root, trace_offset + load.time, is_global=True)
        global_loads.append(dataclasses.replace(load, cause=cause))

    # An attempt's time counts as an event's does, since the two are put into one order.
    attempts = []
    for attempt in bindings.attempts:
        time = trace_offset + attempt.time
        cause = timeline.reason(attempt.path, time, is_global=False)
        attempts.append(dataclasses.replace(attempt, time=time, cause=cause))

    return dataclasses.replace(
        bindings, objects=objects, global_loads=tuple(global_loads), attempts=tuple(attempts)
    )


class _PythonActivity(NamedTuple):
    """What Python was doing during a part of the trace."""

    target: str | None = None
    #: The event for the innermost call of ``dlopen`` that had not returned.
    call: Event | None = None


class _LoadTimeline:
    """Tells for each offset in the trace why the loader was loading files there."""

    def __init__(self, log: EventLog, start_time: int) -> None:
        self._log = log
        self._start_time = start_time
        # Each activity lasts from its own time to the next one's.
        self._times = [0]
        self._activities = [_PythonActivity()]

        running_calls: list[_PythonActivity] = []
        for event, target in zip(log.events, log.targets, strict=True):
            name = target.name if target else None
            if event["event"] == "open":
                running_calls.append(_PythonActivity(name, call=event))
            elif event["event"] == "opened" and running_calls:
                running_calls.pop()

            if running_calls:
                activity = running_calls[-1]
            elif log.is_import_order:
                activity = _PythonActivity(name)
            else:
                # In a command, an event does not show how long its import goes on.
                activity = _PythonActivity()
            self._times.append(event.get("time", 0))
            self._activities.append(activity)

    def reason(self, root: str | None, time: int, *, is_global: bool) -> LoadReason:
        """Say why a file was loaded at an offset. ``root`` is the file that was being opened."""
        if not self._log.events:
            return self._guessed_reason(root)

        target, call = self._activities[bisect.bisect_right(self._times, time) - 1]
        # A global load inside a local one is the work of a library's constructor.
        if call is None or (is_global and not call["is_global"]):
            return LoadReason(target=target, at_startup=time < self._start_time)
        return LoadReason(
            target=target,
            location=self._log.location(call["line"]),
            route=call["route"],
            opened=paths.slashed(call["file"]),
        )

    def _guessed_reason(self, root: str | None) -> LoadReason:
        """Without events, assume that a distribution's files come with its first module."""
        dist = self._log.environment.site.owner(root or "")
        if dist is None:
            return LoadReason()
        return LoadReason(target=next(iter(dist.modules), None))
