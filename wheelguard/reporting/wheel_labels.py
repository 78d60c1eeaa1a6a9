"""Name the wheels of a release by their platforms, and say which of them have a finding."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from wheelguard.binary.native_file import System
from wheelguard.environment.platforms import platforms_of
from wheelguard.model import Distribution, Finding
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import listing

_LINUX_TAG = re.compile(r"(?:many|musl)?linux(?:\d+|_(\d{1,4})_(\d{1,4}))?_.+", re.ASCII)
_MOST_IN_A_HEADLINE = 3


def platform_tags(dist: Distribution) -> list[str]:
    """Return a distribution's platform tags. An older report has them only in the wheel's name."""
    platform = dist.platform or (dist.wheel or "").removesuffix(".whl").rpartition("-")[2]
    return platform.split(".") if platform else []


def machines(dist: Distribution) -> set[tuple[System, str | None]]:
    """Return each system and architecture that a distribution's wheel is for."""
    return {(each.system, each.architecture) for each in platforms_of(platform_tags(dist))}


def systems(dist: Distribution) -> set[System]:
    """Return the systems of a distribution's tags. The first release read only Linux's files."""
    untagged: set[System] = {"linux"} if dist.platform is None else set()
    return {system for system, _ in machines(dist)} or untagged


def python(dist: Distribution) -> str:
    """Return the Python that a wheel is for, as in ``cp313t`` or ``cp39-abi3``."""
    *_, name, abi, _ = ["", "", *(dist.wheel or "").split("-")]
    return abi if abi.startswith("cp") else f"{name}-{abi}".strip("-")


def labels(some: Collection[Distribution], every: Sequence[Distribution]) -> tuple[str, ...]:
    """Name some of a distribution's wheels. The Pythons are named where only some are meant."""
    has_versions = len({dist.version for dist in every}) > 1
    chosen, platforms = set(map(id, some)), defaultdict(list)
    for dist in every:
        platforms[f"{dist.version} " * has_versions + _platform(dist)].append(dist)
    found = []
    for platform, dists in platforms.items():
        meant = [dist for dist in dists if id(dist) in chosen]
        pythons = dict.fromkeys(map(python, meant))
        if len(meant) == len(dists):
            found.append(platform)
        elif any(python(dist) in pythons for dist in dists if id(dist) not in chosen):
            found += (dist.wheel or platform for dist in meant)  # only the build tags may differ
        elif meant:
            found.append(f"{platform} ({', '.join(pythons)})")
    return tuple(one_line(label) for label in found if label)


def _platform(dist: Distribution) -> str:
    """Return the newest of a wheel's platform tags, which is usually that of its build image."""

    def age(tag: str) -> tuple[int, int]:
        match = _LINUX_TAG.fullmatch(tag)
        return (int(match[1]), int(match[2])) if match and match[1] else (0, 0)

    return max(platform_tags(dist), key=age, default="")


def with_wheels(
    finding: Finding, wheels: Collection[str | None], dists: Sequence[Distribution]
) -> Finding:
    """Say which ``wheels`` a finding was found in, for each party that also has other wheels."""
    names: list[str] = []
    files: list[str] = []
    sentences = []
    for party in finding.distributions:
        every = [dist for dist in dists if dist.name == party]
        some = [dist for dist in every if dist.wheel in wheels]
        if 0 < len(some) < len(every):
            own = labels(some, every)
            names += (f"{party} " * (len(finding.distributions) > 1) + label for label in own)
            files += (dist.wheel for dist in some if dist.wheel)
            count = f"{len(some)} of the {len(every)} wheels of {party}"
            sentences.append(f"This was found in {count}: {listing(own, len(own))}.")
    if not names:
        return finding
    headline, *rest = finding.message.split("\n")
    headline += f" (in {listing(names, _MOST_IN_A_HEADLINE)})"
    message = "\n".join([headline, *rest, one_line(" ".join(sentences))])
    return dataclasses.replace(finding, message=message, wheels=tuple(files))


class Occurrences:
    """Remembers the wheels that each finding was found in, for each of its severities."""

    def __init__(self) -> None:
        self._wheels: dict[tuple[str, str], set[str | None]] = defaultdict(set)

    def add(self, findings: Iterable[Finding], wheels: Mapping[str, str | None]) -> None:
        """Add the findings of one set of wheels, which are given by their distributions' names."""
        for finding in findings:
            own = (wheels[name] for name in finding.distributions if name in wheels)
            self._wheels[finding.id, finding.severity].update(own)

    def told(self, finding: Finding, dists: Sequence[Distribution]) -> Finding:
        """Return a finding that names its wheels, unless all wheels have it."""
        return with_wheels(finding, self._wheels[finding.id, finding.severity], dists)
