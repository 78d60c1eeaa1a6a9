"""List what sets a failing process apart from a passing one, whether or not a rule foresees harm.

Each difference is described as a hazard of the rule that fits its route, with its undo and its
fixes. A difference is reported only if an experiment proves it to be the cause.
"""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import BINDING_RULES
from wheelguard.rules import process_settings, process_state, registry, registry_layout
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.linux import (
    interposed_library,
    load_differences,
    soname_clash,
    split_library,
    system_library_capture,
    unique_symbol,
)
from wheelguard.rules.linux.crossings import find_every_crossing
from wheelguard.rules.process_view import ProcessView


def differences(failing: ProcessView, passing: ProcessView | None) -> list[list[Hazard]]:
    """Return the differences in groups, from the likeliest and finest to the coarsest.

    With no passing process, the comparison is with an interpreter that has imported nothing.
    """
    failing_bindings = _binding_hazards(failing, passing)
    passing_bindings = _binding_hazards(passing, passing=None) if passing else []

    between_packages = []
    within_a_package = []
    in_both_processes = []
    for hazard in failing_bindings:
        if any(hazard.is_within(other) for other in passing_bindings):
            in_both_processes.append(hazard)
        elif len(hazard.distributions) > 1:
            between_packages.append(hazard)
        else:
            within_a_package.append(hazard)

    return [
        between_packages + _changed_settings(failing),
        list(registry_layout.find_every(failing)),
        # What the passing process has too can still matter together with something else.
        within_a_package + in_both_processes,
        list(load_differences.global_loads(failing)),
        list(load_differences.added_files(failing, passing)),
    ]


def _changed_settings(process: ProcessView) -> list[Hazard]:
    """Return a hazard for each changed setting, the most recently changed first.

    If a package changes a setting several times, the hazard describes the earliest change.
    """
    hazards = [
        process_state.describe(process, target, dist, change)
        for target, dist, change in process_settings.changes(process)
    ]
    by_id = {hazard.id: hazard for hazard in reversed(hazards)}
    return list(by_id.values())


def _binding_hazards(process: ProcessView, passing: ProcessView | None) -> list[Hazard]:
    """Return a hazard for each binding to another copy that an experiment can undo."""
    if process.system != "linux":
        # The rules of the other systems already find every such binding.
        hazards = registry.find_hazards(process)
        return [hazard for hazard in hazards if hazard.rule in BINDING_RULES and hazard.undo]
    hazards = (
        *soname_clash.find_every(process, passing),
        *unique_symbol.find_every(process),
        *_crossing_hazards(process),
    )
    return sorted((hazard for hazard in hazards if hazard.undo), key=_rank)


def _rank(hazard: Hazard) -> tuple[int, int]:
    """Return a hazard's sort key. If either of two undos is enough, the search keeps the first."""
    # Split and interposed libraries have the same undo, so only their risk orders them.
    rule = "split-library" if hazard.rule == "interposed-library" else hazard.rule
    return BINDING_RULES.index(rule), -hazard.risk


def _crossing_hazards(process: ProcessView) -> Iterator[Hazard]:
    for crossing in find_every_crossing(process):
        if crossing.route == "capture":
            yield system_library_capture.hazard(process, crossing)
        elif crossing.is_split:
            yield split_library.hazard(process, crossing)
        else:
            yield interposed_library.hazard(process, crossing)
