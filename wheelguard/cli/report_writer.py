"""Write a finished report as the options ask, and choose the exit status."""

from __future__ import annotations

from typing import TextIO

from wheelguard.analysis.promises import exit_status
from wheelguard.cli import options
from wheelguard.cli.arguments import Arguments
from wheelguard.cli.output import Output
from wheelguard.host import progress
from wheelguard.model import Report
from wheelguard.reporting.formats import document


class ReportWriter:
    """Writes one report. Create it before the job, so that a bad output file is refused at once."""

    def __init__(self, arguments: Arguments, stream: TextIO | None = None) -> None:
        self._output = Output(arguments[options.OUTPUT], stream)
        self._format = arguments[options.FORMAT]
        self._verbose = arguments[options.VERBOSE]

    @property
    def shows_hashes(self) -> bool:
        """Whether the format has the files' hashes. Hashing reads whole files, so it is slow."""
        return self._format in ("json", "cyclonedx")

    @property
    def is_brief(self) -> bool:
        """Whether only the errors are explained, and the other findings get a line at most."""
        return self._format == "text" and not self._verbose

    def write(self, report: Report) -> int:
        """Write the report, and return the exit status."""
        progress.show("Writing the report")
        if self._format == "text":
            from wheelguard.reporting.formats import text

            self._output.write(text.render(report, verbose=self._verbose))
        else:
            self._output.write(document(report, self._format))
        self._output.close()
        return exit_status(report, report.fail_on)
