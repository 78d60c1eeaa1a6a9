"""The targets of a job, with the previous release's wheels in place of the new ones."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.sources import wheels


def earlier_targets(targets: Sequence[str], baseline: str) -> list[str]:
    """The neighbours stay, so that a conflict which the old release had with them is known too."""
    old = {wheel.name for wheel in wheels.wheels_at(baseline)}
    chosen: list[str] = []
    for target in targets:
        if wheels.is_path(target):
            found = wheels.wheels_at(target, [])
            chosen += (baseline if wheel.name in old else str(wheel.path) for wheel in found)
        else:
            chosen.append(target)
    return list(dict.fromkeys(chosen)) if baseline in chosen else [baseline]
