"""An object's references to a library are split between two copies, by the global scope."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.binary.elf.symbols import STB_GLOBAL
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.linux.crossing_description import CrossingDescription
from wheelguard.rules.linux.crossing_hazard import crossing_hazard
from wheelguard.rules.linux.crossings import Crossing, find_crossings
from wheelguard.rules.linux.interpositions import is_unstable
from wheelguard.rules.names import TEMPLATES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the exports of the wheels' global files, and the references that they could take."""
    for path in process.made_global:
        if process.owner(path) is None:
            continue
        file = process.catalog.get(path)
        if file is not None:
            exports = file.shared(_risky_exports)
            yield NameClaim(is_imposed=True, path=path, copy=path, names=exports)

    for user, providers in process.bindings.bound.items():
        if process.is_runtime(user):
            continue
        for provider, names in providers.items():
            if not process.is_runtime(provider):
                yield NameClaim(is_imposed=False, path=user, copy=provider, names=names)


def _risky_exports(file: BinaryFile) -> frozenset[str]:
    symbols = file.elf.symbols
    weak_exports = symbols.names[symbols.exported & (symbols.binding != STB_GLOBAL)].tolist()
    return symbols.strong_exports.union(filter(is_unstable, weak_exports))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find split libraries."""
    for crossing in process.shared(find_crossings):
        if crossing.is_split:
            yield hazard(process, crossing)


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe a split library."""
    description = CrossingDescription(process, crossing)
    victim = description.victim
    if description.is_one_party:
        summary = f"{victim} mixes two copies of its {description.library}"
    else:
        summary = f"{victim} mixes {description.culprit}'s {description.library} with another copy"

    crossed = crossing.crossed
    stayed = crossing.stayed
    bindings = (
        f"The loader binds {counted(len(crossed), 'reference')} to {description.used_copy} "
        f"({description.examples(crossed, stayed)})"
    )
    if stayed:
        examples = description.examples(stayed, crossed)
        bindings += f", and {len(stayed)} to the expected copy ({examples})"

    return crossing_hazard(
        description,
        rule="split-library",
        risk=_risk(description),
        summary=summary,
        explanation=f"{bindings}. {_effect(description)}",
    )


def _risk(description: CrossingDescription) -> Risk:
    """Return a high risk if another wheel takes some of the functions that share a state."""
    crossing = description.crossing
    if not description.example.split_interfaces:
        return Risk.POSSIBLE
    if not crossing.library or crossing.library == TEMPLATES:
        return Risk.POSSIBLE
    if crossing.culprit is None or crossing.is_within_wheel:
        return Risk.POSSIBLE
    return Risk.LIKELY


def _effect(description: CrossingDescription) -> str:
    if description.crossing.library == TEMPLATES:
        return (
            "The compiler has also inlined parts of this code. Two builds can lay out one class "
            "differently, and mixing their functions then corrupts its objects."
        )
    if description.example.split_interfaces:
        return "Functions of both copies then work on the same data, which can corrupt it."
    return "That does harm if the two groups work on the same data."
