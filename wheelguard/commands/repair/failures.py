"""Decide whether the failures in the check of a repaired wheel count against the repair."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Comparison
from wheelguard.errors import WheelguardError
from wheelguard.model import Run

_REFUSALS = {
    Comparison.BROKEN: "the repair would break import {imports}",
    Comparison.UNKNOWN: "the repair would break import {imports}",
    Comparison.NOT_CURED: "the repair does not cure import {imports}",
    Comparison.CANNOT_BE_CHECKED: (
        "it cannot run on this host, so a repair cannot be checked: import {imports} fails with "
        "the original too"
    ),
}


def unrelated_failures(
    after: Sequence[Run], original: Callable[[], Sequence[Run]], modules: Collection[str]
) -> list[str]:
    """Describe the failures that are unrelated to the repair, and raise for any other failure.

    ``modules`` are the wheel's own. ``original`` repeats the runs, and is called only if needed.
    """
    if not any(run.failed_steps() for run in after):
        return []
    unrelated: dict[str, str] = {}
    for step in Judge.compare_checks(original(), after, modules):
        if step.name in unrelated:  # a shorter order has shown that it needs no second package
            continue
        if step.comparison is not Comparison.UNRELATED:
            reason = _REFUSALS[step.comparison].format(imports=step.imports)
            raise WheelguardError(f"{reason} ({step.failure})")
        text = f"{step.imports} fails alone, with or without the repair ({step.failure})."
        unrelated[step.name] = text
    return list(unrelated.values())
