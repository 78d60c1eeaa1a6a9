"""Write the text that pytest shows for a failed test. This runs in the worker."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Sequence

from wheelguard.execution.failures import frames_in
from wheelguard.model import Finding, Report, Run
from wheelguard.plugin.source_map import Script, WrittenAt
from wheelguard.reporting.formats import terminal, text
from wheelguard.reporting.formats.words import what_happened
from wheelguard.text.escapes import clipped, printable

#: How much is shown of the end of an output or a stack.
_MAX_LINES = 40
_MAX_LINE_LENGTH = 1000


def headline(finding: Finding) -> str:
    """Return one line with a finding's rule and the start of its message."""
    first_line = finding.message.splitlines()[0]
    return printable(f"{finding.rule}: {first_line}")


def render_report(report: Report) -> str:
    """Return a report as the terminal would show it."""
    return terminal.to_string(text.render(report)).rstrip()


def render_findings(report: Report, findings: Sequence[Finding]) -> str:
    """Render a report with only some of its findings, and without the inventory."""
    distributions = tuple(
        dataclasses.replace(dist, libraries=(), capabilities={}) for dist in report.distributions
    )
    narrowed = dataclasses.replace(report, findings=tuple(findings), distributions=distributions)
    return render_report(narrowed)


def describe_failed_order(run: Run) -> str:
    """Describe the failure of an import order, with the end of its output and of its stack."""
    first_line = f"{what_happened(run)} (import {', '.join(run.order)})"
    return _with_details(first_line, [run.output, run.stack])


def describe_failed_script(run: Run, script: Script, root: str) -> str:
    """Describe a failure of a test's code, starting with the test's line at which it happened."""
    call = label(script.call, root)
    place = label(_place_of_failure(run, script), root)

    problem = clipped(script.translate(run.detail), _MAX_LINE_LENGTH)
    if run.step != os.path.basename(script.file):
        # An import has failed before the script could run.
        problem = f"{run.step}: {problem}"

    details = [script.translate(run.output), script.translate(run.stack)]
    if place != call:
        details.append(f"import_order.run was called at {call}.")
    return _with_details(f"{place}: {problem} (import {', '.join(run.order)})", details)


def label(place: WrittenAt, root: str) -> str:
    """Return ``file:line``, with the file relative to pytest's root folder if it is below that."""
    file = place.file.removeprefix(f"{root}/")
    return f"{file}:{place.line}"


def _place_of_failure(run: Run, script: Script) -> WrittenAt:
    """Return where the script's innermost line on the stack was written, or else the call."""
    lines = [frame.line for frame in frames_in(run.stack) if frame.file == script.file]
    if not lines:
        return script.call
    # A traceback ends with the innermost line. The stack of a crash or a hang starts with it.
    innermost = lines[-1] if run.outcome == "error" else lines[0]
    return script.place(innermost)


def _with_details(first_line: str, details: Sequence[str]) -> str:
    """Return a line, followed by a paragraph with the end of each detail that is not empty."""
    paragraphs = [first_line]
    for detail in details:
        last_lines = detail.rstrip().split("\n")[-_MAX_LINES:]
        paragraph = "\n".join(clipped(line, _MAX_LINE_LENGTH) for line in last_lines)
        if paragraph:
            paragraphs.append(paragraph)
    return printable("\n\n".join(paragraphs))
