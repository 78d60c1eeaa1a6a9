"""Put a report together, and give it its verdict."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.inventory.catalog import Catalog
from wheelguard.model import Finding, Host, Report, Run, Skipped, Verdict
from wheelguard.sources.distribution import Dist


def assemble(
    host: Host,
    catalog: Catalog,
    targets: Sequence[Dist],
    *,
    others: Sequence[Dist] = (),
    findings: Sequence[Finding] = (),
    runs: Sequence[Run] = (),
    skipped: Sequence[Skipped] = (),
    coverage: str = "",
    notes: Sequence[str] = (),
) -> Report:
    """``others`` are the distributions that the targets load."""
    dists = dict.fromkeys([*targets, *sorted(others, key=lambda dist: dist.name)])
    described = tuple(catalog.describe(dist, target=dist in targets) for dist in dists)
    verdict: Verdict = "clean"
    if any(finding.severity == "error" for finding in findings):
        verdict = "conflicts"
    elif not (targets or runs) or any(catalog.site.owner(p) in targets for p in catalog.unreadable):
        verdict = "incomplete"
    return Report(
        verdict,
        host,
        described,
        tuple(findings),
        tuple(runs),
        (*skipped, *catalog.site.skipped, *catalog.unreadable.values()),
        coverage,
        tuple(notes),
    )
