"""A decoder prints an error or a warning, but its result is correct."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from wheelguard.actions.process import ManualStep
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import StepResult
from wheelguard.rules import fixes
from wheelguard.rules.hazard import Hazard, Identity, Risk
from wheelguard.rules.log_messages import DECODER_WARNINGS, PATTERNS
from wheelguard.text.escapes import clipped

if TYPE_CHECKING:
    from wheelguard.execution.samples import Sample

_MOST_LINES, _LONGEST_LINE = 2, 300
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
#: A Python warning is followed by the line of source that raised it.
_PYTHON_WARNING = re.compile(r"^\S.*?:\d+: (\w*Warning: .*)(?:\n  .*)?", re.MULTILINE)


def find(results: Sequence[StepResult], targets: Mapping[str, Dist | None]) -> Iterator[Hazard]:
    """Find such messages, once for each distribution and sample. This needs no loader trace."""
    called: set[tuple[str | None, str | None]] = set()
    noted: set[tuple[str, str]] = set()
    for result in results:
        step = result.step
        is_first_call = (step.file, step.function) not in called
        called.add((step.file, step.function))
        sample, dist = step.sample, targets.get(step.target or "")
        if not (sample and dist and result.outcome == "ok") or (dist.name, sample.name) in noted:
            continue
        if lines := _warnings(result.output, is_first_call):
            noted.add((dist.name, sample.name))
            yield _note(dist, sample, result, lines, results)


def _warnings(output: str, is_first_call: bool) -> list[str]:
    plain = _PYTHON_WARNING.sub(r"\1", _COLOURS.sub("", output))
    lines = (line.strip() for line in plain.splitlines() if _has(PATTERNS["decoder-warning"], line))
    messages = dict.fromkeys(re.sub(PATTERNS["log-prefix"], "", line) for line in lines)
    return [
        message
        for message in messages
        if message and not _has(PATTERNS["unrelated-warning"], message)
        if not is_first_call or _has(PATTERNS["about-images"], message)
    ]


def _has(pattern: str, *lines: str) -> bool:
    return any(re.search(pattern, line, re.IGNORECASE) for line in lines)


def _note(
    dist: Dist, sample: Sample, result: StepResult, lines: list[str], results: Sequence[StepResult]
) -> Hazard:
    known = next(each for each in DECODER_WARNINGS if _has(each["pattern"], *lines))
    quoted = "; ".join(clipped(line, _LONGEST_LINE) for line in lines[:_MOST_LINES])
    sentences = [
        f"{_probe(result)} printed: {quoted.removesuffix('.')}.",
        f"The result is correct: {_difference(sample, result)}.",
        known["meaning"],
        _time(sample, result, results),
    ]
    what = sample.name if sample.is_users else f"the {sample.name} sample"
    return Hazard(
        rule="noisy-fallback",
        risk=Risk.LOW,
        summary=f"{dist.name} prints a warning about {what}, but decodes it correctly",
        explanation=" ".join(filter(None, sentences)),
        distributions=(dist.name,),
        fixes=(
            ManualStep(known["advice"]),
            fixes.rebuild(dist, "say that decoding continued, or log the message at debug level"),
        ),
        identity=Identity(subjects=(dist.name, sample.name)),
    )


def _probe(result: StepResult) -> str:
    return result.step.name.partition(":")[0]


def _difference(sample: Sample, result: StepResult) -> str:
    source = "Pillow's decoding" if sample.is_users else "the sample's original pixels"
    mean, most = result.distance or (0, 0)
    if not most:
        return f"the pixels are identical to {source} (a difference of 0)"
    return (
        f"the pixels differ from {source} by {mean:.2f} of 255 on average and by "
        f"{most:.0f} at most, which is normal for a correct decoder"
    )


def _time(sample: Sample, result: StepResult, results: Sequence[StepResult]) -> str:
    """Say how long the probe took. Only built-in samples have equal sizes and can be compared."""
    quiet = [
        other.seconds
        for other in results
        if other.outcome == "ok" and not other.output and _probe(other) == _probe(result)
        if (like := other.step.sample) and like.format == sample.format and not like.is_users
    ]
    took = f"The probe took {result.seconds * 1000:.1f} ms, including any set-up and fallback."
    if sample.is_users or not quiet:
        return took
    return f"{took} A file of the same size with no message took {min(quiet) * 1000:.1f} ms."
