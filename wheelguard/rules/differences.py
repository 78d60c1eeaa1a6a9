"""List what sets a failing process apart from a passing one, whether or not a rule foresees harm.

Each difference is described as a hazard of the rule that fits its route, with its undo and its
fixes. A difference is reported only if an experiment proves it to be the cause.
"""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import BINDING_RULES
from wheelguard.rules import process_settings, process_state, registry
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
    bindings = _bindings(failing, passing)
    theirs = _bindings(passing, None) if passing else []
    # What the passing process has too can still matter together with something else.
    shared = [each for each in bindings if any(map(each.is_within, theirs))]
    own = [each for each in bindings if each not in shared]
    state = [process_state.describe(failing, *each) for each in process_settings.changes(failing)]
    between = [each for each in own if len(each.distributions) > 1]
    return [
        [*between, *{each.id: each for each in reversed(state)}.values()],
        [*(each for each in own if each not in between), *shared],
        list(load_differences.global_loads(failing)),
        list(load_differences.added_files(failing, passing)),
    ]


def _bindings(process: ProcessView, passing: ProcessView | None) -> list[Hazard]:
    if process.system != "linux":  # its rules already find every binding that can be undone
        return [each for each in registry.find_hazards(process) if _is_binding(each)]
    found = (
        *soname_clash.find_every(process, passing),
        *unique_symbol.find_every(process),
        *_crossings(process),
    )
    return sorted(filter(lambda each: each.undo, found), key=_rank)


def _is_binding(hazard: Hazard) -> bool:
    return hazard.rule in BINDING_RULES and bool(hazard.undo)


def _rank(hazard: Hazard) -> tuple[int, int]:
    """Where either of two undos is enough, the search keeps the one that comes first."""
    return min(BINDING_RULES.index(hazard.rule), BINDING_RULES.index("split-library")), -hazard.risk


def _crossings(process: ProcessView) -> Iterator[Hazard]:
    for crossing in find_every_crossing(process):
        if crossing.route == "capture":
            yield system_library_capture.hazard(process, crossing)
        else:
            rule = split_library if crossing.is_split else interposed_library
            yield rule.hazard(process, crossing)
