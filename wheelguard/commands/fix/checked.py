"""The result of one whole check during ``fix``."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelguard.analysis.attribution import attributions
from wheelguard.analysis.cases import Case
from wheelguard.analysis.fixes import Conclusion
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.environment.site import Site
from wheelguard.model import Finding, Report

#: A fix is tried on so many of an error's cases. The whole check that follows has all the others.
_MOST_CASES = 3


@dataclass(frozen=True)
class Checked:
    """A check of the environment with some wheels installed."""

    wheels: Sequence[Path]
    report: Report
    #: None if there was nothing to import.
    runs: OrderRuns | None
    site: Site

    @property
    def releases(self) -> dict[str, str]:
        """The version of each distribution that was installed, except from a source tree."""
        dists = self.site.distributions.values()
        return {dist.name: dist.version for dist in dists if not os.path.isdir(dist.origin)}

    @property
    def errors(self) -> list[Finding]:
        """The errors that the settings do not accept."""
        errors = [finding for finding in self.report.findings if finding.severity == "error"]
        return [error for error in errors if not error.accepted]

    @cached_property
    def conclusions(self) -> dict[str, Conclusion]:
        """The actions of each finding, by its id."""
        if self.runs is None:
            return {}
        conclusions = self.runs.analysis.conclusions(self.runs.readers)
        return {conclusion.finding.id: conclusion for conclusion in conclusions}

    def cases_for(self, error: Finding) -> list[Case]:
        """Return the cases on which to try an error's fixes. Empty if it cannot be repeated."""
        cases = self._cases.get(error.id, [])
        if not cases:
            return []
        # A run that other errors share cannot pass before those are fixed too.
        unshared = [case for case in cases if self._error_counts[case] == 1]
        chosen = unshared[:_MOST_CASES] or [cases[0]]
        return chosen if chosen[0].can_be_tested else []

    @cached_property
    def _cases(self) -> dict[str, list[Case]]:
        cases = {}
        if self.runs:
            for group in attributions(self.runs.analysis.cases):
                cases[group[0].id] = list(dict.fromkeys(member.case for member in group))
        return cases

    @cached_property
    def _error_counts(self) -> Counter[Case]:
        counts: Counter[Case] = Counter()
        for cases in self._cases.values():
            counts.update(cases)
        return counts
