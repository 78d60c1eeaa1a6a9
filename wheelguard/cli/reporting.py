"""Apply the settings and the baseline to a report, write it, and choose the exit status."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any, TextIO, TypeVar

from wheelguard.analysis.promises import exit_status
from wheelguard.cli.output import Output, progress
from wheelguard.commands.baseline import Baseline, with_note
from wheelguard.commands.selection import Selection, doubts, select
from wheelguard.model import Report
from wheelguard.reporting import settings
from wheelguard.reporting.acceptance import accept
from wheelguard.reporting.formats import document, text
from wheelguard.reporting.policy.findings import with_denied, with_policy_notes

S = TypeVar("S", bound=Selection)


def uses_configured_targets(arguments: Namespace) -> bool:
    """Say whether the targets come from the settings, because no target and no ``-r`` was given."""
    return not (arguments.targets or arguments.requirement_files)


def selected(options: S) -> tuple[S, str]:
    """Replace the folders and files among a command's targets. A sentence says what was taken."""
    typed = Selection(*(getattr(options, each.name) for each in dataclasses.fields(Selection)))
    chosen, source = select(typed, has_requirements=bool(getattr(options, "requirements", ())))
    return dataclasses.replace(options, **vars(chosen)), source


class Reporter:
    """Writes a job's report. Create it before the job, so that bad input is refused at once."""

    def __init__(self, arguments: Namespace, stream: TextIO | None = None) -> None:
        self._arguments = arguments
        self._output = Output(arguments.output, stream)
        self.settings = settings.find()
        self.baseline = Baseline(arguments.baseline, self._scan) if arguments.baseline else None

    def run_job(self, command: Callable[[Any], Report], options: Any) -> int:
        """Run ``check`` or ``scan`` with its options, write the report, and return the status."""
        has_configured = uses_configured_targets(self._arguments) and options.targets
        options, source = selected(options)

        def job(targets: Sequence[str]) -> Report:
            with progress():
                return self._with_policy(command(dataclasses.replace(options, targets=targets)))

        targets = options.targets
        report = self.baseline.run_both(job, targets) if self.baseline else job(targets)
        if has_configured:
            note = "The targets are those of [tool.wheelguard] in pyproject.toml."
            report = with_note(report, note)
        report = with_note(report, source) if source else report
        report = dataclasses.replace(
            report,
            notes=(*report.notes, *(untested := doubts(options))),
            untested=(*report.untested, *untested),
            inputs=tuple(options.requirement_files),
            source=source,
        )
        return self.write(report)

    def write(self, report: Report) -> int:
        """Write the report, and return the exit status."""
        arguments, old = self._arguments, None
        if self.baseline:
            report, old = self.baseline.pair(report)
        report = accept(report, self.settings.ignores, old)
        if arguments.format == "text":
            self._output.write(text.render(report, verbose=arguments.verbose))
        else:
            self._output.write(document(report, arguments.format))
        self._output.close()
        return exit_status(report, arguments.fail_on or self.settings.fail_on)

    def _scan(self, targets: Sequence[str]) -> Report:
        from wheelguard.commands.scan.command import ScanOptions, scan

        with progress():
            return self._with_policy(scan(ScanOptions(targets)))

    def _with_policy(self, report: Report) -> Report:
        """Apply the policy last, so that no cached report depends on the date or the settings."""
        return with_denied(with_policy_notes(report), self.settings.deny)
