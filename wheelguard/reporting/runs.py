"""Sum the records of real processes up as the runs that a report shows."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelguard.execution.records import (
    CommandRecord,
    Failure,
    ObservedRecord,
    Order,
    OrderRecord,
    StepResult,
)
from wheelguard.model import ProbeResult, Run


def runs_of_orders(records: Iterable[ObservedRecord]) -> list[Run]:
    """Return one run for each import order, with the details of its first repeat that failed."""
    by_order: dict[Order, list[OrderRecord]] = defaultdict(list)
    for record in records:
        if isinstance(record, OrderRecord) and record.order:
            by_order[record.order].append(record)
    return [_run_of_order(same_order) for same_order in by_order.values()]


def run_of_process(record: CommandRecord) -> Run:
    """Return the run for one process of the user's command."""
    if not record.failures:
        return Run(record.order, outcome="ok", detail=record.ending, process=record.process)
    run = Run(record.order, outcome="ok", output=record.output, process=record.process)
    failure = record.failures[-1]
    return _with_failure(run, failure, detail=failure.summary, failed_repeats=1)


def _run_of_order(records: Sequence[OrderRecord]) -> Run:
    job = records[0].job
    repeats = [record for record in records if record.job == job]
    failed_repeats = [record for record in repeats if record.failures]
    shown_repeat = failed_repeats[0] if failed_repeats else repeats[0]
    # After a crash, the remaining probes have run in further processes, with a shorter job.
    continuations = [record for record in records if record.job != job]

    output = ""
    results: list[StepResult] = []
    failures: list[Failure] = []
    for record in (shown_repeat, *continuations):
        output += record.output
        results += record.results
        failures += record.failures

    probes = [result for result in results if result.step.kind in ("script", "probe")]
    run = Run(
        shown_repeat.order,
        outcome="ok",
        output=output,
        probes=tuple(_probe_result(result) for result in probes),
        repeats=len(repeats),
    )
    if not failures:
        return run
    first = failures[0]
    failed_count = max(len(failed_repeats), 1)
    return _with_failure(run, first, detail=_detail(first), failed_repeats=failed_count)


def _probe_result(result: StepResult) -> ProbeResult:
    if result.failure:
        return ProbeResult(result.step.name, result.outcome, detail=_detail(result.failure))
    return ProbeResult(result.step.name, result.outcome, detail=result.unavailable or "")


def _with_failure(run: Run, failure: Failure, *, detail: str, failed_repeats: int) -> Run:
    return dataclasses.replace(
        run,
        outcome=failure.outcome,
        step=failure.step.name,
        detail=detail,
        stack=failure.stack,
        failed_repeats=failed_repeats,
    )


def _detail(failure: Failure) -> str:
    """Sum a failure up in one line, with the reason that a native library has printed."""
    summary = failure.summary
    printed = _printed_error(failure)
    if printed is None:
        return summary
    first_line = failure.detail.partition("\n")[0]
    if first_line.rstrip().endswith(":"):
        # The rest of the line only introduces what was printed.
        summary = summary.partition(":")[0]
    return f"{printed}; {summary}"


def _printed_error(failure: Failure) -> str | None:
    """Find the first line of a step's output that tells of an error, and is not in the summary."""
    summary = failure.summary
    for line in failure.output.splitlines():
        text = line.strip()
        if "error" in text.lower() and text not in summary:
            return text
    return None
