"""The targets of a job, with the previous release's wheels in place of the new ones."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.errors import WheelguardError
from wheelguard.sources import wheels


def earlier_targets(targets: Sequence[str], baseline: str) -> list[str]:
    """The neighbours stay, so that a conflict which the old release had with them is known too."""
    new = [
        wheel for path in filter(wheels.is_path, targets) for wheel in wheels.wheels_at(path, [])
    ]
    old = [
        wheel
        for wheel in wheels.wheels_at(baseline)
        if not any(wheel.path.samefile(each.path) for each in new)
    ]
    if not old:
        raise WheelguardError(f"the baseline {baseline} has no wheel but the targets themselves")
    names, chosen = {wheel.name for wheel in old}, list[str]()
    if not any(wheel.name in names for wheel in new):
        return [str(wheel.path) for wheel in old]
    for target in targets:
        if not wheels.is_path(target):
            chosen.append(target)
            continue
        for wheel in wheels.wheels_at(target, []):
            chosen += (str(w.path) for w in [w for w in old if w.name == wheel.name] or [wheel])
    return list(dict.fromkeys(chosen))
