"""A build lacks a decoder that was asked for."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

from wheelguard.actions.process import ManualStep
from wheelguard.actions.publishers import Rebuild
from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Failure
from wheelguard.inventory.capabilities import known
from wheelguard.inventory.catalog import Catalog
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing, suggestion

#: The explanation gives the evidence of at most this many distributions.
_MOST_EXPLAINED = 3


def validate(names: Sequence[str]) -> list[str]:
    """Return the capabilities that ``--require`` names, or raise if a name is unknown."""
    for name in names:
        if name.lower() not in known():
            hint = suggestion(name, list(known()))
            raise WheelguardError(f"there is no capability named {name!r}. {hint}")
    return list(dict.fromkeys(name.lower() for name in names))


def find_required(
    names: Sequence[str], targets: Sequence[Dist], catalog: Catalog
) -> Iterator[Hazard]:
    """Find the required capabilities that no target has."""
    for name in names:
        presence = {dist: catalog.capabilities(dist)[name].presence for dist in targets}
        if "present" in presence.values():
            continue
        # A target with no native code has no decoder of its own, whatever it may call.
        doubtful = [dist for dist in presence if presence[dist] == "unknown" and dist.native_files]
        if doubtful:
            yield _hazard(name, doubtful, catalog, is_certain=False)
        else:
            yield _hazard(name, targets, catalog, is_certain=True)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the failures whose message says that a build lacks a decoder."""
    for name, capability in known().items():
        for denial in capability.denials:
            failure = process.failure_saying(re.escape(denial))
            if failure is None:
                continue
            dists = _sources_of(process, denial, failure)
            hazard = _hazard(name, dists, process.catalog, is_certain=True)
            signs = FailureSigns(clues=frozenset([denial]), is_decisive=True)
            yield dataclasses.replace(hazard, signs=signs)


def _sources_of(process: ProcessView, message: str, failure: Failure) -> list[Dist]:
    """Return the distribution whose file has a message, or else all that may have printed it."""
    for file in process.files:
        if file.owner and message in file.texts:
            return [file.owner]
    return process.suspects_of(failure)


def _hazard(name: str, dists: Sequence[Dist], catalog: Catalog, *, is_certain: bool) -> Hazard:
    """Build the hazard, with advice for the user and for the publisher."""
    capability = known()[name]
    names = [dist.name for dist in dists]
    who = listing(names) if names else STANDARD_LIBRARY.name
    if is_certain:
        verb = "are" if len(dists) > 1 else "is"
        summary = f"{who} {verb} built without {capability.title}"
    else:
        summary = f"the files of {who} do not show whether {capability.title} is supported"

    sentences = []
    for dist in dists[:_MOST_EXPLAINED]:
        sentences.append(f"{dist.name}: {catalog.capabilities(dist)[name].evidence}.")
    if any(_is_for_linux_on_arm(dist, catalog) for dist in dists):
        arm_advice = capability.machine_advice.get("aarch64")
        if arm_advice:
            sentences.append(arm_advice)

    # An empty name addresses the advice to any publisher.
    publisher = names[0] if len(names) == 1 else ""
    return Hazard(
        rule="missing-capability",
        risk=Risk.LIKELY if is_certain else Risk.POSSIBLE,
        summary=summary,
        explanation=" ".join(sentences),
        distributions=tuple(names),
        library=name,
        fixes=(ManualStep(capability.user_advice), Rebuild(publisher, capability.publisher_advice)),
    )


def _is_for_linux_on_arm(dist: Dist, catalog: Catalog) -> bool:
    if dist.system != "linux":
        return False
    return any(file.native.architecture == "aarch64" for file in catalog.files(dist))
