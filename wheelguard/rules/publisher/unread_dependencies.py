"""The caveat that a library may not be missing, for the rules of every system."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.model import Note
from wheelguard.rules.hazard import Hazard
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import listing

_MOST_NAMES = 4


def may_provide(unread: Sequence[str]) -> str:
    """Return a sentence that names the dependencies whose files could not be read."""
    return f"An unread dependency may provide it: {listing(unread, _MOST_NAMES)}."


def untested_notes(hazards: Sequence[Hazard]) -> list[Note]:
    """Count one distribution as not tested, if only its unread dependencies can decide a hazard."""
    undecided = [hazard for hazard in hazards if hazard.unread]
    if not undecided:
        return []
    libraries = sorted({hazard.library for hazard in undecided if hazard.library})
    text = (
        f"{undecided[0].distributions[0]} needs {listing(libraries, _MOST_NAMES)} from outside its "
        "wheel. That was NOT tested, since these dependencies were not read: "
        f"{listing(undecided[0].unread, _MOST_NAMES)}. Give scan their wheels, or a file with -r."
    )
    return [Note(one_line(text), kind="untested")]
