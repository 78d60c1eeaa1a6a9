"""Group a report's findings by their cause, and choose the fix that clears most of each group."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from wheelguard.model import SEVERITIES, Finding, Fix
from wheelguard.text.prose import counted, listing


@dataclass(frozen=True)
class CauseGroup:
    """Findings that one change would remove. The first tells the story for all."""

    findings: tuple[Finding, ...]

    @property
    def lead(self) -> Finding:
        """The most severe finding, and of those the best proven."""
        return self.findings[0]

    @property
    def others(self) -> tuple[Finding, ...]:
        """The remaining findings."""
        return self.findings[1:]

    def victims(self, findings: Iterable[Finding]) -> list[str]:
        """Name the parties of some findings, except those that all the group's findings have."""
        common = set(self.lead.distributions).intersection(*(f.distributions for f in self.others))
        own = (
            [n for n in f.distributions if n not in common] or f.distributions[-1:]
            for f in findings
        )
        return list(dict.fromkeys(name for names in own for name in names))

    def also(self, findings: Iterable[Finding]) -> str:
        """Sum some of the findings up: ``2 warnings for pillow and lxml``."""
        chosen = list(findings)
        parts = (
            f"{counted(len(alike), severity)} for {listing(self.victims(alike), 6) or 'Python'}"
            for severity in SEVERITIES
            if (alike := [each for each in chosen if each.severity == severity])
        )
        return "; ".join(parts)

    @cached_property
    def best_fix(self) -> Fix | None:
        """The fix for users that clears most findings, or else a publisher's. Verified is best."""
        fixes = (fix for each in self._peers[:8] for fix in each.fixes if fix.status != "failed")

        def rank(fix: Fix) -> tuple[bool, bool, int, int]:
            anywhere = dataclasses.replace(fix, status="untested")
            reach = self._reach(fix, self._peers), self._reach(anywhere, self.findings)
            return fix.audience == "user", fix.status == "verified", *reach

        return max(fixes, key=rank, default=None)

    @property
    def advice(self) -> str:
        """The best fix in one line, with its status. Empty if there is no fix."""
        if (fix := self.best_fix) is None:
            return ""
        whose = "" if fix.audience == "user" else f"in {fix.distribution or 'the package'}, "
        peers = counted(len(self._peers), self.lead.severity)
        reach = f" for {self._reach(fix, self._peers)} of {peers}" * (len(self._peers) > 1)
        return f"{whose}{fix.advice} ({fix.status}{reach})"

    @cached_property
    def _peers(self) -> list[Finding]:
        return [each for each in self.findings if each.severity == self.lead.severity]

    def _reach(self, fix: Fix, findings: Iterable[Finding]) -> int:
        """Count the findings that have this fix, with the same status or a better one."""

        def is_same(other: Fix) -> bool:
            is_as_good = other.status == fix.status or other.status == "verified"
            return is_as_good and (other.code or other.advice) == (fix.code or fix.advice)

        return sum(any(map(is_same, each.fixes)) for each in findings)


def by_cause(findings: Iterable[Finding]) -> list[CauseGroup]:
    """Group findings, in the order of each group's first. One with no cause stands alone."""
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        groups.setdefault(finding.cause or number, []).append(finding)

    def rank(finding: Finding) -> tuple[int, bool]:
        return SEVERITIES.index(finding.severity), finding.evidence != "proven"

    return [CauseGroup(tuple(sorted(group, key=rank))) for group in groups.values()]
