"""What SARIF and GitHub's annotations share: which findings alert, and their plain text."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from wheelguard.model import SEVERITIES, Finding, Report, Run
from wheelguard.reporting.formats import words
from wheelguard.text.escapes import clipped, printable

#: GitHub's runner cuts an annotation at this length.
LONGEST_ANNOTATION = 4096
#: The rest of an annotation is kept for the fixes.
_LONGEST_MESSAGE = 2400
_SHORTENED = "The text report has more."


def open_findings(report: Report) -> list[Finding]:
    """Return the findings that are not accepted, the most severe first."""
    findings = [finding for finding in report.findings if not finding.accepted]
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def join_within(
    paragraphs: Iterable[str], *, limit: int, measure: Callable[[str], int], remark: str
) -> str:
    """Join the paragraphs that fit within a limit, and end with a remark if any is left out.

    No paragraph is cut, because half of a command is a different command.
    """
    kept = []
    room = limit - measure(remark)
    is_shortened = False
    for paragraph in paragraphs:
        if not paragraph:
            continue
        needed = measure(f"{paragraph}\n\n")
        if needed <= room:
            kept.append(paragraph)
            room -= needed
        else:
            is_shortened = True
    if is_shortened:
        kept.append(remark)
    return "\n\n".join(kept)


def alert_text(finding: Finding, report: Report, *, with_code: bool) -> str:
    """Say what broke, why, and what to do, within the length of an annotation."""
    message = clipped(printable(finding.message or finding.rule), _LONGEST_MESSAGE)
    paragraphs = _details(finding, report, with_code=with_code)
    details = join_within(
        [printable(paragraph) for paragraph in paragraphs],
        limit=LONGEST_ANNOTATION - _utf16_length(f"{message}\n\n"),
        measure=_utf16_length,
        remark=_SHORTENED,
    )
    return f"{message}\n\n{details}" if details else message


def _details(finding: Finding, report: Report, *, with_code: bool) -> Iterator[str]:
    # An alert has no table of runs beside it, so an error describes its failed run itself.
    if finding.severity == "error":
        run = _failed_order(finding, report)
        if run is not None:
            yield f"The run of {', '.join(run.order)} failed in {words.what_happened(run)}"
    for fix in finding.fixes:
        instructions = fix.text if with_code else fix.advice
        yield f"{words.audience(fix)} ({fix.status}): {instructions}"
    for origin in finding.origins:
        yield f"{origin.distribution}: {'; '.join(words.origin_lines(origin))}"
    if finding.reproduction and with_code:
        yield f"To reproduce the failure:\n{finding.reproduction.rstrip()}"


def _failed_order(finding: Finding, report: Report) -> Run | None:
    """Return the first failed run among a finding's import orders."""
    for run in report.runs:
        # For a process of the user's command, the finding's message already names the failure.
        if run.process:
            continue
        if run.outcome != "ok" and run.order in finding.orders:
            return run
    return None


def _utf16_length(text: str) -> int:
    """Return the length in UTF-16 units, which GitHub's runner counts."""
    return len(text.encode("utf-16-le")) // 2
