"""Compare the failures in a report's runs with those that a baseline has recorded."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wheelguard.analysis import failure_gist
from wheelguard.model import Run


@dataclass(frozen=True)
class RecordedFailure:
    """A failed step, as every release of wheelguard has written it into a report."""

    step: str
    outcome: str
    #: The words of the detail, and those of the stack. A run has only its first failure's stack.
    detail: str
    stack: str = ""

    def is_same_as(self, other: RecordedFailure, *, has_known_cause: bool) -> bool:
        """Tell whether two failures are the same one."""
        if (self.step, self.outcome) != (other.step, other.outcome):
            return False
        if self.outcome == "timeout":
            return True
        if self.outcome == "crash" and has_known_cause:
            return True  # one conflict gives SIGSEGV in one run, and SIGABRT in the next
        if self.stack and other.stack and self.stack != other.stack:
            return False
        # A detail may start with a line that was printed. The report of a command leaves that out.
        shorter, longer = sorted([self.detail, other.detail], key=len)
        return f" {longer}".endswith(f" {shorter}")


def failures_in(runs: Iterable[Run]) -> Iterator[RecordedFailure]:
    """Yield the failed steps of some runs."""
    for run in runs:
        outcomes = {probe.name: probe.outcome for probe in run.probes}
        for step, detail in run.failed_steps().items():
            is_first = step == (run.step or "exit")
            yield RecordedFailure(
                step=step,
                outcome=run.outcome if is_first else outcomes[step],
                detail=failure_gist.words(detail),
                stack=failure_gist.of_stack(run.stack) if is_first else "",
            )
