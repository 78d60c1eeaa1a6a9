"""Each rule names the hazards in one process. Whether they did harm is not decided here."""

from __future__ import annotations

from wheelguard.rules import (
    crossings,
    file_overlap,
    global_load,
    interposed_library,
    soname_clash,
    split_library,
    system_library_capture,
    unique_symbol,
)
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.scene import Scene

_RULES = (
    soname_clash,
    unique_symbol,
    system_library_capture,
    split_library,
    interposed_library,
    file_overlap,
    global_load,
)
_PAIRWISE = (soname_clash, unique_symbol, system_library_capture, crossings)


def find_hazards(scene: Scene) -> tuple[Hazard, ...]:
    """What every rule finds in one process."""
    return tuple(hazard for rule in _RULES for hazard in rule.find(scene))


def is_suspect(first: Scene, second: Scene) -> bool:
    """Whether two targets deserve a process together, judging by what each does alone."""
    return any(rule.suspects(first, second) for rule in _PAIRWISE)
