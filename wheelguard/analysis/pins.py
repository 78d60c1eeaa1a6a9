"""Choose which other releases ``--try-pins`` tries, and in which order."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from packaging.version import InvalidVersion, Version

from wheelguard.install.other_releases import (
    ReleaseInstaller,
    Resolution,
    pinned_version,
    requirement_name,
)
from wheelguard.install.stand_in_cache import StandIns

#: How many releases to go in each direction.
_MOST_RELEASES = 4
#: How many moves to make while the rules keep pointing further.
_MOST_ADVISED_MOVES = 24

_Direction = Literal["<", ">"]
#: The choices of pins that one search has come to already.
_Seen = set[frozenset[str]]


@dataclass(frozen=True)
class PinSet:
    """Exact requirements that could be installed together."""

    #: The pins that the search chose.
    chosen: tuple[str, ...]
    #: The chosen pins, and then the pins of whatever their releases require.
    requirements: tuple[str, ...]
    #: ``<`` if the first pin is older than the installed release, and else ``>``.
    direction: _Direction


#: Gives the requirements that the rules advise for what still fails with some pins.
Adviser = Callable[[PinSet], Sequence[str]]


class PinSearch:
    """The search for other releases in one environment. Each set of pins is installed only once."""

    def __init__(self, stand_ins: StandIns, folder: Path, check_time: Callable[[], None]) -> None:
        self._installer = ReleaseInstaller(stand_ins, folder, check_time)
        self._distributions = stand_ins.environment.site.distributions
        #: By the chosen pins. None if they cannot be installed.
        self._pin_sets: dict[frozenset[str], PinSet | None] = {}

    @property
    def trouble(self) -> str | None:
        """What went wrong, other than that there is no such release."""
        return self._installer.trouble

    def nearby(
        self, names: Sequence[str], offered: Sequence[str], advise: Adviser
    ) -> Iterator[PinSet]:
        """Yield sets of pins for the named distributions, until the caller has one that passes.

        ``offered`` are requirements that a rule has reason to believe in, so they come first. Then
        each distribution moves alone, and then each of those moves gets the rules' advice.
        """
        seen: _Seen = set()
        for requirement in offered:
            yield from self._follow_advice(
                chosen=(), advice=[requirement], advise=advise, seen=seen
            )

        single_moves = []
        for pin in self._nearest_releases(names):
            if pin_set := self._new_pin_set((pin,), seen):
                single_moves.append(pin_set)
                yield pin_set

        for move in single_moves:
            # The other releases of the package that has moved were tried above.
            advice = _about_other_packages(advise(move), move.chosen[0])
            yield from self._follow_advice(move.chosen, advice, advise=advise, seen=seen)

    def broken_requirements(self, pins: PinSet) -> list[str]:
        """Say which requirements of the packages that stay are not met by the pins."""
        return self._installer.broken_requirements(pins.requirements)

    def _nearest_releases(self, names: Sequence[str]) -> Iterator[str]:
        """Yield the next newer and older release of each distribution, and then those beyond."""
        walks = []
        for name in reversed(names):
            dist = self._distributions.get(name)
            if dist and dist.is_on_indexes:
                walks.append(self._releases(f"{dist.name}>{dist.version}"))
                walks.append(self._releases(f"{dist.name}<{dist.version}"))

        for equally_near in itertools.zip_longest(*walks):
            for pin in equally_near:
                if pin is not None:
                    yield pin

    def _follow_advice(
        self, chosen: tuple[str, ...], advice: Sequence[str], *, advise: Adviser, seen: _Seen
    ) -> Iterator[PinSet]:
        """Take advice for as long as there is any. One move can show that another is needed."""
        for _ in range(_MOST_ADVISED_MOVES):
            if not advice:
                return
            moved = self._moved(chosen, advice[0])
            if moved is None:
                return
            pin_set = self._new_pin_set(moved, seen)
            if pin_set is None:
                # The advice has led back to pins that were tried.
                return
            yield pin_set
            chosen = moved
            advice = advise(pin_set)

    def _moved(self, chosen: tuple[str, ...], requirement: str) -> tuple[str, ...] | None:
        """Return the pins with one more move: to the nearest release that can be installed."""
        kept = _about_other_packages(chosen, requirement)
        for pin in self._releases(requirement):
            candidate = (*kept, pin)
            if self._pin_set(candidate):
                return candidate
        return None

    def _releases(self, requirement: str) -> Iterator[str]:
        """Yield the releases that meet a requirement with one bound, starting at that bound."""
        direction: _Direction = "<" if "<" in requirement else ">"
        resolution: Resolution = "highest" if direction == "<" else "lowest"
        for _ in range(_MOST_RELEASES):
            pin = self._installer.resolve(requirement, resolution)
            if pin is None:
                return
            yield pin
            requirement = pin.replace("==", direction)

    def _new_pin_set(self, chosen: tuple[str, ...], seen: _Seen) -> PinSet | None:
        """Return the set for some pins, unless it was seen before or cannot be installed."""
        key = frozenset(chosen)
        if key in seen:
            return None
        seen.add(key)
        return self._pin_set(chosen)

    def _pin_set(self, chosen: tuple[str, ...]) -> PinSet | None:
        key = frozenset(chosen)
        if key not in self._pin_sets:
            self._pin_sets[key] = self._install(chosen)
        return self._pin_sets[key]

    def _install(self, chosen: tuple[str, ...]) -> PinSet | None:
        requirements = self._installer.install(chosen)
        if requirements is None:
            return None
        try:
            direction = self._direction(chosen[0])
        except InvalidVersion:
            return None
        return PinSet(chosen=chosen, requirements=requirements, direction=direction)

    def _direction(self, pin: str) -> _Direction:
        installed = self._distributions.get(requirement_name(pin))
        if installed and Version(pinned_version(pin)) < Version(installed.version):
            return "<"
        return ">"


def _about_other_packages(requirements: Sequence[str], excluded: str) -> list[str]:
    """Leave out the requirements that are about the same package as ``excluded``."""
    name = requirement_name(excluded)
    return [requirement for requirement in requirements if requirement_name(requirement) != name]
