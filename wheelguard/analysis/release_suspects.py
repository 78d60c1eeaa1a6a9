"""Name the distributions whose releases may be the cause of a failure."""

from __future__ import annotations

from collections.abc import Iterable

from wheelguard.analysis.cases import Case
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.environment.distribution import Dist, Owner


def failing_code(ranked: RankedFailure) -> list[Dist]:
    """List the distributions whose code was running at a failure, the innermost first."""
    failure = ranked.failure
    owners: list[Owner | None] = list(failure.site.native.values())
    if environment := ranked.record.environment:
        site = environment.site
        for frame in reversed((*failure.frames, *failure.worker_frames)):
            owners.append(site.owner(site.resolve(frame.file)))
    for group in (failure.site.called, failure.site.used):
        owners += sorted(group, key=lambda owner: owner.name)
    owners.append(ranked.record.targets.get(failure.step.target or ""))
    return _distributions(owners)


def native_dependencies(dist: Dist, case: Case) -> list[Dist]:
    """List the direct dependencies whose native code the failing process had, the latest first."""
    return [other for other in reversed(case.holder.loaded) if other.name in dist.requires]


def _distributions(owners: Iterable[Owner | None]) -> list[Dist]:
    dists = []
    for owner in dict.fromkeys(owners):
        if isinstance(owner, Dist) and owner.kind == "distribution":
            dists.append(owner)
    return dists
