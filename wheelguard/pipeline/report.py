"""Put a report together, and give it its verdict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.describe import describe
from wheelguard.model import Distribution, Experiment, Finding, Host, Report, Run, Skipped, Verdict
from wheelguard.sources.distribution import Dist


@dataclass(frozen=True)
class Reading:
    """What was read in one site."""

    distributions: tuple[Distribution, ...]
    skipped: tuple[Skipped, ...]
    #: A target has a native file that could not be read.
    is_incomplete: bool

    @classmethod
    def of(cls, catalog: Catalog, targets: Sequence[Dist], loaded: Sequence[Dist]) -> Reading:
        """``loaded`` are the distributions that the targets bring in."""
        dists = dict.fromkeys([*targets, *sorted(loaded, key=lambda dist: dist.name)])
        described = tuple(describe(dist, catalog, target=dist in targets) for dist in dists)
        unreadable = dict(sorted(catalog.unreadable.items()))
        return cls(
            described,
            (*catalog.site.skipped, *unreadable.values()),
            any(catalog.site.owner(path) in targets for path in unreadable),
        )


def assemble(
    host: Host,
    readings: Sequence[Reading],
    *,
    findings: Sequence[Finding] = (),
    runs: Sequence[Run] = (),
    skipped: Sequence[Skipped] = (),
    is_incomplete: bool = False,
    coverage: str = "",
    notes: Sequence[str] = (),
    experiments: Sequence[Experiment] = (),
) -> Report:
    """An error outweighs an incomplete job."""
    verdict: Verdict = "clean"
    if any(finding.severity == "error" for finding in findings):
        verdict = "conflicts"
    elif is_incomplete or any(reading.is_incomplete for reading in readings):
        verdict = "incomplete"
    dists = {(d.name, d.wheel): d for reading in readings for d in reading.distributions}
    unread = dict.fromkeys([*skipped, *(each for reading in readings for each in reading.skipped)])
    return Report(
        verdict,
        host,
        tuple(dists.values()),
        tuple(findings),
        tuple(runs),
        tuple(unread),
        coverage,
        tuple(notes),
        tuple(experiments),
    )
