"""An object's references to a library are split between two copies, by the global scope."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.linux.crossing_hazard import CrossingDescription
from wheelguard.rules.linux.crossings import Crossing, find_crossings
from wheelguard.rules.linux.interpositions import is_unstable
from wheelguard.rules.names import TEMPLATES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """A global file imposes its exports on the later references that some other file answers."""
    for path in filter(process.owner, process.made_global):
        if file := process.catalog.get(path):
            yield NameClaim(True, path, path, file.shared(_risky_exports))
    for user, providers in process.bindings.bound.items():
        for provider, names in providers.items() if not process.is_runtime(user) else ():
            if not process.is_runtime(provider):
                yield NameClaim(False, user, provider, names)


def _risky_exports(file: BinaryFile) -> frozenset[str]:
    symbols = file.elf.symbols
    return symbols.strong_exports.union(
        filter(is_unstable, symbols.exports - symbols.strong_exports)
    )


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find split libraries."""
    return (hazard(process, each) for each in process.shared(find_crossings) if each.is_split)


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe a split. The risk is high when functions that share state are separated."""
    description = CrossingDescription(process, crossing)
    crossed, stayed, risk = crossing.crossed, crossing.stayed, Risk.POSSIBLE
    effect = "That does harm if the two groups work on the same data."
    if crossing.library == TEMPLATES:
        effect = (
            "The compiler has also inlined parts of this code. Two builds can lay out one class "
            "differently, and mixing their functions then corrupts its objects."
        )
    elif description.example.split_interfaces:
        is_known = crossing.culprit and crossing.library and not crossing.is_within_wheel
        risk = Risk.LIKELY if is_known else risk
        effect = "Functions of both copies then work on the same data, which can corrupt it."
    victim, culprit, library = description.victim, description.culprit, description.library
    rest = f", and {len(stayed)} to the expected copy ({description.examples(stayed, crossed)})"
    return description.hazard(
        "split-library",
        risk,
        f"{victim} mixes two copies of its {library}"
        if description.is_one_party
        else f"{victim} mixes {culprit}'s {library} with another copy",
        f"The loader binds {counted(len(crossed), 'reference')} to {description.used_copy} "
        f"({description.examples(crossed, stayed)}){rest * bool(stayed)}. {effect}",
    )
