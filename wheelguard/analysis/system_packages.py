"""Prepare the proof that missing system libraries are the cause of a failure."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.actions.system import InstallSystemPackage, installations
from wheelguard.analysis.cases import Case
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.proof import FindHazards
from wheelguard.analysis.series import failures_in
from wheelguard.execution.executor import CannotRunError
from wheelguard.rules.hazard import Hazard
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import listing

_MOST_ROUNDS = 4


def offer_packages(case: Case, judge: Judge, find_hazards: FindHazards) -> None:
    """Give each suspect that lacks system libraries an undo, which downloads their packages."""
    for suspect in case.suspects:
        hazard = case.hazards.get(suspect.id, suspect)
        try:
            case.hazards[hazard.id] = _with_undo(hazard, case, judge, find_hazards)
        except CannotRunError:
            continue  # the ruling on the fix will give the reason


def _with_undo(hazard: Hazard, case: Case, judge: Judge, find_hazards: FindHazards) -> Hazard:
    """Add the undo, and the libraries that Python code asks for only once it has the first ones."""
    for _ in range(_MOST_ROUNDS):
        actions = installations(hazard.fixes)
        experiment = actions[0].experiment() if actions else None
        if experiment is None:
            break
        trial = judge.trace(f"Trying: {actions[0].advice()}", case.job, experiment)
        further: set[WantedLibrary] = set()
        if failures_in(trial):
            for later in find_hazards(trial).values():
                for action in installations(later.fixes):
                    further.update(action.libraries)
        further.difference_update(actions[0].libraries)
        if not further:
            return dataclasses.replace(hazard, undo=experiment)
        hazard = _also_lacking(hazard, actions[0], sorted(further))
    return hazard


def _also_lacking(
    hazard: Hazard, action: InstallSystemPackage, further: Sequence[WantedLibrary]
) -> Hazard:
    extended = dataclasses.replace(action, libraries=(*action.libraries, *further))
    names = listing([library.name for library in further])
    return dataclasses.replace(
        hazard,
        explanation=f"{hazard.explanation} With that library in place, the run also lacks {names}.",
        fixes=tuple(extended if fix == action else fix for fix in hazard.fixes),
    )
