"""A build lacks a decoder that was asked for."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence

from wheelguard.actions.process import ManualStep
from wheelguard.actions.publishers import Rebuild
from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist
from wheelguard.errors import WheelguardError
from wheelguard.inventory.capabilities import known
from wheelguard.inventory.catalog import Catalog
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing, suggestion


def validate(names: Sequence[str]) -> list[str]:
    """Return the capabilities that ``--require`` names, or raise if one is unknown."""
    for name in names:
        if name.lower() not in known():
            hint = suggestion(name, list(known()))
            raise WheelguardError(f"there is no capability named {name!r}. {hint}")
    return list(dict.fromkeys(name.lower() for name in names))


def required(names: Sequence[str], targets: Sequence[Dist], catalog: Catalog) -> Iterator[Hazard]:
    """Find the required capabilities that no target has."""
    for name in names:
        found = {dist: catalog.capabilities(dist)[name] for dist in targets}
        if any(each.presence == "present" for each in found.values()):
            continue
        # A target with no native code has no decoder of its own, whatever it may call.
        doubtful = [d for d, each in found.items() if each.presence == "unknown" and d.native_files]
        yield _hazard(name, doubtful or list(targets), catalog, is_certain=not doubtful)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the failures whose message says that a build lacks a decoder."""
    for name, info in known().items():
        for denial in info.denials:
            if failure := process.failure_saying(re.escape(denial)):
                files = process.files
                dists = [file.owner for file in files if file.owner and denial in file.texts]
                dists = dists[:1] or process.suspects_of(failure)
                found = _hazard(name, dists, process.catalog, is_certain=True)
                signs = FailureSigns(clues=frozenset([denial]), is_decisive=True)
                yield dataclasses.replace(found, signs=signs)


def _hazard(name: str, dists: Sequence[Dist], catalog: Catalog, *, is_certain: bool) -> Hazard:
    """Build the hazard, with advice for the user and for the publisher."""
    info = known()[name]
    who = listing([dist.name for dist in dists]) or STANDARD_LIBRARY.name
    facts = [f"{dist.name}: {catalog.capabilities(dist)[name].evidence}." for dist in dists[:3]]
    files = (file for dist in dists if dist.system == "linux" for file in catalog.files(dist))
    if any(file.native.architecture == "aarch64" for file in files):
        facts += filter(None, [info.machine_advice.get("aarch64")])
    publisher = dists[0].name if len(dists) == 1 else ""
    return Hazard(
        rule="missing-capability",
        risk=Risk.LIKELY if is_certain else Risk.POSSIBLE,
        summary=(
            f"{who} {'is' if len(dists) < 2 else 'are'} built without {info.title}"
            if is_certain
            else f"the files of {who} do not show whether {info.title} is supported"
        ),
        explanation=" ".join(facts),
        distributions=tuple(dist.name for dist in dists),
        library=name,
        fixes=(
            ManualStep(info.user_advice),
            Rebuild(publisher, info.publisher_advice),
        ),
    )
