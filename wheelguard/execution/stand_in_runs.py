"""Make the record of a run in a stand-in environment comparable with the other records."""

from __future__ import annotations

import dataclasses

from wheelguard.execution.records import OrderRecord, StepResult
from wheelguard.install.stand_in import StandIn


def with_original_frames(record: OrderRecord, stand_in: StandIn) -> OrderRecord:
    """Give each frame its path in the user's environment, so that a known failure keeps its key."""

    def moved(result: StepResult) -> StepResult:
        if not (failure := result.failure):
            return result
        frames = tuple(each._replace(file=stand_in.original(each.file)) for each in failure.frames)
        return dataclasses.replace(result, failure=dataclasses.replace(failure, frames=frames))

    return dataclasses.replace(record, results=tuple(map(moved, record.results or ())))
