"""Runs experiments within a time budget, and keeps the record of them."""

from __future__ import annotations

import dataclasses
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.diagnosis.mirror import mirror
from wheelguard.model import Experiment
from wheelguard.rules.undo import Undo
from wheelguard.runner.process import CancelledError
from wheelguard.runner.runner import Job, Runner
from wheelguard.runner.steps import Result
from wheelguard.runner.treatment import Treatment, Veil


class OutOfTimeError(Exception):
    """The budget is spent. What was found until then stands."""


@dataclass
class Bench:
    """Each experiment is one fresh process."""

    runner: Runner
    deadline: float
    show: Callable[[str], None]
    experiments: list[Experiment] = field(default_factory=list)
    _known: dict[str, list[Result]] = field(default_factory=dict)

    def check_time(self) -> None:
        """Raise :class:`OutOfTimeError` if nothing more may be started."""
        if time.monotonic() >= self.deadline:
            raise OutOfTimeError

    def run(self, title: str, job: Job, treatment: Treatment) -> list[Result]:
        """The steps that failed. The same experiment is made only once."""
        key = repr((job.order, [step.name for step in job.probes], treatment))
        if key not in self._known:
            self.check_time()
            self.show(title)
            try:
                failures = self.runner.experiment(job, treatment, self.deadline).failures
            except CancelledError:
                raise OutOfTimeError from None
            self._known[key] = failures
            first = failures[0] if failures else None
            step = first.step.name if first else None
            self.experiments.append(
                Experiment(title, job.order, first.outcome if first else "ok", step)
            )
        return self._known[key]

    def undoing(self, title: str, job: Job, undo: Undo) -> list[Result] | None:
        """The steps that failed with some hazards undone; None if they could not be undone."""
        self.check_time()
        veils = tuple(
            Veil(
                each.root,
                each.provider.path,
                each.provider.elf.symbols.visibility_offsets(each.symbols),
            )
            for each in undo.unbinds
            if each.symbols
        )
        treatment = Treatment(undo.env, around=undo.around, veils=veils)
        folder = Path(tempfile.mkdtemp(dir=self.runner.scratch)).resolve()
        try:
            mirrors = mirror(undo.edits, folder) if undo.edits else ()
            return self.run(title, job, dataclasses.replace(treatment, mirrors=mirrors))
        except OSError:
            return None
        finally:
            shutil.rmtree(folder, ignore_errors=True)
