"""From the report of a job to its output and its exit status."""

from __future__ import annotations

import dataclasses
import os
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import TextIO

from wheelguard import settings
from wheelguard.cli.output import Output, progress
from wheelguard.errors import WheelguardError
from wheelguard.formats import document, text
from wheelguard.model import Report
from wheelguard.pipeline.baseline import earlier_targets
from wheelguard.sources import wheels
from wheelguard.verdict.acceptance import accept, exit_status


class Delivery:
    """It is made before the job, so that a bad file or setting costs no time."""

    def __init__(self, arguments: Namespace, stream: TextIO | None = None) -> None:
        self._arguments = arguments
        self._output = Output(arguments.output, stream)
        self.settings = settings.find()
        self._baseline: Report | None = None
        self._wheels: str | None = None
        if file := arguments.baseline:
            if file.endswith(".whl") or os.path.isdir(file):
                wheels.wheels_at(file)
                self._wheels = file
            else:
                from wheelguard import saved

                self._baseline = saved.load(file)

    @property
    def targets(self) -> Sequence[str]:
        """Those that were typed. With neither these nor ``-r``, those of the settings."""
        typed: Sequence[str] = self._arguments.targets
        return typed if typed or self._arguments.requirement_files else self.settings.targets

    def on_targets(self, job: Callable[[Sequence[str]], Report], targets: Sequence[str]) -> int:
        """Do a job, and for a baseline of wheels, the same job on those."""
        earlier = earlier_targets(targets, self._wheels) if self._wheels else []
        report = job(targets)
        notes = list(report.notes)
        if targets and not self._arguments.targets:
            notes.append("The targets are those of [tool.wheelguard] in pyproject.toml.")
        if earlier:
            try:
                self._baseline = job(earlier)
            except WheelguardError as error:
                notes.append(f"The baseline was only scanned: {str(error).splitlines()[0]}")
        inputs = tuple(self._arguments.requirement_files)
        return self.finish(dataclasses.replace(report, inputs=inputs, notes=tuple(notes)))

    def finish(self, report: Report) -> int:
        """Write the report, and return the exit status."""
        arguments = self._arguments
        baseline = self._baseline or (_scan(self._wheels) if self._wheels else None)
        if self._wheels and baseline and not baseline.is_complete:
            for each in (each for each in baseline.skipped if each not in report.skipped):
                raise WheelguardError(f"the baseline cannot be read: {each.file}: {each.reason}")
        names = {dist.name for dist in report.distributions}
        if baseline and names and names.isdisjoint(dist.name for dist in baseline.distributions):
            note = f"The baseline {arguments.baseline} has none of these distributions."
            report = dataclasses.replace(report, notes=(*report.notes, note))
        report = accept(report, self.settings.ignores, baseline)
        if arguments.format == "text":
            self._output.write(text.render(report, verbose=arguments.verbose))
        else:
            self._output.write(document(report, arguments.format))
        self._output.close()
        return exit_status(report, arguments.fail_on or self.settings.fail_on)


def _scan(wheels: str) -> Report:
    from wheelguard.pipeline.scan import Options, scan

    with progress() as update:
        return scan(Options([wheels]), update)
