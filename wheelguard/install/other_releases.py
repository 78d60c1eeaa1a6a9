"""Install other releases into a stand-in environment, with whatever they require."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.release_limits import ReleaseLimits
from wheelguard.install.release_index import Release, ReleaseIndex
from wheelguard.install.stand_in_cache import StandIns

#: The most packages that one fix may move or add. A CUDA build alone needs about twenty.
_MOST_PACKAGES = 40
#: How often to start again when a later release rules out a dependency that was installed.
_MOST_ATTEMPTS = 3


@dataclass(frozen=True)
class PinSet:
    """Releases that were installed together. A pin has the form ``name==version``."""

    #: The pins that an installer has to be told.
    requirements: tuple[str, ...]
    #: The releases that an installer then takes by itself.
    along: tuple[str, ...]
    #: The requirements of the packages that stay, which these releases do not meet.
    broken: tuple[str, ...]
    #: The requirements of the project itself that they do not meet.
    outside: tuple[str, ...]

    @property
    def wheels(self) -> tuple[str, ...]:
        """The pins of all the releases."""
        return (*self.requirements, *self.along)


class TooLargeError(Exception):
    """A wheel is larger than the caller wants to download."""


class _ClashError(Exception):
    """A release needs another version of a dependency than an earlier one has got."""


class ReleaseInstaller:
    """Makes the stand-ins of one environment in which some releases are changed."""

    def __init__(self, stand_ins: StandIns, index: ReleaseIndex, limits: ReleaseLimits) -> None:
        self._stand_ins = stand_ins
        self._index = index
        self._limits = limits
        self._interpreter = stand_ins.environment.interpreter
        self._installed = stand_ins.environment.site.distributions

    def required_of(self, name: str, moved: Collection[str] = ()) -> dict[str, SpecifierSet]:
        """Return the bounds that each installed package sets for one, apart from those moved."""
        bounds: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for dist in self._installed.values():
            if dist.name in moved or name not in dist.requires:
                continue
            for requirement in self.applicable(dist.requirements):
                if canonicalize_name(requirement.name) == name:
                    bounds[dist.name] &= requirement.specifier
        return bounds

    def applicable(self, lines: Iterable[str], extras: Collection[str] = ()) -> list[Requirement]:
        """Parse a package's requirements, and keep those that apply to the environment."""
        requirements = []
        for line in lines:
            try:
                requirement = Requirement(line)
                if not applies(str(requirement.marker or ""), self._interpreter, extras):
                    continue
            except (ValueError, WheelguardError):
                continue  # the line is malformed, or its marker cannot be evaluated
            name = canonicalize_name(requirement.name)
            if name in self._limits.overridden:
                requirement.specifier = self._limits.allowed(name)
            requirements.append(requirement)
        return requirements

    def install(
        self, chosen: Sequence[Release], *, most_bytes: float, stays_near: bool = False
    ) -> PinSet | None:
        """Make a stand-in with some releases. None if their requirements cannot be met.

        A dependency moves only if it has to: to the highest release that fits, as with pip, or
        with ``stays_near`` to the nearest one. Raises ``WheelguardError`` if uv fails.
        """
        needed: dict[str, SpecifierSet] = defaultdict(SpecifierSet)
        for _ in range(_MOST_ATTEMPTS):
            try:
                return self._install(chosen, needed, most_bytes, stays_near=stays_near)
            except _ClashError:
                continue  # ``needed`` has the bound now
        return None

    def _install(
        self,
        chosen: Sequence[Release],
        needed: dict[str, SpecifierSet],
        most_bytes: float,
        *,
        stays_near: bool,
    ) -> PinSet | None:
        if any((release.wheel.size or 0) > most_bytes for release in chosen):
            raise TooLargeError
        builder = self._stand_ins.start()
        moved = {release.name: release for release in chosen}
        lines = {name: dist.requirements for name, dist in self._installed.items()}
        extras: dict[str, set[str]] = defaultdict(set)
        unpacked: set[str] = set()
        waiting = deque(moved)
        while waiting:
            name = waiting.popleft()
            if name in moved and name not in unpacked:
                if (moved[name].wheel.size or 0) > most_bytes:
                    raise TooLargeError
                lines[name] = tuple(builder.install(moved[name].pin).requirements)
                unpacked.add(name)
            for requirement in self.applicable(lines[name], extras[name]):
                other = canonicalize_name(requirement.name)
                needed[other] &= requirement.specifier
                if not requirement.extras <= extras[other]:
                    extras[other] |= requirement.extras
                    waiting.append(other)
                if self._is_met(other, requirement.specifier, moved):
                    continue
                if other in moved and moved[other] not in chosen:
                    raise _ClashError
                if other in moved or requirement.url or len(moved) >= _MOST_PACKAGES:
                    return None
                release = self._choose(other, needed[other], moved, stays_near=stays_near)
                if release is None:
                    return None
                moved[other] = release
                waiting.append(other)

        pin_set = self._describe(chosen, moved, needed)
        self._stand_ins.keep(pin_set.wheels, builder.finish(moved))
        return pin_set

    def _is_met(self, name: str, specifier: SpecifierSet, moved: Mapping[str, Release]) -> bool:
        if name in moved:
            return specifier.contains(moved[name].version, prereleases=True)
        dist = self._installed.get(name)
        return dist is not None and specifier.contains(dist.version, prereleases=True)

    def _choose(
        self, name: str, needed: SpecifierSet, moved: Collection[str], *, stays_near: bool
    ) -> Release | None:
        """Choose a dependency's release: if possible, one that everyone else allows too."""
        dist = self._installed.get(name)
        if dist and not dist.is_on_indexes:
            return None
        for_project = needed & self._limits.allowed(name)
        for_all = for_project
        for specifier in self.required_of(name, moved).values():
            for_all &= specifier

        for specifier in (for_all, for_project, needed):
            release = self._index.find(name, str(specifier))
            if release is None:
                continue
            is_newer = dist and SpecifierSet(f"<{release.version.public}").contains(dist.version)
            if stays_near and is_newer:
                return self._index.find(name, str(specifier), "lowest")
            return release
        return None

    def _describe(
        self,
        chosen: Sequence[Release],
        moved: Mapping[str, Release],
        needed: Mapping[str, SpecifierSet],
    ) -> PinSet:
        requirements, along, broken, outside = [], [], [], []
        for name, release in moved.items():
            if release not in chosen and release == self._index.find(name, str(needed[name])):
                along.append(release.pin)
            else:
                requirements.append(release.pin)
            for dependent, specifier in self.required_of(name, moved).items():
                if not specifier.contains(release.version, prereleases=True):
                    broken.append(f"{dependent} requires {name}{specifier}")
            allowed = self._limits.allowed(name)
            if not allowed.contains(release.version, prereleases=True):
                outside.append(f"{name}{allowed}")
        return PinSet(tuple(requirements), tuple(along), tuple(broken), tuple(outside))


def requirement_name(requirement: str) -> str:
    """Return the normalized name in a pin, or in a requirement with bounds."""
    return canonicalize_name(re.split("[<>=!~]", requirement)[0])


def pinned_version(pin: str) -> str:
    """Return the version in a pin."""
    return pin.partition("==")[2]
