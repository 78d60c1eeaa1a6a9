"""A package uses only another copy of a library than its own, because that copy comes first."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.linux.crossing_description import CrossingDescription
from wheelguard.rules.linux.crossing_hazard import crossing_hazard
from wheelguard.rules.linux.crossings import Crossing, find_crossings
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find interposed libraries."""
    for crossing in process.shared(find_crossings):
        if not crossing.is_split:
            yield hazard(process, crossing)


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe an interposed library."""
    description = CrossingDescription(process, crossing)
    victim = description.victim
    library = description.library
    if description.is_one_party:
        summary = f"{victim} loads two copies of {library}, and uses one in place of the other"
    else:
        summary = f"{victim} uses {description.culprit}'s copy of {library}"

    explanation = (
        f"The loader binds {counted(len(crossing.crossed), 'reference')} "
        f"({description.examples(crossing.crossed, crossing.stayed)}) to {description.used_copy}, "
        "and none to the expected copy. This works only if the two builds are compatible."
    )
    shares_objects = any(interposition.shares_objects for interposition in crossing.interpositions)
    if shares_objects:
        explanation += (
            " Both copies also run their constructors and destructors on the same variables."
        )

    return crossing_hazard(
        description,
        rule="interposed-library",
        risk=_risk(description, shares_objects=shares_objects),
        summary=summary,
        explanation=explanation,
    )


def _risk(description: CrossingDescription, *, shares_objects: bool) -> Risk:
    crossing = description.crossing
    # Only an interposition between two wheels is worth a warning.
    if crossing.victim is None or crossing.culprit is None:
        return Risk.LOW
    # Even two equal builds do harm if each constructs and destroys the same objects.
    if shares_objects:
        return Risk.POSSIBLE
    if description.is_same_release:
        return Risk.LOW

    signature = crossing.signature
    if signature is None:
        return Risk.POSSIBLE
    if signature.best_shared:
        return Risk.LOW
    if any(signature.keeps_state(symbol) for symbol in description.example.crossed):
        return Risk.POSSIBLE
    return Risk.LOW
