"""``--rerun``: make the experiments of a diagnosis on the user's own command."""

from __future__ import annotations

import dataclasses
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.pipeline.running.incidents import bare_incident
from wheelguard.pipeline.running.study import Studies
from wheelguard.rules import lasting
from wheelguard.rules.hazard import Hazard
from wheelguard.runner.process import CancelledError
from wheelguard.runner.runner import Job
from wheelguard.runner.steps import Execution
from wheelguard.runner.treatment import Treatment
from wheelguard.verdict.findings import identify
from wheelguard.watch.session import Rerun, watch


@dataclass
class Repeater:
    """A job's order is that of the modules that matter. The command itself does the rest."""

    command: tuple[str, ...]
    order: tuple[str, ...]
    scratch: Path
    timeout: float | None
    studies: Studies
    count: int = 0
    _hazards: dict[Execution, dict[str, Hazard]] = field(default_factory=dict)

    def experiment(
        self, job: Job, treatment: Treatment, deadline: float, *, traced: bool = False
    ) -> Execution:
        """Run the command once more. Raises ``CancelledError`` at the deadline."""
        if job.order != self.order:
            imports = lasting.importing(job.order)
            treatment = dataclasses.replace(treatment, prelude=treatment.prelude + imports)
        rerun = Rerun(treatment, frozenset(name.partition(".")[0] for name in job.order))
        left = max(deadline - time.monotonic(), 0.001)
        self.count += 1
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            session = watch(self.command, Path(folder), min(self.timeout or left, left), rerun)
            if session.stopped == "interrupt":
                raise KeyboardInterrupt
            if session.stopped and left < (self.timeout or float("inf")):
                raise CancelledError
            results = (bare_incident(session).result,) if session.failed else ()
            execution = Execution(job.order, results, session.output, None)
            if traced:
                seen = (each.observation.hazards for each in self.studies.of(session))
                self._hazards[execution] = {identify(h): h for hazards in seen for h in hazards}
        return execution

    def hazards_of(self, execution: Execution) -> dict[str, Hazard]:
        """Those of a traced run, by their ids."""
        return self._hazards[execution]
