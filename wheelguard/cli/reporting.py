"""Apply the settings and the baseline to a report, write it, and choose the exit status."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, TextIO, TypeVar

from wheelguard.analysis.promises import exit_status
from wheelguard.cli.output import Output, progress
from wheelguard.commands.baseline import Baseline
from wheelguard.commands.selection import Selection, doubts, select
from wheelguard.model import Report
from wheelguard.reporting import settings
from wheelguard.reporting.finish import Provenance, finish
from wheelguard.reporting.formats import document, text

S = TypeVar("S", bound=Selection)


def uses_configured_targets(arguments: Namespace) -> bool:
    """Say whether the targets come from the settings, because no target and no ``-r`` was given."""
    return not (arguments.targets or arguments.requirement_files)


def selected(options: S, arguments: Namespace) -> tuple[S, Provenance]:
    """Replace the folders and files among a command's targets, and say what was taken."""
    typed = Selection(*(getattr(options, each.name) for each in dataclasses.fields(Selection)))
    chosen, source = select(typed, has_requirements=bool(getattr(options, "requirements", ())))
    provenance = Provenance(
        inputs=tuple(chosen.requirement_files),
        source=source,
        doubts=tuple(doubts(chosen)),
        has_configured_targets=uses_configured_targets(arguments) and bool(typed.targets),
    )
    return dataclasses.replace(options, **vars(chosen)), provenance


class Reporter:
    """Writes a job's report. Create it before the job, so that bad input is refused at once."""

    def __init__(self, arguments: Namespace, stream: TextIO | None = None) -> None:
        self._arguments = arguments
        self._output = Output(arguments.output, stream)
        self.settings = settings.find()
        self.baseline = Baseline(arguments.baseline, self._scan) if arguments.baseline else None

    def run_job(self, command: Callable[[Any], Report], options: Any) -> int:
        """Run ``check`` or ``scan`` with its options, write the report, and return the status."""
        options, provenance = selected(options, self._arguments)

        def job(targets: Sequence[str]) -> Report:
            with progress():
                return command(dataclasses.replace(options, targets=targets))

        targets = options.targets
        report = self.baseline.run_both(job, targets) if self.baseline else job(targets)
        return self.write(report, provenance)

    def write(self, report: Report, provenance: Provenance | None = None) -> int:
        """Write the report, and return the exit status."""
        arguments, old = self._arguments, None
        if self.baseline:
            report, old = self.baseline.pair(report)
            if self.baseline.is_wheels:
                old = finish(old, self.settings, reviews_bundling=True)
        report = finish(
            report,
            self.settings,
            provenance=provenance,
            baseline=old,
            reviews_bundling=provenance is not None,
        )
        if arguments.format == "text":
            self._output.write(text.render(report, verbose=arguments.verbose))
        else:
            self._output.write(document(report, arguments.format))
        self._output.close()
        return exit_status(report, arguments.fail_on or self.settings.fail_on)

    def _scan(self, targets: Sequence[str]) -> Report:
        from wheelguard.commands.scan.command import ScanOptions, scan

        with progress():
            return scan(ScanOptions(targets))
