"""Choose the passing process for a failing one, and list the differences between the two."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.analysis.cases import Case
from wheelguard.analysis.series import Trial
from wheelguard.execution.records import OrderRecord
from wheelguard.rules.differences import differences
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.process_view import ProcessView


def compare(records: Sequence[OrderRecord], case: Case, trial: Trial) -> list[list[Hazard]]:
    """Return the differences of a case's traced processes in groups, the likeliest first."""
    passing = _closest_passing(records, case)
    by_process = []
    for record in trial:
        if record.bindings and record.search:
            by_process.append(differences(record.shared(ProcessView.of), passing))

    # The processes of a command, and two runs of one job, have most differences in common.
    groups = []
    seen: set[str] = set()
    for same_rank in zip(*by_process, strict=True):
        group = []
        for hazards in same_rank:
            group += [hazard for hazard in hazards if hazard.id not in seen]
            seen.update(hazard.id for hazard in hazards)
        groups.append(group)
    return groups


def _closest_passing(records: Sequence[OrderRecord], case: Case) -> ProcessView | None:
    """Return the traced process that passes the failing step, with most of the same imports."""
    step = case.failures[0].step.name
    passing = [record for record in records if record.bindings and step in record.passed]
    if not passing:
        return None
    imports = set(case.record.order)

    def closeness(record: OrderRecord) -> tuple[int, int]:
        return len(imports.intersection(record.order)), -len(record.order)

    return max(passing, key=closeness).shared(ProcessView.of)
