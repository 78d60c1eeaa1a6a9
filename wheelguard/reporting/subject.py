"""Find the wheel that a report is about, and put the advice for its publisher first."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection

from wheelguard.model import Finding, Fix, Report


def with_subject(report: Report, given_wheels: Collection[str]) -> Report:
    """Name the report's subject. ``given_wheels`` has the distributions given as wheel files."""
    subject = _subject(report, given_wheels)
    if subject is None:
        return report
    report = dataclasses.replace(report, subject=subject)
    # Whoever names a root is deploying to it, and needs the line that installs what it lacks.
    if report.host.root:
        return report

    findings = [_with_own_fixes_first(finding, subject) for finding in report.findings]

    def can_wait(finding: Finding) -> bool:
        return finding.severity != "error" or not _has_own_fix(finding, subject)

    # "What to do" starts with the first error. The sort is stable.
    return dataclasses.replace(report, findings=tuple(sorted(findings, key=can_wait)))


def _subject(report: Report, given_wheels: Collection[str]) -> str | None:
    """Return the one given distribution that no other requires.

    A publisher may add the wheels of dependencies. Unrelated wheels are an application's, whose
    author publishes none of them.
    """
    given = [dist for dist in report.distributions if dist.name in given_wheels]
    names = {dist.name for dist in given}
    for dist in given:
        names -= set(dist.requires) - {dist.name}
    return names.pop() if len(names) == 1 else None


def _with_own_fixes_first(finding: Finding, subject: str) -> Finding:
    # A wheel that is only a victim has no fix of its own. Its publisher is then like any user.
    if not _has_own_fix(finding, subject):
        return finding
    fixes = sorted(finding.fixes, key=lambda fix: not _is_own(fix, finding, subject))
    return dataclasses.replace(finding, fixes=tuple(fixes))


def _has_own_fix(finding: Finding, subject: str) -> bool:
    return any(fix.status != "failed" and _is_own(fix, finding, subject) for fix in finding.fixes)


def _is_own(fix: Fix, finding: Finding, subject: str) -> bool:
    """Tell whether the subject's publisher can apply a fix."""
    if fix.audience != "publisher":
        return False
    if fix.distribution is None:  # the fix is for the publisher of any party
        return subject in finding.distributions
    return fix.distribution == subject
