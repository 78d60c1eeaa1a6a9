"""A package uses only another copy of a library than its own, because that copy comes first."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.linux.crossing_hazard import CrossingDescription
from wheelguard.rules.linux.crossings import Crossing, find_crossings
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find interposed libraries."""
    return (hazard(process, each) for each in process.shared(find_crossings) if not each.is_split)


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe an interposition. It does harm if the copies differ, or set up the same objects."""
    description, signature = CrossingDescription(process, crossing), crossing.signature
    between_wheels = crossing.victim is not None and crossing.culprit is not None
    matters = signature is None or (
        not signature.best_shared and any(map(signature.keeps_state, description.example.crossed))
    )
    is_risky = between_wheels and matters and not description.is_same_release
    effect = "This works only if the two builds are compatible."
    if any(each.shares_objects for each in crossing.interpositions):
        is_risky = between_wheels
        effect += " Both copies also run their constructors and destructors on the same variables."
    victim, library = description.victim, description.library
    return description.hazard(
        "interposed-library",
        Risk.POSSIBLE if is_risky else Risk.LOW,
        f"{victim} loads two copies of {library}, and uses one in place of the other"
        if description.is_one_party
        else f"{victim} uses {description.culprit}'s copy of {library}",
        f"The loader binds {counted(len(crossing.crossed), 'reference')} "
        f"({description.examples(crossing.crossed, crossing.stayed)}) to {description.used_copy}, "
        f"and none to the expected copy. {effect}",
    )
