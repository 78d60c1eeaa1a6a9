"""Choose the passing process for a failing one, and list the differences between the two."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.analysis.cases import Case
from wheelguard.analysis.experiments import Trial
from wheelguard.execution.records import ProcessRecord
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.linux.differences import differences
from wheelguard.rules.process_view import ProcessView


def compare(records: Sequence[ProcessRecord], case: Case, trial: Trial) -> list[list[Hazard]]:
    """Return the differences of a case's traced processes in groups, the likeliest first.

    The passing process is the one of the ``records`` that has most of the same imports.
    """
    step, order = case.suspicions[0].failure.step.name, set(case.record.order)
    passing = max(
        (each for each in records if each.job and each.bindings and step in each.passed),
        key=lambda each: (len(order & {*each.order}), -len(each.order)),
        default=None,
    )
    view = passing.shared(ProcessView.of) if passing else None
    found = [differences(r.shared(ProcessView.of), view) for r in trial if r.bindings and r.search]
    groups, seen = [], set[str]()
    for alike in zip(*found, strict=True):
        groups.append(group := list[Hazard]())
        for hazards in alike:  # the processes of a command, and two runs, have most in common
            group += [each for each in hazards if each.id not in seen]
            seen.update(each.id for each in hazards)
    return groups
