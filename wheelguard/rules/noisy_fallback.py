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
from wheelguard.rules.log_messages import DECODER_WARNINGS, PATTERNS, DecoderWarning
from wheelguard.text.escapes import clipped

if TYPE_CHECKING:
    from wheelguard.execution.samples import Sample

_MOST_QUOTED_LINES = 2
_LONGEST_QUOTED_LINE = 300
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
#: A Python warning is followed by the line of source that raised it.
_PYTHON_WARNING = re.compile(r"^\S.*?:\d+: (\w*Warning: .*)(?:\n  .*)?", re.MULTILINE)


def find(results: Sequence[StepResult], targets: Mapping[str, Dist | None]) -> Iterator[Hazard]:
    """Find the warnings of probes that passed, once for each distribution and sample.

    This rule needs no trace of the loader.
    """
    called: set[tuple[str | None, str | None]] = set()
    noted: set[tuple[str, str]] = set()
    for result in results:
        step = result.step
        is_first_call = (step.file, step.function) not in called
        called.add((step.file, step.function))

        if step.sample is None or step.target is None or result.outcome != "ok":
            continue
        dist = targets.get(step.target)
        if dist is None or (dist.name, step.sample.name) in noted:
            continue
        warnings = _warnings(result.output, is_first_call=is_first_call)
        if warnings:
            noted.add((dist.name, step.sample.name))
            yield _note(dist, step.sample, result, warnings=warnings, all_results=results)


def _warnings(output: str, *, is_first_call: bool) -> list[str]:
    """Return the distinct warnings of a decoder in a probe's output, without their log prefixes."""
    output = _COLOURS.sub("", output)
    output = _PYTHON_WARNING.sub(r"\1", output)
    warnings = []
    for line in output.splitlines():
        if not _matches(PATTERNS["decoder-warning"], line):
            continue
        message = re.sub(PATTERNS["log-prefix"], "", line.strip())
        if not message or _matches(PATTERNS["unrelated-warning"], message):
            continue
        if is_first_call and not _matches(PATTERNS["about-images"], message):
            # The first call also sets the package up, which can print warnings of its own.
            continue
        warnings.append(message)
    return list(dict.fromkeys(warnings))


def _matches(pattern: str, line: str) -> bool:
    return re.search(pattern, line, re.IGNORECASE) is not None


def _kind_of(warnings: list[str]) -> DecoderWarning:
    """Return the first known kind of warning that any of the lines matches."""
    *specific_kinds, any_other_kind = DECODER_WARNINGS
    for kind in specific_kinds:
        if any(_matches(kind["pattern"], line) for line in warnings):
            return kind
    return any_other_kind


def _note(
    dist: Dist,
    sample: Sample,
    result: StepResult,
    *,
    warnings: list[str],
    all_results: Sequence[StepResult],
) -> Hazard:
    kind = _kind_of(warnings)
    quoted = "; ".join(
        clipped(line, _LONGEST_QUOTED_LINE) for line in warnings[:_MOST_QUOTED_LINES]
    )
    sentences = [
        f"{_probe_name(result)} printed: {quoted.removesuffix('.')}.",
        f"The result is correct: {_describe_difference(sample, result)}.",
    ]
    if kind["meaning"]:
        sentences.append(kind["meaning"])
    sentences.append(_describe_time(sample, result, all_results))

    image = sample.name if sample.is_users else f"the {sample.name} sample"
    change = "say that decoding continued, or log the message at debug level"
    return Hazard(
        rule="noisy-fallback",
        risk=Risk.LOW,
        summary=f"{dist.name} prints a warning about {image}, but decodes it correctly",
        explanation=" ".join(sentences),
        distributions=(dist.name,),
        fixes=(ManualStep(kind["advice"]), fixes.rebuild(dist, change)),
        identity=Identity(subjects=(dist.name, sample.name)),
    )


def _probe_name(result: StepResult) -> str:
    return result.step.name.partition(":")[0]


def _describe_difference(sample: Sample, result: StepResult) -> str:
    reference = "Pillow's decoding" if sample.is_users else "the sample's original pixels"
    mean, largest = result.distance or (0, 0)
    if largest == 0:
        return f"the pixels are identical to {reference} (a difference of 0)"
    return (
        f"the pixels differ from {reference} by {mean:.2f} of 255 on average and by "
        f"{largest:.0f} at most, which is normal for a correct decoder"
    )


def _describe_time(sample: Sample, result: StepResult, all_results: Sequence[StepResult]) -> str:
    """Say how long the probe took, and how long it took for a similar file with no warning."""
    took = f"The probe took {_in_milliseconds(result.seconds)}, including any set-up and fallback."
    if sample.is_users:
        # Only the built-in samples have equal sizes and can be compared.
        return took
    times = [other.seconds for other in all_results if _is_quiet_equivalent(other, result, sample)]
    if not times:
        return took
    return f"{took} A file of the same size with no message took {_in_milliseconds(min(times))}."


def _is_quiet_equivalent(other: StepResult, noisy: StepResult, sample: Sample) -> bool:
    """Say whether the same probe decoded a built-in sample of the same format with no output."""
    if other.outcome != "ok" or other.output:
        return False
    if _probe_name(other) != _probe_name(noisy):
        return False
    other_sample = other.step.sample
    if other_sample is None or other_sample.is_users:
        return False
    return other_sample.format == sample.format


def _in_milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f} ms"
