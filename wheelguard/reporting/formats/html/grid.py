"""The grid of orders and probes. A decoder's probes share a column."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from wheelguard.model import ProbeResult, Run
from wheelguard.reporting.formats.words import failed_probes


def columns(runs: Sequence[Run]) -> list[str]:
    """Return the decoders, starting with those that failed."""
    decoders: set[str] = set()
    failing: set[str] = set()
    for run in runs:
        decoders.update(_decoder(probe) for probe in run.probes)
        failing.update(_decoder(probe) for probe in failed_probes(run.probes))
    return sorted(failing) + sorted(decoders - failing)


def cells(run: Run) -> dict[str, list[ProbeResult]]:
    """Group a run's probes by decoder."""
    groups = defaultdict(list)
    for probe in run.probes:
        groups[_decoder(probe)].append(probe)
    return groups


def _decoder(probe: ProbeResult) -> str:
    """Return the decoder in a probe's name: ``cv2.imdecode`` for ``cv2.imdecode:png``."""
    decoder, _, _ = probe.name.partition(":")
    return decoder
