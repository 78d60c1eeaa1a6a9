"""Search for the fewest and smallest moves to other releases that end a failure.

The search first looks for any cure, by good guesses and then by ever longer steps. It then drops
the moves that are not needed, and bisects each of the others back to the installed release.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelguard.analysis import release_guesses
from wheelguard.analysis.release_lines import ReleaseLine
from wheelguard.analysis.release_source import Freedom, ReleaseSource
from wheelguard.analysis.release_suspects import ReleaseSuspects
from wheelguard.analysis.release_trials import (
    LARGE_WHEEL_BYTES,
    Choice,
    ReleaseTrial,
    ReleaseTrials,
    TrialEnd,
)
from wheelguard.install.other_releases import PinSet, pinned_version, requirement_name
from wheelguard.install.release_index import Release

#: How many new choices to try with each degree of freedom.
_MOST_TRIALS = {
    Freedom.ALLOWED_BY_ALL: 48,
    Freedom.ALLOWED_BY_PROJECT: 16,
    Freedom.ANY_RELEASE: 12,
}
#: How many releases to go from the installed one: first in long steps, and last to those left out.
_LONG_STEPS = (2, 4, 8, 16, 32, 64)
_SHORT_STEPS = (3, 5, 6, 7)
#: How many moves to make while the rules keep pointing further.
_MOST_ADVISED_MOVES = 24
#: How many moves that change the failure are combined with a second move.
_MOST_FIRST_MOVES = 3
#: How many large downloads to make for the best guesses, and how many when all else has failed.
_LARGE_GUESSES = 2
_LAST_LARGE_TRIALS = 2


@dataclass(frozen=True)
class Cure:
    """Releases with which a job seems to pass."""

    choice: Choice
    pins: PinSet


class PinSearch:
    """The search for one error. It only chooses what to try: the judge proves and verifies."""

    def __init__(
        self,
        trials: ReleaseTrials,
        source: ReleaseSource,
        suspects: ReleaseSuspects,
        bounds: Sequence[str],
    ) -> None:
        """``bounds`` are the requirements that a rule has reason to believe in."""
        self._trials = trials
        self._source = source
        self._main = [name for name in suspects.main if source.version_of(name)]
        self._further = [name for name in suspects.further if source.version_of(name)]
        self._bounds = [*bounds, *self._unmet_requirements()]
        self._freedom = Freedom.ALLOWED_BY_ALL
        #: The packages of each cure from which no move can be dropped.
        self._needed: list[set[str]] = []
        #: The best cure so far. It is kept current, since the time can end at any moment.
        self.best: Cure | None = None

    def first_trial(self) -> ReleaseTrial | None:
        """Run the first choice that can be installed."""
        for choice in self._choices():
            trial = self._trials.run(choice)
            if trial.has_run:
                return trial
        return None

    def find_any(self, known: Iterable[Choice]) -> None:
        """Look for a cure. ``known`` are the choices that have cured other errors."""
        for freedom in Freedom:
            self._freedom = freedom
            self._trials.allows_large = False
            most = self._trials.run_count + _MOST_TRIALS[freedom]
            for choice in itertools.chain(known, self._choices()):
                self._try(choice)
                if self._is_enough() or self._trials.run_count >= most:
                    break
            if self._is_enough():
                return

    def shrink(self) -> None:
        """Make the moves of the cure as few and as small as can be."""
        assert self.best is not None
        self._shrink(self.best.choice)

    def find_better(self) -> None:
        """Look for an upgrade, a smaller move, or a move that takes fewer packages along."""
        assert self.best is not None
        self._trials.allows_large = False
        is_small = self._is_one_small_move(self.best)
        if is_small and not self._downgrades(self.best):
            return

        # Only an upgrade can be better than a single small downgrade that moves nothing else.
        shrunk = {(move.name, self._source.is_upgrade(move)) for move in self.best.choice}
        for (release,) in self._guesses(self._main):
            line = (release.name, self._source.is_upgrade(release))
            if line in shrunk or (is_small and not self._source.is_upgrade(release)):
                continue
            if self._try((release,)).is_cure:
                shrunk.add(line)
                self._shrink((release,))

    def find_partner(self) -> None:
        """Try an older release of each dependency of the moved package, until one is a cure too."""
        assert self.best is not None
        self._trials.allows_large = False
        used = self._source.installed[self.best.choice[0].name].requires
        for name in self._main:
            if self.partner() or name not in used:
                continue
            line = self._source.line(name, self._freedom, is_up=False)
            if (
                release := release_guesses.as_built_for(line, self._main, self._source)
                or line.nearest()
            ):
                self._trials.run((release,))

    def is_each_move_needed(self) -> bool:
        """Say whether the best cure is known to have no move too many."""
        assert self.best is not None
        names = {release.name for release in self.best.choice}
        return len(names) == 1 or names in self._needed

    def partner(self) -> str:
        """Name a package that the best cure leaves as it is, and whose move is a cure too."""
        assert self.best is not None
        moved = {requirement_name(pin) for pin in self.best.pins.wheels}
        for trial in self._trials.done.values():
            if trial.is_cure and len(trial.choice) == 1 and trial.choice[0].name not in moved:
                return trial.choice[0].name
        return ""

    def boundary(self) -> str:
        """Say where the failure starts or ends, if the releases on both sides have really run."""
        assert self.best is not None
        if len(self.best.choice) > 1:
            return ""
        [good] = self.best.choice
        installed = self._source.version_of(good.name)
        assert installed is not None
        is_up = good.version > installed
        # The neighbour among all releases, whoever allows them.
        if is_up:
            neighbour = self._source.find(good.name, f"<{good.version.public}", "highest")
        else:
            after = f">={good.version.public},!={good.version.public}"
            neighbour = self._source.find(good.name, after, "lowest")

        if not self._source.is_reachable(good.name):
            return ""
        bad = installed
        if neighbour and min(good.version, bad) < neighbour.version < max(good.version, bad):
            if self._end_of((neighbour,)) is not TrialEnd.SAME_FAILURE:
                return ""
            bad = neighbour.version
        if is_up:
            return f"{good.name} {good.version} is the first good release: {bad} still fails."
        return f"{good.name} {bad} is the first bad release: {good.version} passes."

    def _try(self, choice: Choice) -> ReleaseTrial:
        trial = self._trials.run(choice)
        if trial.is_cure and trial.pins:
            cure = Cure(trial.choice, trial.pins)
            if self.best is None or self._is_better(cure, self.best):
                self.best = cure
        return trial

    def _end_of(self, choice: Choice) -> TrialEnd | None:
        trial = self._trials.done.get(frozenset(choice))
        return trial.end if trial else None

    def _is_enough(self) -> bool:
        """Say whether there is a cure that needs no more freedom than the search has taken."""
        if self.best is None:
            return False
        if self.best.pins.outside:
            return self._freedom is Freedom.ANY_RELEASE
        return not self.best.pins.broken or self._freedom > Freedom.ALLOWED_BY_ALL

    def _is_better(self, cure: Cure, other: Cure) -> bool:
        if self._rank(cure) != self._rank(other):
            return self._rank(cure) < self._rank(other)
        others = {move.name: move for move in other.choice}
        for move in cure.choice:
            rival = others.get(move.name)
            if rival is None or self._line_of(move).is_nearer(rival.version, move.version):
                return False
        return True

    def _rank(self, cure: Cure) -> tuple[int, ...]:
        """Rate a cure. Each number outweighs those after it, and the lowest is the best."""
        pins = cure.pins
        changed = [pin for pin in pins.wheels if requirement_name(pin) in self._source.installed]
        return (
            bool(pins.outside),
            bool(pins.broken),
            self._moves_chosen(cure),
            len(changed),
            # Another major version may break the user's own code, which no probe has run.
            self._major_moves(cure),
            self._downgrades(cure),
            len(pins.wheels),
            len(pins.requirements),
        )

    def _moves_chosen(self, cure: Cure) -> bool:
        return any(requirement_name(pin) in self._source.limits.chosen for pin in cure.pins.wheels)

    def _is_one_small_move(self, cure: Cure) -> bool:
        if len(cure.pins.wheels) > 1:
            return False
        return not self._moves_chosen(cure) and not self._major_moves(cure)

    def _major_moves(self, cure: Cure) -> int:
        return sum(new.major != old.major for old, new in self._changed_versions(cure))

    def _downgrades(self, cure: Cure) -> int:
        return sum(new < old for old, new in self._changed_versions(cure))

    def _changed_versions(self, cure: Cure) -> Iterator[tuple[Version, Version]]:
        """Yield the installed and the new version of each package that a cure replaces."""
        for pin in cure.pins.wheels:
            if installed := self._source.version_of(requirement_name(pin)):
                yield installed, Version(pinned_version(pin))

    def _choices(self) -> Iterator[Choice]:
        """Yield what to try. Each choice has been run when the next one is asked for."""
        for requirement in self._bounds:
            yield from self._follow_advice((), [requirement])
        yield from self._guesses(self._main)
        yield from self._with_large_wheels(self._large_guesses())
        yield from self._steps(self._main, _LONG_STEPS[:2])
        yield from self._guesses(self._further)
        yield from self._all_at_once()
        yield from self._steps(self._main, _LONG_STEPS[2:])
        yield from self._windows()
        yield from self._second_moves()
        yield from self._steps(self._main, _SHORT_STEPS)
        yield from self._steps(self._further, _LONG_STEPS)
        put_off = [trial for trial in self._trials.done.values() if trial.end is TrialEnd.PUT_OFF]
        if self._freedom is Freedom.ALLOWED_BY_ALL:
            yield from self._with_large_wheels(
                [trial.choice for trial in put_off[:_LAST_LARGE_TRIALS]]
            )

    def _large_guesses(self) -> list[Choice]:
        """Choose the few large wheels that are worth their download: first those of the rules."""
        advised = [self._nearest_within(requirement, ()) for requirement in self._bounds]
        guessed = [release for (release,) in self._guesses(self._main)]
        large: list[Choice] = []
        for release in dict.fromkeys([*advised, *guessed]):
            if release and (release.wheel.size or 0) > LARGE_WHEEL_BYTES:
                large.append((release,))
        return large[:_LARGE_GUESSES]

    def _with_large_wheels(self, choices: Sequence[Choice]) -> Iterator[Choice]:
        # If one of them is a cure, the search does not come back here, and may bisect among them.
        self._trials.allows_large = True
        yield from choices
        self._trials.allows_large = False

    def _guesses(self, names: Sequence[str]) -> Iterator[Choice]:
        suspects = list(dict.fromkeys([*self._main, *names]))
        for release in release_guesses.guesses(names, suspects, self._source, self._freedom):
            yield (release,)

    def _lines(self, names: Sequence[str], moved: Choice = ()) -> list[ReleaseLine]:
        moved_names = {release.name for release in moved}
        lines = []
        for is_up in (True, False):
            for name in names:
                if name not in moved_names:
                    line = self._source.line(name, self._freedom, is_up=is_up, moved=moved_names)
                    lines.append(line)
        return lines

    def _line_of(self, release: Release, others: Choice = ()) -> ReleaseLine:
        is_up = self._source.is_upgrade(release)
        moved = [other.name for other in others]
        return self._source.line(release.name, self._freedom, is_up=is_up, moved=moved)

    def _steps(self, names: Sequence[str], steps: Sequence[int]) -> Iterator[Choice]:
        for count in steps:
            releases = []
            for line in self._lines(names):
                releases += line.first(count)[-1:]
            for release in sorted(releases, key=release_guesses.cost):
                yield (release,)

    def _all_at_once(self) -> Iterator[Choice]:
        """Move all suspects back to the time of the failing wheel, and then all to the newest."""
        names = [*self._main, *self._further]
        of_its_time, newest, previous = [], [], []
        for line in self._lines(names):
            if line.is_up:
                newest.append(line.furthest())
            else:
                of_its_time.append(release_guesses.as_built_for(line, names, self._source))
                previous.append(line.nearest() if line.name in self._main[1:] else None)
        for releases in (of_its_time, newest, previous):
            choice = tuple(release for release in releases if release)
            if len(choice) > 1:
                yield choice

    def _windows(self) -> Iterator[Choice]:
        """Bisect where the failure gives way to another one. Good releases may lie between."""
        for line in self._lines(self._main):
            for _ in range(len(_LONG_STEPS)):
                near, far = self._gap(line, (), ends_at=TrialEnd.OTHER_FAILURE)
                middle = self._middle(line, (), near, far) if far else None
                if middle is None:
                    break
                yield (middle,)

    def _second_moves(self) -> Iterator[Choice]:
        """Add a move to each of those that have changed the failure."""
        firsts: dict[tuple[str, bool], ReleaseTrial] = {}
        for trial in self._trials.done.values():
            if len(trial.choice) == 1 and trial.end in (TrialEnd.OTHER_FAILURE, TrialEnd.REJECTED):
                [release] = trial.choice
                firsts.setdefault((release.name, self._source.is_upgrade(release)), trial)
        chosen = list(firsts.values())[:_MOST_FIRST_MOVES]
        for trial in chosen:
            # The other releases of the package that has moved were tried before.
            name = trial.choice[0].name
            advice = self._trials.advice_after(trial)
            advice = [bound for bound in advice if requirement_name(bound) != name]
            yield from self._follow_advice(trial.choice, advice)
        for trial in chosen:
            for line in self._lines([*self._main, *self._further], trial.choice):
                for second in (line.nearest(), line.furthest() if line.is_up else None):
                    if second:
                        yield (*trial.choice, second)

    def _follow_advice(self, choice: Choice, advice: Sequence[str]) -> Iterator[Choice]:
        """Take advice for as long as there is any. One move can show that another is needed."""
        seen = set()
        for _ in range(_MOST_ADVISED_MOVES):
            if not advice:
                return
            name = requirement_name(advice[0])
            others = tuple(release for release in choice if release.name != name)
            release = self._nearest_within(advice[0], others)
            if release is None or (*others, release) in seen:
                return
            choice = (*others, release)
            seen.add(choice)
            yield choice
            trial = self._trials.run(choice)
            if trial.end is TrialEnd.PUT_OFF:
                return
            if trial.end is TrialEnd.NOT_INSTALLED:
                direction = ">" if self._source.is_upgrade(release) else "<"
                advice = [f"{name}{direction}{release.version}"]
            else:
                advice = self._trials.advice_after(trial)

    def _nearest_within(self, requirement: str, others: Choice) -> Release | None:
        name = requirement_name(requirement)
        if self._source.version_of(name) is None:
            return None
        bounds = release_guesses.bounds_of(requirement)
        for line in self._lines([name], others):
            if release := line.nearest(bounds):
                return release
        return None

    def _unmet_requirements(self) -> list[str]:
        """List what the suspects declare, and the installed releases do not meet."""
        unmet = []
        for name in self._main:
            dist = self._source.installed[name]
            for requirement in self._source.installer.applicable(dist.requirements):
                version = self._source.version_of(canonicalize_name(requirement.name))
                if version and not requirement.specifier.contains(version, prereleases=True):
                    unmet.append(f"{requirement.name}{requirement.specifier}")
        return unmet

    def _shrink(self, choice: Choice) -> None:
        """Drop the moves of a cure that are not needed, and make the others as small as can be."""
        for release in reversed(choice):
            rest = tuple(other for other in choice if other != release)
            if rest and self._try(rest).is_cure:
                choice = rest
        self._needed.append({release.name for release in choice})
        for position, release in enumerate(choice):
            others = (*choice[:position], *choice[position + 1 :])
            choice = (*choice[:position], self._bisect(release, others), *choice[position + 1 :])

    def _bisect(self, good: Release, others: Choice) -> Release:
        """Find the nearest release of one package that is a cure beside some other moves."""
        line = self._line_of(good, others)
        while True:
            near, far = self._gap(line, others, ends_at=TrialEnd.CURED)
            assert far is not None
            middle = self._middle(line, others, near, far)
            if middle is None:
                return far
            self._try((*others, middle))

    def _gap(
        self, line: ReleaseLine, others: Choice, *, ends_at: TrialEnd
    ) -> tuple[Version, Release | None]:
        """Return the nearest release with some end, and the last version before it that has run."""
        ends = {}
        for key, trial in self._trials.done.items():
            moves = key - set(others)
            if len(moves) != 1 or len(key) != len(others) + 1 or not trial.has_run:
                continue
            [release] = moves
            if release.name == line.name and line.is_nearer(line.start, release.version):
                ends[release] = trial.end

        near = line.start
        for release in sorted(ends, key=lambda release: release.version, reverse=not line.is_up):
            if ends[release] is ends_at:
                return near, release
            near = release.version
        return near, None

    def _middle(
        self, line: ReleaseLine, others: Choice, near: Version, far: Release
    ) -> Release | None:
        untried = []
        for release in line.between(near, far.version):
            if self._end_of((*others, release)) is None:
                untried.append(release)
        return untried[(len(untried) - 1) // 2] if untried else None
