"""Name the wheels of a release by their platforms, and say which of them have a finding."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from wheelguard.binary.native_file import System
from wheelguard.environment.platforms import platforms_of
from wheelguard.model import Distribution, Finding, Severity
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import listing

_VERSIONED_LINUX_TAG = re.compile(
    r"(?:many|musl)?linux_(?P<major>\d{1,4})_(?P<minor>\d{1,4})_.+", re.ASCII
)
#: Matches the end of a wheel's file name.
_WHEEL_TAGS = re.compile(r"-(?P<python>[^-]*)-(?P<abi>[^-]*)-[^-]*\Z")
_MOST_IN_A_HEADLINE = 3


def platform_tags(dist: Distribution) -> list[str]:
    """Return a distribution's platform tags."""
    platform = dist.platform
    # An older report has the tags only in the wheel's file name.
    if not platform and dist.wheel:
        _, _, platform = dist.wheel.removesuffix(".whl").rpartition("-")
    return platform.split(".") if platform else []


def machines(dist: Distribution) -> set[tuple[System, str | None]]:
    """Return each system and architecture that a distribution's wheel is for."""
    platforms = platforms_of(platform_tags(dist))
    return {(platform.system, platform.architecture) for platform in platforms}


def systems(dist: Distribution) -> set[System]:
    """Return the systems that a distribution's wheel is for."""
    tagged = {system for system, _ in machines(dist)}
    # The releases that recorded no platform could read only the files of Linux.
    if not tagged and dist.platform is None:
        return {"linux"}
    return tagged


def python_tag(dist: Distribution) -> str:
    """Return the Python that a wheel is for, as in ``cp313t`` or ``cp39-abi3``."""
    tags = _WHEEL_TAGS.search(dist.wheel or "")
    if tags is None:
        return ""
    if tags["abi"].startswith("cp"):
        return tags["abi"]
    return f"{tags['python']}-{tags['abi']}"


def labels(chosen: Collection[Distribution], wheels: Sequence[Distribution]) -> tuple[str, ...]:
    """Name the chosen ones among a distribution's wheels, in as little detail as is needed."""
    # A distribution holds dictionaries, so only its identity can go into a set.
    chosen_ids = {id(dist) for dist in chosen}
    found = []
    for platform, dists in _by_platform(wheels).items():
        included = [dist for dist in dists if id(dist) in chosen_ids]
        excluded = [dist for dist in dists if id(dist) not in chosen_ids]
        if included:
            found.extend(_labels_within(platform, included, excluded))
    return tuple(one_line(label) for label in found if label)


def _by_platform(wheels: Sequence[Distribution]) -> dict[str, list[Distribution]]:
    """Group wheels by the name of their platform, and by their version if there are several."""
    has_several_versions = len({dist.version for dist in wheels}) > 1
    groups = defaultdict(list)
    for dist in wheels:
        # The newest tag is usually that of the image in which the wheel was built.
        platform = max(platform_tags(dist), key=_libc_version, default="")
        if has_several_versions:
            platform = f"{dist.version} {platform}"
        groups[platform].append(dist)
    return groups


def _libc_version(platform_tag: str) -> tuple[int, int]:
    """Return the version of the C library in a tag, or zeros if the tag has none."""
    match = _VERSIONED_LINUX_TAG.fullmatch(platform_tag)
    if match is None:
        return 0, 0
    return int(match["major"]), int(match["minor"])


def _labels_within(
    platform: str, included: Sequence[Distribution], excluded: Sequence[Distribution]
) -> list[str]:
    """Name some wheels of one platform, so that no excluded wheel has the same name."""
    if not excluded:
        return [platform]
    pythons = dict.fromkeys(python_tag(dist) for dist in included)
    if any(python_tag(dist) in pythons for dist in excluded):
        # The wheels may differ only in their build tags, which the file names show.
        return [dist.wheel or platform for dist in included]
    return [f"{platform} ({', '.join(pythons)})"]


def with_wheels(
    finding: Finding, found_in: Collection[str | None], dists: Sequence[Distribution]
) -> Finding:
    """Add the wheels that a finding was found in, for each party that also has other wheels."""
    if not found_in:
        return finding
    headline_labels = []
    files: list[str] = []
    sentences = []
    for party in finding.distributions:
        wheels = [dist for dist in dists if dist.name == party]
        affected = [dist for dist in wheels if dist.wheel in found_in]
        if not affected or len(affected) == len(wheels):
            continue
        platforms = labels(affected, wheels)
        prefix = f"{party} " if len(finding.distributions) > 1 else ""
        for platform in platforms:
            headline_labels.append(prefix + platform)
        files.extend(dist.wheel for dist in affected if dist.wheel)
        sentences.append(
            f"This was found in {len(affected)} of the {len(wheels)} wheels of {party}: "
            f"{listing(platforms, len(platforms))}."
        )
    if not headline_labels:
        return finding

    headline, *paragraphs = finding.message.split("\n")
    headline += f" (in {listing(headline_labels, _MOST_IN_A_HEADLINE)})"
    paragraphs.append(one_line(" ".join(sentences)))
    message = "\n".join([headline, *paragraphs])
    return dataclasses.replace(finding, message=message, wheels=tuple(files))


class Occurrences:
    """Remembers the wheels that each finding was found in, for each of its severities."""

    def __init__(self) -> None:
        self._wheels: dict[tuple[str, Severity], set[str | None]] = defaultdict(set)

    def add(self, findings: Iterable[Finding], wheels: Mapping[str, str | None]) -> None:
        """Add the findings of one set of wheels. ``wheels`` has each distribution's file name."""
        for finding in findings:
            found_in = self._wheels[finding.id, finding.severity]
            found_in.update(wheels[name] for name in finding.distributions if name in wheels)

    def with_wheel_names(self, finding: Finding, dists: Sequence[Distribution]) -> Finding:
        """Return the finding with the names of its wheels, unless all wheels have it."""
        return with_wheels(finding, self._wheels[finding.id, finding.severity], dists)
