"""Choose other releases to try, and make a stand-in environment for each set of them."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.install.scratch import uv
from wheelguard.install.stand_in_cache import StandIns

#: How many releases to go in each direction, and how many while a rule keeps pointing further.
_DISTANCE, _ADVISED_DISTANCE = 4, 24
_MOST_PINS = 12


@dataclass(frozen=True)
class PinSet:
    """Exact requirements that could be installed together."""

    #: Those that were chosen, and those with whatever their releases require.
    chosen: tuple[str, ...]
    requirements: tuple[str, ...]
    #: ``<`` if the first pin is older than the installed release, and else ``>``.
    direction: str


#: Gives the requirements that the rules advise for what still fails with some pins.
Adviser = Callable[[PinSet], Sequence[str]]


@dataclass
class Pins:
    """Installs other releases, as wheels only."""

    stand_ins: StandIns
    folder: Path
    check_time: Callable[[], None]
    #: What went wrong, other than that there is no such release.
    trouble: str | None = None
    _sets: dict[frozenset[str], PinSet | None] = field(default_factory=dict)

    def nearby(
        self, names: Sequence[str], offered: Sequence[str], advise: Adviser
    ) -> Iterator[PinSet]:
        """Yield sets of pins until the caller has found one that passes.

        ``offered`` are requirements that a rule has reason to believe in; they come before all.
        Then each party moves alone, the nearest release first, and then with the rules' advice.
        """
        seen: set[frozenset[str]] = set()
        for requirement in offered:
            yield from self._follow((), [requirement], advise, seen)
        dists = list(
            filter(None, map(self.stand_ins.environment.site.distributions.get, reversed(names)))
        )
        walks = [
            self._walk(f"{d.name}{way}{d.version}")
            for d in dists
            if d.is_on_indexes
            for way in "><"
        ]
        steps = itertools.chain.from_iterable(itertools.zip_longest(*walks))
        singles = []
        for pin in filter(None, steps):
            if found := self._unseen((pin,), seen):
                singles.append(found)
                yield found
        for single in singles:
            others = [each for each in advise(single) if _name(each) != _name(single.chosen[0])]
            yield from self._follow(single.chosen, others, advise, seen)

    def broken_requirements(self, pins: PinSet) -> list[str]:
        """Say which requirements of the packages that stay are not met by the pins."""
        versions = _versions(pins.requirements)
        return [
            f"{dist.name} requires {need.name}{need.specifier}"
            for dist in self.stand_ins.environment.site.distributions.values()
            if dist.name not in versions and not dist.requires.isdisjoint(versions)
            for need in self._needs(dist.requirements)
            if (version := versions.get(canonicalize_name(need.name))) and not _meets(version, need)
        ]

    def _follow(
        self,
        chosen: tuple[str, ...],
        advice: Sequence[str],
        advise: Adviser,
        seen: set[frozenset[str]],
    ) -> Iterator[PinSet]:
        """Take advice for as long as there is any. One move can show that another is needed."""
        for _ in range(_ADVISED_DISTANCE):
            if not advice:
                return
            kept = [pin for pin in chosen if _name(pin) != _name(advice[0])]
            options = ((*kept, pin) for pin in self._walk(advice[0]))
            usable = next((each for each in options if self._pin_set(each)), None)
            if not (usable and (found := self._unseen(usable, seen))):
                return
            yield found
            chosen, advice = usable, advise(found)

    def _unseen(self, chosen: tuple[str, ...], seen: set[frozenset[str]]) -> PinSet | None:
        if frozenset(chosen) in seen:
            return None
        seen.add(frozenset(chosen))
        return self._pin_set(chosen)

    def _walk(self, requirement: str) -> Iterator[str]:
        """Yield the releases that meet a requirement with one bound, starting at that bound."""
        is_older = "<" in requirement
        for _ in range(_DISTANCE):
            if not (pin := self._resolve(requirement, is_older)):
                return
            yield pin
            requirement = pin.replace("==", "<" if is_older else ">")

    def _resolve(self, requirement: str, is_older: bool) -> str | None:
        self.check_time()
        wanted = self.folder / "wanted.in"
        self.folder.mkdir(exist_ok=True)
        wanted.write_text(requirement, "utf-8")
        pinned = wanted.with_suffix(".txt")
        pinned.unlink(missing_ok=True)
        options = (
            f"--resolution={'highest' if is_older else 'lowest'}",
            "--no-deps",
            "--only-binary=:all:",
            f"--python={self.stand_ins.environment.interpreter.executable}",
        )
        try:
            uv("pip", "compile", wanted, "--output-file", pinned, *options, failure="")
        except WheelguardError as error:
            self._note(error)
            return None
        found = re.search(r"(?m)^[\w.-]+==\S+", pinned.read_text("utf-8"))
        return found[0] if found else None

    def _pin_set(self, chosen: tuple[str, ...]) -> PinSet | None:
        key = frozenset(chosen)
        if key not in self._sets:
            self._sets[key] = None
            try:
                with disk.reporting_full_disk():
                    self._sets[key] = self._install(chosen)
            except (WheelguardError, OSError, ValueError) as error:
                self._note(error)
        return self._sets[key]

    def _install(self, chosen: tuple[str, ...]) -> PinSet | None:
        """Install releases, and move or add what they require, so that a user's pip adds none."""
        builder, pins = self.stand_ins.start(), list(chosen)
        present = {
            name: dist.version
            for name, dist in self.stand_ins.environment.site.distributions.items()
        }
        needs: list[Requirement] = []
        for pin in pins:
            self.check_time()
            needs += self._needs(builder.install(pin).requirements)
            for need in needs:
                name, moved = canonicalize_name(need.name), _versions(pins)
                version = moved.get(name) or present.get(name)
                if version and _meets(version, need):
                    continue
                if name in moved or len(pins) >= _MOST_PINS:
                    return None
                if not (nearest := self._nearest(need, version)):
                    return None
                pins.append(nearest)
        first, pinned = next(iter(_versions(pins).items()))
        is_older = first in present and Version(pinned) < Version(present[first])
        self.stand_ins.keep(pins, builder.finish(_versions(pins)))
        return PinSet(chosen, tuple(pins), "<" if is_older else ">")

    def _nearest(self, need: Requirement, version: str | None) -> str | None:
        """Find the release that meets a requirement and is closest to the installed version."""
        wanted = f"{need.name}{need.specifier}"
        if version is None:
            return self._resolve(wanted, True)
        return self._resolve(f"{wanted},<{version}", True) or self._resolve(wanted, False)

    def _needs(self, lines: Sequence[str]) -> list[Requirement]:
        """Return the requirements that apply to the interpreter."""
        version = self.stand_ins.environment.interpreter.version
        short = ".".join(version.split(".")[:2])
        facts = {"extra": "", "python_version": short, "python_full_version": version}
        needs = []
        for line in lines:
            with contextlib.suppress(ValueError, KeyError):  # it cannot be evaluated
                need = Requirement(line)
                needs += [need] if need.marker is None or need.marker.evaluate(facts) else []
        return needs

    def _note(self, error: Exception) -> None:
        if not isinstance(error, ValueError) and "No solution found" not in str(error):
            self.trouble = " ".join(str(error).split()).lstrip(":, ")


def _name(requirement: str) -> str:
    return canonicalize_name(re.split("[<>=]", requirement)[0])


def _versions(pins: Sequence[str]) -> dict[str, str]:
    return {_name(pin): pin.partition("==")[2] for pin in pins}


def _meets(version: str, need: Requirement) -> bool:
    return need.specifier.contains(version, prereleases=True)
