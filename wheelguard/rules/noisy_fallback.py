"""A decoder prints an error or a warning, yet the result is right."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.runner.steps import Execution
from wheelguard.sources.distribution import Dist

_ALARMING = re.compile(r"error|corrupt|fail", re.IGNORECASE)


def find(execution: Execution, targets: Mapping[str, Dist | None]) -> Iterator[Hazard]:
    """It needs no trace: the probes' output and pixels are enough."""
    for result in execution.results:
        sample, dist = result.step.sample, targets.get(result.step.target or "")
        if sample and dist and result.outcome == "ok" and _ALARMING.search(result.output):
            yield Hazard(
                rule="noisy-fallback",
                risk=Risk.LOW,
                summary=f"{dist.name} complains about {sample.name}, but decodes it correctly",
                explanation=result.output.strip(),
                distributions=(dist.name,),
                subjects=(dist.name, sample.name),
            )
