"""Group a report's findings by their cause, and say what to do about each cause."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from wheelguard.model import SEVERITIES, Finding, Fix
from wheelguard.text.prose import counted, listing

_MOST_VICTIMS = 6


# Groups are compared by identity. Comparing all their findings would slow a large report down.
@dataclass(frozen=True, eq=False)
class CauseGroup:
    """Findings that one change would remove. A report explains only the first in full."""

    findings: tuple[Finding, ...]

    @property
    def lead(self) -> Finding:
        """The most severe finding. Among equals, a proven finding leads."""
        return self.findings[0]

    @property
    def others(self) -> tuple[Finding, ...]:
        """The findings after the leading one."""
        return self.findings[1:]

    @property
    def best_fix(self) -> Fix | None:
        """The first fix that has not failed, looking at the leading finding first.

        The analysis has sorted each finding's fixes, best first. A format must not rank them
        again, or "What to do" would differ from the list under the finding.
        """
        for finding in self._most_severe:
            for fix in finding.fixes:
                if fix.status != "failed":
                    return fix
        return None

    @property
    def needs_installation(self) -> bool:
        """Whether the cause is an error for which the best fix is to install system packages."""
        fix = self.best_fix
        return self.lead.severity == "error" and fix is not None and fix.kind == "system-package"

    @property
    def what_to_do(self) -> str:
        """The best fix in one line, with its status. Empty if there is no fix."""
        fix = self.best_fix
        if fix is None:
            return ""

        status: str = fix.status
        most_severe = self._most_severe
        if len(most_severe) > 1:
            helped = [finding for finding in most_severe if _has_fix(finding, fix)]
            status += f" for {len(helped)} of {counted(len(most_severe), self.lead.severity)}"
        if fix.audience == "user":
            return f"{fix.advice} ({status})"
        return f"in {fix.distribution or 'the package'}, {fix.advice} ({status})"

    def summarize(self, findings: Sequence[Finding]) -> str:
        """Sum up some of the group's findings: ``2 warnings for pillow and lxml``."""
        parts = []
        for severity in SEVERITIES:
            alike = [finding for finding in findings if finding.severity == severity]
            if alike:
                victims = listing(self._victims(alike), _MOST_VICTIMS) or "Python"
                parts.append(f"{counted(len(alike), severity)} for {victims}")
        return "; ".join(parts)

    @property
    def _most_severe(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == self.lead.severity]

    def _victims(self, findings: Sequence[Finding]) -> list[str]:
        """Name the parties of some findings, except those that all the group's findings share."""
        shared = set(self.lead.distributions)
        for finding in self.others:
            shared.intersection_update(finding.distributions)

        victims = []
        for finding in findings:
            own = [name for name in finding.distributions if name not in shared]
            if own:
                victims.extend(own)
            elif finding.distributions:
                victims.append(finding.distributions[-1])
        return list(dict.fromkeys(victims))


def _has_fix(finding: Finding, wanted: Fix) -> bool:
    """Tell whether a finding lists a fix too, with the same status or as verified."""
    for fix in finding.fixes:
        if fix.status in (wanted.status, "verified") and _look_alike(fix, wanted):
            return True
    return False


def _look_alike(first: Fix, second: Fix) -> bool:
    """Tell whether two fixes ask the same of the reader. A saved report has only their text."""
    if first.code or second.code:
        # The advice may end with a remark that concerns only its own finding.
        return first.code == second.code
    return first.advice == second.advice


def by_cause(findings: Iterable[Finding]) -> list[CauseGroup]:
    """Group findings by cause, in the order in which the causes first appear."""
    groups: dict[str | int, list[Finding]] = {}
    for position, finding in enumerate(findings):
        # A finding with no cause is a group of its own.
        key = finding.cause or position
        groups.setdefault(key, []).append(finding)
    return [CauseGroup(tuple(sorted(group, key=_leading_first))) for group in groups.values()]


def install_fixes(groups: Iterable[CauseGroup]) -> list[Fix]:
    """Return the errors' advice to install system packages, once for each line to paste.

    All errors on one system have the same line. Its status is that of the least certain error.
    """
    by_code: dict[str, Fix] = {}
    for group in groups:
        fix = group.best_fix
        if fix is None or not group.needs_installation:
            continue
        if fix.code not in by_code or by_code[fix.code].status == "verified":
            by_code[fix.code] = fix
    return list(by_code.values())


def _leading_first(finding: Finding) -> tuple[int, bool]:
    return SEVERITIES.index(finding.severity), finding.evidence != "proven"
