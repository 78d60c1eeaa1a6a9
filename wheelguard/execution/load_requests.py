"""List what a process asked the loader and ``find_library`` for, and whose code was asking."""

from __future__ import annotations

import bisect
from collections.abc import Sequence

from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.failures import is_hidden
from wheelguard.execution.records import LoadRequest, Step
from wheelguard.execution.stack_lines import StackLine, stack_of
from wheelguard.loader.bindings import Bindings


def load_requests(
    log: EventLog,
    bindings: Bindings | None,
    steps: Sequence[Step] = (),
    of_workers: Sequence[Event] = (),
) -> tuple[LoadRequest, ...]:
    """Return the requests in the order in which they were made.

    An import order has ``steps``, and ``of_workers`` has the events of its scripts' workers.
    """
    begins = [event["time"] for event in log.all("step")]

    def step_at(time: int) -> Step | None:
        number = bisect.bisect_right(begins, time) - 1
        return steps[number] if 0 <= number < len(steps) else None

    # Each request comes with its time. A lookup is over before the load that has the same time.
    timed = [(event["time"], _lookup(event, log, steps)) for event in log.all("lookup")]
    calls = {event["file"]: event for event in log.all("open")}
    for attempt in bindings.attempts if bindings else ():
        call = calls.get(attempt.name)
        request = LoadRequest(
            name=attempt.name,
            has_failed=attempt.has_failed,
            attempt=attempt,
            stack=_stack(call, log) if call else (),
            step=step_at(attempt.time),
        )
        timed.append((attempt.time, request))
    timed.sort(key=lambda pair: pair[0])

    requests = [request for _time, request in timed]
    for event in of_workers:
        if event["event"] == "lookup":
            requests.append(_lookup(event, log, steps))
    return tuple(requests)


def _lookup(event: Event, log: EventLog, steps: Sequence[Step]) -> LoadRequest:
    number = event.get("step", -1)
    return LoadRequest(
        name=f"lib{event['name']}.so",
        has_failed=not event["is_found"],
        is_lookup=True,
        stack=_stack(event, log),
        step=steps[number] if 0 <= number < len(steps) else None,
    )


def _stack(event: Event, log: EventLog) -> tuple[StackLine, ...]:
    """Return an event's lines, without those that a failure's frames leave out."""
    lines = [line for line in stack_of(event) if not is_hidden(line.file)]
    return tuple(line._replace(file=log.resolve(line.file)) for line in lines)
