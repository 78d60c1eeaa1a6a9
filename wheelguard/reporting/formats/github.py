"""The report as workflow commands, which GitHub Actions shows as annotations."""

from __future__ import annotations

from wheelguard.model import Report
from wheelguard.reporting.formats import alerts
from wheelguard.reporting.formats.places import AlertLocator
from wheelguard.reporting.formats.words import (
    INCOMPLETE,
    change_lines,
    is_incomplete,
    totals,
    verdict,
)
from wheelguard.text.escapes import clipped, one_line, printable

_COMMANDS = {"error": "error", "warning": "warning", "note": "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def render(report: Report) -> str:
    """Render an annotation for each finding that is not accepted, and the rest as log lines."""
    locator, lines = AlertLocator(report), []
    skipped = [one_line(f"skipped {each.file}: {each.reason}") for each in report.skipped]
    if is_incomplete(report):
        why = "\n".join([INCOMPLETE, *skipped, *map(printable, report.notes)])
        lines.append(_command("error", clipped(why, alerts.LONGEST), title="wheelguard"))
    for finding in alerts.alerting(report):
        place = locator.of(finding)
        lines.append(
            _command(
                _COMMANDS[finding.severity],
                alerts.alert_text(finding, report, with_code=True),
                file=place.file,
                line=str(place.line),
                title=f"wheelguard {finding.rule} ({finding.evidence})",
            )
        )
    log = [
        *(f"accepted {each.rule}: {each.accepted}" for each in report.findings if each.accepted),
        *(f"since the baseline, {name} {line}" for name, line in change_lines(report.changes)),
        *skipped,
        *report.notes,
        f"{verdict(report)}: {totals(report)}",
    ]
    # The prefix also keeps a line from starting like a command.
    lines += (one_line(f"wheelguard: {line}") for line in log)
    return "".join(f"{line}\n" for line in lines)


def _command(name: str, message: str, **properties: str) -> str:
    pairs = (f"{key}={one_line(text).translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::{name} {','.join(pairs)}::{message.translate(_IN_MESSAGE)}"
