"""Join the fixes of several causes. Where each cause alone is enough, no single fix can pass."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.actions.action import FixAction
from wheelguard.actions.imports import ImportFirst, RestoreAllSettings, RestoreSetting
from wheelguard.actions.process import Preload
from wheelguard.analysis.cases import Case
from wheelguard.analysis.reorder import reordered


def joint_fixes(case: Case, actions: Sequence[FixAction]) -> list[FixAction]:
    """Return at most one joint fix of each kind. ``actions`` are those of all the case's errors."""
    joint = [_all_preloads(actions), _all_settings(case), _all_orders(case)]
    return [action for action in joint if action]


def _all_preloads(actions: Sequence[FixAction]) -> FixAction | None:
    preloads = [action for action in actions if isinstance(action, Preload)]
    if len({preload.libraries for preload in preloads}) < 2:
        return None
    libraries: list[str] = []
    for preload in preloads:
        libraries += preload.libraries
    goal = "preload the libraries of all the causes together"
    return Preload(goal, tuple(dict.fromkeys(libraries)), order=preloads[0].order)


def _all_settings(case: Case) -> FixAction | None:
    restores = []
    for cause in case.causes:
        own = [action for action in cause.hazard.fixes if isinstance(action, RestoreSetting)]
        if not own:  # this cause would stay
            return None
        restores.append(own[0])
    if len(restores) < 2:
        return None
    order = max((restore.order for restore in restores), key=len)
    return RestoreAllSettings(tuple(restores), order=order)


def _all_orders(case: Case) -> FixAction | None:
    pairs = dict.fromkeys(cause.hazard.reorder for cause in case.causes if cause.hazard.reorder)
    if len(pairs) < 2:
        return None
    order = case.job.order
    involved: set[str] = set()
    for pair in pairs:
        order = reordered(order, pair)
        involved.update(pair)
    return ImportFirst(tuple(name for name in order if name in involved), order=order)
