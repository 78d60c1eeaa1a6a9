"""What SARIF and GitHub's annotations share: which findings alert, and their plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from wheelguard.model import SEVERITIES, Finding, Report
from wheelguard.reporting.formats.words import audience, origin_lines, what_happened
from wheelguard.text.escapes import clipped, printable

#: GitHub's runner cuts an annotation at this length.
LONGEST = 4096
_LONGEST_MESSAGE = 2400
_MORE = "The text report has more."


def alerting(report: Report) -> list[Finding]:
    """Return the findings that are not accepted, the most severe first."""
    findings = (finding for finding in report.findings if not finding.accepted)
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def fitted(blocks: Iterable[str], most: int, remark: str, size: Callable[[str], int]) -> str:
    """Join the paragraphs that fit into a size, and end with a remark if any is left out.

    No paragraph is cut, because half of a command is a different command.
    """
    kept, room, is_whole = [], most - size(remark), True
    for block in filter(None, blocks):
        if (needed := size(f"{block}\n\n")) <= room:
            kept.append(block)
            room -= needed
        else:
            is_whole = False
    return "\n\n".join(kept if is_whole else [*kept, remark])


def alert_text(finding: Finding, report: Report, *, with_code: bool) -> str:
    """Say what broke, why, and what to do, within the length of an annotation."""
    message = clipped(printable(finding.message), _LONGEST_MESSAGE) or printable(finding.rule)
    parts = map(printable, _parts(finding, report, with_code))
    rest = fitted(parts, LONGEST - _length(f"{message}\n\n"), _MORE, _length)
    return f"{message}\n\n{rest}" if rest else message


def _parts(finding: Finding, report: Report, with_code: bool) -> Iterator[str]:
    # An alert has no table of runs beside it. Under `run`, the message already names the failure.
    failed = (run for run in report.runs if run.outcome != "ok" and not run.process)
    run = next((run for run in failed if run.order in finding.orders), None)
    if run and finding.severity == "error":
        yield f"The run of {', '.join(run.order)} failed in {what_happened(run)}"
    for fix in finding.fixes:
        yield f"{audience(fix)} ({fix.status}): {fix.text if with_code else fix.advice}"
    for origin in finding.origins:
        yield f"{origin.distribution}: {'; '.join(origin_lines(origin))}"
    if finding.reproduction and with_code:
        yield f"To reproduce the failure:\n{finding.reproduction.rstrip()}"


def _length(text: str) -> int:
    """Return the length in UTF-16 units, which GitHub's runner counts."""
    return len(text.encode("utf-16-le")) // 2
