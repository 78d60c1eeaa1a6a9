"""List the sets of fixes that wheels can carry for an error, the least invasive first."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from wheelguard.actions.action import Cost, ErrorContext, WheelFix
from wheelguard.actions.earlier_releases import HoldBack
from wheelguard.actions.packages import Pin
from wheelguard.analysis.fixes import Conclusion
from wheelguard.environment.site import Site
from wheelguard.execution.records import Order
from wheelguard.model import Finding

#: How many sets with a fix for each of several causes are looked at, and how many are tried.
_MOST_COMBINATIONS = 1000
_MOST_COMBINED = 8

Choice = tuple[WheelFix, ...]


def choices(
    error: Finding,
    errors: Sequence[Finding],
    conclusions: Mapping[str, Conclusion],
    imports: Order,
    site: Site,
) -> list[Choice]:
    """List the sets of fixes to try for one of some errors, whose run has some ``imports``.

    Where a run has several causes, a set may have a fix for each.
    """
    offered: dict[str, list[WheelFix]] = {}
    for other in errors:
        conclusion = conclusions.get(other.id)  # an error of the policy has none
        offered[other.id] = _wheel_fixes(conclusion, imports, site) if conclusion else []
    own = offered[error.id]

    of_same_runs = []
    for other in errors:
        if other is not error and offered[other.id] and set(other.orders) & set(error.orders):
            of_same_runs.append(offered[other.id])
    sets: list[Choice] = [(fix,) for fix in own]
    sets += _combined(own, of_same_runs)
    repairs = tuple(fix for fix in own if fix.repaired)
    if len(repairs) > 1:
        sets.append(repairs)

    def rank(choice: Choice) -> tuple[Cost, int, int]:
        errors_helped = sum(1 for fixes in offered.values() if choice[0] in fixes)
        return max(fix.cost for fix in choice), len(choice), -errors_helped

    return sorted(dict.fromkeys(sets), key=rank)


def _wheel_fixes(conclusion: Conclusion, imports: Order, site: Site) -> list[WheelFix]:
    names = conclusion.finding.distributions
    parties = [site.distributions[name] for name in names if name in site.distributions]
    context = ErrorContext(site, parties, imports)
    actions = [fix.action for fix in conclusion.fixes if not fix.ruling.is_refuted]
    fixes = []
    for fix in conclusion.fixes:
        # A release is code that the user did not choose, so only the check's search may try one.
        if isinstance(fix.action, Pin) and fix.ruling.is_verified:
            if isinstance(fix.action, HoldBack) and not fix.action.is_only_pins:
                continue  # a constraint neither adds a package nor removes one
            pin = fix.action
            fixes.append(WheelFix(pin.cost, pin.advice(), pins=pin.requirements))
    for action in (*actions, *conclusion.repairs):
        fixes += action.wheel_fixes(context)
    return list(dict.fromkeys(fixes))


def _combined(own: Sequence[WheelFix], of_others: Sequence[Sequence[WheelFix]]) -> list[Choice]:
    """Return the cheapest sets that have a fix for each of several errors."""
    combined = []
    for fixes in itertools.islice(itertools.product(own, *of_others), _MOST_COMBINATIONS):
        distinct = tuple(dict.fromkeys(fixes))
        if len(distinct) > 1:
            combined.append(distinct)
    combined.sort(key=lambda choice: sorted((fix.cost for fix in choice), reverse=True))
    return combined[:_MOST_COMBINED]
