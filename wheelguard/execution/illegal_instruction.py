"""Add to the record of an import order the instructions at which it got SIGILL."""

from __future__ import annotations

import dataclasses
import signal
from collections.abc import Iterable, Mapping
from typing import Any

from wheelguard.execution.records import EXIT, IllegalInstruction, OrderRecord, Step

SIGILL = int(signal.SIGILL)


def with_instructions(record: OrderRecord, events: Iterable[Mapping[str, Any]]) -> OrderRecord:
    """Give the failures of a run the instructions that a second run of its job has reported."""
    imports = [Step.importing(module) for module in record.job.order]
    steps = [*imports, *record.job.probes, EXIT]
    by_step = {steps[event["step"]].name: IllegalInstruction.from_event(event) for event in events}

    results = []
    for result in record.results:
        failure = result.failure
        if failure and failure.signal == SIGILL:
            failure = dataclasses.replace(failure, instruction=by_step.get(result.step.name))
        results.append(dataclasses.replace(result, failure=failure))
    return dataclasses.replace(record, results=tuple(results))
