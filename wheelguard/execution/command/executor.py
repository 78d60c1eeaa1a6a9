"""Run the user's command again, for experiments."""

from __future__ import annotations

import dataclasses
import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from wheelguard.execution.command.session import Rerun, watch
from wheelguard.execution.command.session_reader import SessionReader
from wheelguard.execution.executor import CancelledError, CannotRunError, RunOverrides
from wheelguard.execution.records import CommandRecord, Job, Order, is_subsequence
from wheelguard.install.stand_in_cache import StandIns

#: The time limit of a run that starts after the deadline. A limit of 0 would mean no limit.
_SHORTEST_TIMEOUT = 0.001


class CommandExecutor:
    """Runs the user's command with the overrides of an experiment.

    A job's order only names the modules that matter. The command itself imports and tests them.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        failed_order: Order,
        reader: SessionReader,
        scratch: Path,
        timeout: float | None,
    ) -> None:
        """``failed_order`` is the import order of the process that failed in the first run."""
        self._command = command
        self._failed_order = failed_order
        self._reader = reader
        self._scratch = scratch
        self._timeout = timeout
        self._run_count = 0

    @property
    def scratch(self) -> Path:
        """A temporary folder for the files that experiments make."""
        return self._scratch

    @property
    def run_count(self) -> int:
        """How many times this executor has started the command."""
        return self._run_count

    def job(self, order: Order) -> Job:
        """Return a job with no probes: the command is the only test."""
        return Job(order)

    def stand_ins(self) -> StandIns:
        """Refuse the experiments that install wheels."""
        raise CannotRunError("the command chooses its own interpreter, so no copy can replace that")

    def run(
        self, job: Job, overrides: RunOverrides, deadline: float, *, traced: bool = False
    ) -> list[CommandRecord]:
        """Run the command once more, with no input and no output.

        Only the command's exit status can fail the run. A run that passes gives no records,
        unless it is ``traced``.
        """
        if not is_subsequence(job.order, self._failed_order):
            # The command would not import the modules in this order, so the prelude does.
            imports = "".join(f"__import__({name!a})\n" for name in job.order)
            overrides = dataclasses.replace(overrides, prelude=overrides.prelude + imports)
        packages = [name.partition(".")[0] for name in job.order]
        plan = overrides.plan(packages)

        time_left = max(deadline - time.monotonic(), _SHORTEST_TIMEOUT)
        own_limit = self._timeout or math.inf
        timeout = min(own_limit, time_left)

        self._run_count += 1
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            rerun = Rerun(plan, overrides.variables(os.environ))
            session = watch(self._command, Path(folder), timeout, rerun)
            if session.stopped == "interrupt":
                raise KeyboardInterrupt
            if session.stopped and time_left < own_limit:
                raise CancelledError
            if not session.failed and not traced:
                return []
            return self._reader.records(session, traced=traced)
