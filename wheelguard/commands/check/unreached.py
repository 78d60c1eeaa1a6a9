"""Find the probes that never ran, because something before them failed."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.execution.records import OrderRecord, Step


def unreached_probes(records: Sequence[OrderRecord], broken: Sequence[str]) -> list[str]:
    """Name the probes that no run with imports got to. ``broken`` targets cannot be imported."""
    planned: list[Step] = []
    reached: set[str] = set()
    failed: list[Step] = []
    for record in records:
        if not record.order:
            continue
        planned += record.job.probes
        reached.update(result.step.name for result in record.results)
        failed += [failure.step for failure in record.failures]

    names = []
    for probe in planned:
        if probe.name in reached:
            continue
        if probe.kind == "script" or _is_own_test(probe, failed, broken):
            names.append(probe.name)
    return list(dict.fromkeys(names))


def _is_own_test(probe: Step, failed: Sequence[Step], broken: Sequence[str]) -> bool:
    """Say whether a built-in probe tests something of a target that is not known to fail."""
    if probe.target is None or probe.target in broken:
        return False
    return not any(step.decodes_same_format(probe) for step in failed)
