"""Make the record of a run in a stand-in environment comparable with the other records."""

from __future__ import annotations

import dataclasses

from wheelguard.execution.records import OrderRecord, StepResult
from wheelguard.install.stand_in import StandIn


def with_original_frames(record: OrderRecord, stand_in: StandIn) -> OrderRecord:
    """Give each frame its path in the user's environment, so that a known failure keeps its key."""
    results = tuple(_with_original_files(result, stand_in) for result in record.results)
    return dataclasses.replace(record, results=results)


def _with_original_files(result: StepResult, stand_in: StandIn) -> StepResult:
    if result.failure is None:
        return result
    frames = [frame._replace(file=stand_in.original(frame.file)) for frame in result.failure.frames]
    failure = dataclasses.replace(result.failure, frames=tuple(frames))
    return dataclasses.replace(result, failure=failure)
