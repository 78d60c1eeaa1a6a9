"""What SARIF and GitHub's annotations share: which findings alert, and their plain text."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.escapes import clipped, printable
from wheelguard.formats.words import origin_lines, what_happened
from wheelguard.model import SEVERITIES, Finding, Fix, Report

#: GitHub's runner cuts an annotation there.
LONGEST = 4096
_LONGEST_ACCOUNT = 2400
_MORE = "\n\nThe text report has more."

INCOMPLETE = "The job is incomplete, so a conflict may have been missed."


def alerting(report: Report) -> list[Finding]:
    """Those that are not accepted, the most severe first."""
    findings = (finding for finding in report.findings if not finding.accepted)
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def reader(fix: Fix) -> str:
    """Whom a fix is for."""
    if fix.audience == "user":
        return "If you use them"
    return f"If you ship {fix.distribution or 'it'}"


def account(finding: Finding, report: Report, *, with_code: bool) -> str:
    """What broke, why, and what to do. A part that does not fit is left out, never cut."""
    text = clipped(printable(finding.message), _LONGEST_ACCOUNT) or printable(finding.rule)
    is_whole = True
    for part in map(printable, _parts(finding, report, with_code)):
        if _length(f"{text}\n\n{part}{_MORE}") <= LONGEST:
            text += f"\n\n{part}"
        else:
            is_whole = False
    return text if is_whole else text + _MORE


def _parts(finding: Finding, report: Report, with_code: bool) -> Iterator[str]:
    # An alert stands alone, with no table of runs beside it. Under `run`, its message has this.
    failed = (run for run in report.runs if run.outcome != "ok" and not run.process)
    run = next((run for run in failed if run.order in finding.orders), None)
    if run and finding.severity == "error":
        yield f"The run of {', '.join(run.order)} failed in {what_happened(run)}"
    for fix in finding.fixes:
        text = fix.text if with_code else fix.text.partition("\n")[0].rstrip(":")
        yield f"{reader(fix)} ({fix.status}): {text}"
    for origin in finding.origins:
        yield f"{origin.distribution}: {'; '.join(origin_lines(origin))}"
    if finding.reproduction and with_code:
        yield f"To reproduce it:\n{finding.reproduction.rstrip()}"


def _length(text: str) -> int:
    """As the runner counts."""
    return len(text.encode("utf-16-le")) // 2
