"""Define when a report may say "verified", "failed", "proven", "no conflict" or "clean".

People act on these words without checking them, so nothing else in wheelguard defines them. The
``Judge`` makes the runs that they need.
"""

from __future__ import annotations

from collections.abc import Iterable

from wheelguard.analysis.statistics import Tally, passes_needed
from wheelguard.model import Evidence, Finding, FixStatus, Report, Severity, Verdict

_FAILING_SEVERITIES: dict[str, tuple[Severity, ...]] = {
    "error": ("error",),
    "warning": ("error", "warning"),
}


def fix_status(fixed: Tally, failing: Tally | None, *, does_harm: bool) -> FixStatus:
    """Decide a fix's status from its runs.

    ``failing`` has the runs without the fix, and is None unless the randomized test was passed.
    ``does_harm`` says that a run with the fix has failed, and that no other cause accounts for it.
    """
    if does_harm:
        return "failed"
    if failing is None or fixed.failed or fixed.passed < passes_needed(failing):
        return "untested"
    return "verified"


def evidence(*, is_observed: bool, is_proven: bool = False) -> Evidence:
    """Name how a finding is known. ``is_proven`` says that the randomized test was passed."""
    if is_proven:
        return "proven"
    return "observed" if is_observed else "predicted"


def is_no_conflict(unchanged: Tally, without: Tally, *, is_whole: bool) -> bool:
    """Say whether a report may call a failure "no conflict". Only an experiment can show that.

    ``without`` counts the runs with the suspects undone, or without the imports, in which the very
    same failure came or did not. ``is_whole`` says that no suspect was left in those runs.
    """
    if without.passed or unchanged.passed:  # a failure that comes and goes shows nothing
        return False
    return is_whole and without.failed > 0


def verdict(findings: Iterable[Finding], *, is_complete: bool) -> Verdict:
    """Decide the JSON field. An error outweighs an incomplete job."""
    if any(finding.severity == "error" and not finding.accepted for finding in findings):
        return "conflicts"
    return "clean" if is_complete else "incomplete"


def headline(report: Report) -> str:
    """Decide the word that opens a report for people."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    if report.verdict == "conflicts":
        new_rules = {error.rule for error in errors if not error.accepted}
        return "conflicts" if new_rules - {"unexplained-failure"} else "failed"
    if report.verdict != "clean":
        return report.verdict
    if errors:
        return "no new errors"
    has_warnings = any(finding.severity == "warning" for finding in report.findings)
    if has_warnings or report.skipped or report.untested:
        return "no errors"
    return "clean"


def failing_findings(report: Report, fail_on: str) -> list[Finding]:
    """Return the findings that fail a job or a test."""
    severities = _FAILING_SEVERITIES.get(fail_on, ())
    counting = [finding for finding in report.findings if not finding.accepted]
    return [finding for finding in counting if finding.severity in severities]


def exit_status(report: Report, fail_on: str) -> int:
    """Decide the exit status, which is the same in every format."""
    if failing_findings(report, fail_on) and report.verdict != "incomplete":
        return 1
    return 0 if report.is_complete else 2
