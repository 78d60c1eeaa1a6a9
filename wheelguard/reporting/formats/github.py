"""The report as workflow commands, which GitHub Actions shows as annotations."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from wheelguard.model import Finding, Location, Report, Severity
from wheelguard.reporting.formats import alerts, words
from wheelguard.reporting.formats.places import AlertLocator
from wheelguard.text.escapes import clipped, one_line, printable

_CommandName = Literal["error", "warning", "notice"]

_COMMANDS: dict[Severity, _CommandName] = {"error": "error", "warning": "warning", "note": "notice"}
_MESSAGE_ESCAPES = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_PROPERTY_ESCAPES = _MESSAGE_ESCAPES | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    """Render an annotation for each finding that is not accepted, and the rest as log lines."""
    lines = []
    if words.is_incomplete(report):
        lines.append(_incomplete_annotation(report))

    locator = AlertLocator(report)
    for finding in alerts.open_findings(report):
        lines.append(_finding_annotation(finding, report, locator.locate(finding)))

    for line in _log_lines(report):
        # The prefix also keeps a line from starting like a command.
        lines.append(one_line(f"wheelguard: {line}"))
    return "\n".join(lines) + "\n"


def _incomplete_annotation(report: Report) -> str:
    notes = [printable(note) for note in report.notes]
    message = "\n".join([words.INCOMPLETE, *_skipped_lines(report), *notes])
    return _command("error", clipped(message, alerts.LONGEST_ANNOTATION), title="wheelguard")


def _finding_annotation(finding: Finding, report: Report, location: Location) -> str:
    return _command(
        _COMMANDS[finding.severity],
        alerts.alert_text(finding, report, with_code=True),
        file=location.file,
        line=str(location.line),
        title=f"wheelguard {finding.rule} ({finding.evidence})",
    )


def _log_lines(report: Report) -> Iterator[str]:
    for finding in report.findings:
        if finding.accepted:
            yield f"accepted {finding.rule}: {finding.accepted}"
    for name, change in words.change_lines(report.changes):
        yield f"since the baseline, {name} {change}"
    yield from _skipped_lines(report)
    yield from report.notes
    yield f"{words.verdict(report)}: {words.totals(report)}"


def _skipped_lines(report: Report) -> list[str]:
    return [one_line(f"skipped {skipped.file}: {skipped.reason}") for skipped in report.skipped]


def _command(name: _CommandName, message: str, **properties: str) -> str:
    assignments = [
        f"{key}={one_line(value).translate(_PROPERTY_ESCAPES)}" for key, value in properties.items()
    ]
    return f"::{name} {','.join(assignments)}::{message.translate(_MESSAGE_ESCAPES)}"
