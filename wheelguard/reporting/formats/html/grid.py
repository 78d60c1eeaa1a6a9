"""The grid of orders and probes. A decoder's probes share a column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from wheelguard.model import ProbeResult, Run
from wheelguard.reporting.formats.words import failed_probes


def columns(runs: Sequence[Run]) -> list[str]:
    """Return the decoders, starting with those that failed."""
    probes = [probe for run in runs for probe in run.probes]
    failing = set(map(_decoder, failed_probes(probes)))
    return sorted(set(map(_decoder, probes)), key=lambda name: (name not in failing, name))


def cells(run: Run) -> dict[str, list[ProbeResult]]:
    """Group a run's probes by decoder."""
    groups = defaultdict(list)
    for probe in run.probes:
        groups[_decoder(probe)].append(probe)
    return groups


def _decoder(probe: ProbeResult) -> str:
    return probe.name.partition(":")[0]
