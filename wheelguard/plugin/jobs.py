"""The messages between pytest's process and the worker: jobs, planned tests and results.

They travel as JSON, so their fields hold only plain data.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

JobKind = Literal["plan", "order", "pairs", "script", "scenario"]


@dataclass(frozen=True)
class PlanJob:
    """List the tests that the options ask for."""

    kind: ClassVar[JobKind] = "plan"


@dataclass(frozen=True)
class OrderJob:
    """Test one import order."""

    kind: ClassVar[JobKind] = "order"

    modules: Sequence[str]
    #: Whether the order has every target. The project's probes run only after such an order.
    is_full: bool


@dataclass(frozen=True)
class PairsJob:
    """Test the suspect pairs among some modules."""

    kind: ClassVar[JobKind] = "pairs"

    modules: Sequence[str]


@dataclass(frozen=True)
class ScriptJob:
    """Test the code that a test has given to ``import_order.run``."""

    kind: ClassVar[JobKind] = "script"

    modules: Sequence[str]
    #: A ``Script`` as plain data.
    script_data: Mapping[str, Any]


@dataclass(frozen=True)
class ScenarioJob:
    """Test one case of a scenario file."""

    kind: ClassVar[JobKind] = "scenario"

    file: str
    name: str


WorkerJob = PlanJob | OrderJob | PairsJob | ScriptJob | ScenarioJob

_JOB_TYPES: dict[JobKind, type[WorkerJob]] = {
    job_type.kind: job_type for job_type in (PlanJob, OrderJob, PairsJob, ScriptJob, ScenarioJob)
}


def job_from_data(kind: JobKind, fields: Mapping[str, Any]) -> WorkerJob:
    """Rebuild a job that was sent as JSON."""
    return _JOB_TYPES[kind](**fields)


@dataclass(frozen=True)
class PlannedTest:
    """A test that the plugin adds to pytest's collection."""

    name: str
    job: WorkerJob
    #: Empty for a test that is to run.
    skip_reason: str = ""
    #: An ordinary pytest warning that the test gives before its job runs.
    warning: str = ""

    def as_data(self) -> dict[str, Any]:
        """Return the test as plain data."""
        return {**dataclasses.asdict(self), "job_kind": self.job.kind}

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> PlannedTest:
        """Rebuild a test from the result of :meth:`as_data`."""
        return cls(
            name=data["name"],
            job=job_from_data(data["job_kind"], data["job"]),
            skip_reason=data["skip_reason"],
            warning=data["warning"],
        )


class WorkerResult(NamedTuple):
    """How the job of a test ended."""

    outcome: Literal["passed", "failed", "skipped", "xfailed"]
    #: The output of a test that passed, or else the reason.
    text: str = ""
    #: For pytest's summary.
    warnings: Sequence[str] = ()
