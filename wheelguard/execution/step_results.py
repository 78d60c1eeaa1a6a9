"""Work out how each step of an import order ended, from the child's events and its exit status."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np

from wheelguard.execution import failures
from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.hidden_failures import HiddenFailures
from wheelguard.execution.lost_threads import with_lost_threads
from wheelguard.execution.records import EXIT, START, Failure, StateChange, Step, StepResult
from wheelguard.execution.stuck_forks import StuckFork
from wheelguard.execution.supervisor import MOST_OUTPUT, ChildEnding, ChildFiles
from wheelguard.model import Outcome

_MEGABYTE = 1024 * 1024
_IMPORT_STATEMENT = re.compile(r"import ([\w.]+)")


def step_results(
    steps: Sequence[Step],
    log: EventLog,
    ending: ChildEnding,
    files: ChildFiles,
    timeout: float,
    prelude: str,
) -> Iterator[StepResult]:
    """Yield a result for each step that began, and one for the exit if the process got that far."""
    reader = _StepResultReader(log, files, prelude, ending.stuck_forks)
    begins = log.all("step")
    ends = log.all("done")
    for number, (step, begin, end) in enumerate(zip(steps, begins, ends, strict=False)):
        yield reader.finished_step(number, step, begin=begin, end=end)

    if _has_failed_import(steps, log):
        return  # the child stops after an import that fails

    # What remains is the step during which the process ended.
    number = len(ends)
    output = files.printed(ends[-1]["printed"] if ends else 0)
    if not begins:
        step = START
    elif number < len(steps):
        step = steps[number]
    else:
        step = EXIT

    has_begun_exit = step is EXIT and len(begins) > number
    if has_begun_exit and ending.status == 0 and not ending.stopped:
        failure = reader.failure(number, EXIT, output)
        yield StepResult(EXIT, failure=failure, output=output)
    else:
        yield reader.cut_short_step(number, step, output, ending=ending, timeout=timeout)


def _has_failed_import(steps: Sequence[Step], log: EventLog) -> bool:
    fatal = [event for event in log.all("exception") if "is_fatal" in event]
    return any(steps[event["step"]].kind == "import" for event in fatal)


class _StepResultReader:
    """Makes the result of each step from the events and files of one child."""

    def __init__(
        self, log: EventLog, files: ChildFiles, prelude: str, stuck_forks: Sequence[StuckFork]
    ) -> None:
        self._stuck_forks = stuck_forks
        self._log = log
        self._files = files
        self._prelude = prelude
        self._exceptions = log.all("exception")
        self._hidden = HiddenFailures(files["journal"], log)
        self._unclaimed_changes = log.changes()

    def finished_step(self, number: int, step: Step, *, begin: Event, end: Event) -> StepResult:
        """Make the result of a step that the process survived."""
        output = self._files.printed(begin["printed"], end["printed"])
        failure = self.failure(number, step, output)
        distance = None
        if failure is None:
            mismatch = end.get("mismatch")
            if step.sample and "shape" in end:
                pixels = np.fromfile(self._files.pixels(number), end["format"])
                mismatch, distance = step.sample.compare(pixels.reshape(end["shape"]))
            if mismatch:
                failure = Failure(step, outcome="wrong-result", detail=mismatch, output=output)

        unavailable = end.get("unavailable")
        is_untested = end.get("is_untested", False)
        if failure is None and self._hidden.has_skipped_all_tests(number):
            unavailable = "all of its tests were skipped"
            is_untested = True

        return StepResult(
            step,
            failure=self._with_lost_threads(failure, number) if failure else None,
            output=output,
            unavailable=unavailable,
            is_untested=is_untested,
            distance=distance,
            seconds=end["seconds"],
            changes=self._claim_changes(step),
            forks=self._log.forks(number),
            has_children=end["children"],
        )

    def cut_short_step(
        self, number: int, step: Step, output: str, *, ending: ChildEnding, timeout: float
    ) -> StepResult:
        """Make the result of the step in which the process died or was killed."""
        outcome, detail = _describe_ending(ending, timeout)
        failure = failures.from_dump(
            step,
            outcome,
            detail,
            output=output,
            dump=self._files["stacks"].read_text("utf-8", "replace"),
            signal_number=-ending.status if ending.status < 0 else None,
        )
        death = self._hidden.death(number, step, output)
        if death and outcome == "timeout":
            # A pool waits for ever for the task of a worker that has died.
            failure = dataclasses.replace(
                failure,
                detail=f"{failure.detail}, after this failure: {death.summary}",
                stack=f"{death.stack}\n{failure.stack}",
            )
        return StepResult(
            step,
            failure=self._with_lost_threads(self._located(failure), number),
            output=output,
            changes=self._claim_changes(step),
            forks=self._log.forks(number),
        )

    def failure(self, number: int, step: Step, output: str) -> Failure | None:
        """Return the failure of a step that the process survived, if there was one."""
        own = self._exception(number, step, output)
        death = self._hidden.death(number, step, output)
        if own and death and death.outcome == "crash":
            # The script may have seen no more than that its pool is broken.
            return dataclasses.replace(
                own,
                stack=f"{death.detail}:\n{death.stack}\n{own.stack}",
                causes=f"{own.causes}\n{death.detail}",
            )
        if own:
            return own
        if death:
            return self._located(death)
        return self._hidden.untested(number, step, output)

    def _exception(self, number: int, step: Step, output: str) -> Failure | None:
        """Return the failure for an exception during a step, if there was one."""
        events = [event for event in self._exceptions if event["step"] == number]
        if not events:
            return None
        # A step's own exception says more than an exception in one of its threads.
        fatal = [event for event in events if "is_fatal" in event]
        event = fatal[0] if fatal else events[0]
        return self._located(failures.from_exception(step, event, output))

    def _located(self, failure: Failure) -> Failure:
        # A fix's prelude may make an import early. Its failure belongs to that import's own step.
        module = _module_imported_by_prelude(failure, self._prelude)
        if module is not None:
            failure = dataclasses.replace(failure, step=Step.importing(module))
        return failures.with_site(failure, self._log)

    def _with_lost_threads(self, failure: Failure, number: int) -> Failure:
        """Add the workers that waited during a step. One that ended by itself has not hung."""
        stuck = []
        for fork in self._stuck_forks:
            if number in fork.steps and (fork.is_left_over or self._hidden.was_killed(fork.pid)):
                stuck.append(fork)
        return with_lost_threads(failure, stuck, self._log)

    def _claim_changes(self, step: Step) -> tuple[StateChange, ...]:
        """Return the changes of state for a step's target. Only the first such step gets them."""
        if step.kind == "probe":
            return ()
        return self._unclaimed_changes.pop(step.target or "", ())


def _module_imported_by_prelude(failure: Failure, prelude: str) -> str | None:
    """Name the module that the prelude was importing when an import step failed, if any."""
    if failure.step.kind != "import" or not failure.frames:
        return None
    outermost = failure.frames[0]
    lines = prelude.splitlines()
    if outermost.file != "<string>" or not 1 <= outermost.line <= len(lines):
        return None
    match = _IMPORT_STATEMENT.fullmatch(lines[outermost.line - 1])
    return match[1] if match else None


def _describe_ending(ending: ChildEnding, timeout: float) -> tuple[Outcome, str]:
    """Return the outcome and the detail for a process that ended in the middle of a step."""
    if ending.stopped == "timeout":
        unit = "second" if timeout == 1 else "seconds"
        return "timeout", f"still running after {timeout:g} {unit}"
    if ending.stopped == "flood":
        return "error", f"stopped after printing {MOST_OUTPUT // _MEGABYTE} MB"
    if detail := failures.crash_detail(ending.status):
        return "crash", detail
    outcome: Outcome = "crash" if ending.status else "error"
    return outcome, f"the process ended abruptly with status {ending.status}"
