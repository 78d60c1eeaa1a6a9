"""Find which of the changes since an earlier lock file bring a failure, and which to take back."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from wheelguard.analysis import failure_gist
from wheelguard.analysis.cases import Case
from wheelguard.analysis.changed_releases import ChangedReleases, Names
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.release_causes import prove_release
from wheelguard.analysis.release_suspects import failing_code
from wheelguard.analysis.series import RunSeries
from wheelguard.analysis.statistics import passes_needed
from wheelguard.execution.records import Failure, Job
from wheelguard.model import Note
from wheelguard.text.prose import counted, listing

#: Adds to some changes those that must go with them.
_Completion = Callable[[Iterable[str]], Names]
_NO_NAMES: Names = frozenset()


class UpgradeSearch:
    """Searches mixtures of the earlier and the new releases. Each mixture is made only once."""

    def __init__(
        self, changes: ChangedReleases, known: Sequence[Failure], file: str, notes: list[Note]
    ) -> None:
        """``known`` are the failures that the releases of ``file`` have too."""
        self._changes = changes
        self._known = {_likeness(failure) for failure in known}
        self._file = file
        self._notes = notes
        #: The smallest sets of changes that have brought other failures.
        self._culprits: list[Names] = []

    def explain(self, case: Case, judge: Judge) -> None:
        """Find the changes that bring a case's new failures, and have the judge test their pin."""
        failures = [failure for failure in case.failures if _likeness(failure) not in self._known]
        if not failures or not self._changes.names:
            return
        if case.unchanged is None and not judge.fails_again(case):
            return

        step_names: dict[Names, list[str]] = {}
        for failure in failures:
            step_names.setdefault(self._culprit(case, judge, failure), []).append(failure.step.name)
        culprits = _NO_NAMES.union(*step_names)
        undone = self._changes_to_undo(case, judge, culprits)
        if undone is None and not self._added_targets(case) & culprits:
            # The search has taken for granted that the earlier releases pass in a copy too.
            text = (
                f"No mixture with the releases of {self._file} ends the failure of "
                f"{failures[0].step.name}, so no changed release is known to bring it."
            )
            self._notes.append(Note(text))
            return

        remark = " ".join(self._describe(names, steps) for names, steps in step_names.items())
        if undone is None:
            self._notes.append(Note(remark))
            return
        known_keys = self._known_keys(self._without(case, judge, undone))
        fix = self._changes.fix_that_undoes(undone, case.job.order)
        prove_release(case, judge, fix, remark, ignored=known_keys)
        if not case.causes:
            text = f'The run passed with the fix "{fix.advice()}", but that proved no cause.'
            self._notes.append(Note(text))

    def _culprit(self, case: Case, judge: Judge, failure: Failure) -> Names:
        """Return the fewest changes with which the earlier releases have a failure."""
        changes = self._changes
        brings_failure = partial(self._brings, case, judge, failure)
        for names in self._culprits:
            if brings_failure(names):
                return names

        names = _smallest(changes.names, _suspects(case), changes.made_with, brings_failure)
        self._culprits.append(names)
        return names

    def _changes_to_undo(self, case: Case, judge: Judge, culprits: Names) -> Names | None:
        """Return the fewest changes without which the new releases pass, if there are any."""
        changes = self._changes
        cures = partial(self._cures, case, judge)
        # To leave out a package that the job imports is no cure.
        needed = changes.made_with(self._added_targets(case))

        # A failure that needs several changes ends when any one of them is taken back.
        choices = {changes.undone_with([name]) for name in culprits - needed}
        for names in sorted(choices, key=self._cost):
            if cures(names):
                return names

        # Another change brings the failure too, or a package that stays needs the new release.
        everything = changes.names - needed
        if not choices or not cures(everything):
            return None
        return _smallest(everything, culprits, changes.undone_with, cures)

    def _cost(self, undone: Names) -> tuple[bool, int, list[str]]:
        """Prefer a pin to adding or removing a dependency, and then the fewest changes."""
        has_no_pin = not undone & self._changes.old.keys() & self._changes.new.keys()
        return has_no_pin, len(undone), sorted(undone)

    def _added_targets(self, case: Case) -> Names:
        targets = {dist.name for dist in case.record.targets.values() if dist}
        return (self._changes.names - self._changes.old.keys()) & targets

    def _without(self, case: Case, judge: Judge, undone: Names) -> RunSeries:
        """Return the runs of a case's job with some changes taken back."""
        if not undone:
            return judge.unchanged(case)
        title = f"Taking back the change of {listing(sorted(undone))}"
        case = _without_targets(case, undone & self._added_targets(case))
        return judge.series(case, title, self._changes.undoing(undone))

    def _brings(self, case: Case, judge: Judge, failure: Failure, made: Names) -> bool:
        """Say whether a mixture has the very failure. Any other failure does not count."""
        series = self._without(case, judge, self._changes.names - made)
        wanted = _likeness(failure)
        return _shows(case, series, lambda other: _likeness(other) == wanted)

    def _cures(self, case: Case, judge: Judge, undone: Names) -> bool:
        """Say whether a mixture fails in no way but those in which the earlier releases do."""
        series = self._without(case, judge, undone)
        has_failed = _shows(case, series, lambda other: _likeness(other) not in self._known)
        return not has_failed and series.tally.runs > 0

    def _known_keys(self, series: RunSeries) -> frozenset[Hashable]:
        failures = [failure for failure in series.failures if _likeness(failure) in self._known]
        return frozenset(failure.key for failure in failures)

    def _describe(self, names: Names, step_names: Sequence[str]) -> str:
        changes = self._changes
        moves = [changes.describe(name) for name in sorted(names)]
        since = f"Of {counted(len(changes.names), 'changed release')} since {self._file}"
        what = f"the failure of {listing(list(dict.fromkeys(step_names)))}"
        if len(names) == 1:
            return f"{since}, one brings {what}: {moves[0]}."
        text = f"{since}, {len(names)} together bring {what}: {listing(moves, len(moves))}."
        if any(changes.made_with([name]) == names for name in names):
            text += " Their requirements tie them together."
        return text


def _without_targets(case: Case, names: Names) -> Case:
    """Return a case whose job neither imports nor probes some distributions."""
    absent = {module for module, dist in case.record.targets.items() if dist and dist.name in names}
    order = tuple(module for module in case.job.order if module not in absent)
    probes = tuple(step for step in case.job.probes if step.target not in absent)
    return dataclasses.replace(case, job=Job(order, probes))


def _smallest(
    names: Names,
    suspects: Iterable[str],
    complete: _Completion,
    is_enough: Callable[[Names], bool],
) -> Names:
    """Find a set of changes that is enough, and of which no part can be left out.

    All ``names`` together are known to be enough, and none of them is known not to be. Each
    round finds one change that is needed, by bisection.
    """
    likely = complete(names.intersection(suspects))
    # A change comes after those that it needs, so that each step adds as little as it can.
    candidates = sorted(names, key=lambda name: (name not in likely, len(complete([name])), name))
    guess = len(likely)
    chosen: list[str] = []

    def is_enough_with(start: Sequence[str]) -> bool:
        return is_enough(complete([*chosen, *start]))

    while candidates:
        count = _shortest_start(candidates, is_enough_with, guess)
        chosen.append(candidates[count - 1])
        found = complete(chosen)
        if is_enough(found):
            break
        candidates = [name for name in candidates[: count - 1] if name not in found]
        guess = 0

    # A mixture that failed in another way may have made a change look needed.
    for name in list(chosen):
        others = [other for other in chosen if other != name]
        if others and is_enough(complete(others)):
            chosen = others
    return complete(chosen)


def _shortest_start(
    names: Sequence[str], is_enough: Callable[[Sequence[str]], bool], guess: int
) -> int:
    """Count how many of the first names are enough. ``guess`` is tried before any half."""
    too_few = 0
    enough = len(names)
    while enough - too_few > 1:
        middle = guess if too_few < guess < enough else (too_few + enough) // 2
        if is_enough(names[:middle]):
            enough = middle
        else:
            too_few = middle
    return enough


def _shows(case: Case, series: RunSeries, is_wanted: Callable[[Failure], bool]) -> bool:
    """Run a series until it has a wanted failure, or for as long as the failure would take."""
    for _ in range(passes_needed(case.tally, is_final=False) - series.tally.runs):
        if any(is_wanted(failure) for failure in series.failures):
            break
        series.run()
    return any(is_wanted(failure) for failure in series.failures)


def _suspects(case: Case) -> set[str]:
    """Return the distributions that the stacks and the hazards point at."""
    names: set[str] = set()
    for hazard in [cause.hazard for cause in case.causes] or case.suspects:
        names.update(hazard.distributions)
    for ranked in case.ranked_failures:
        dists = failing_code(ranked)
        names.update(dist.name for dist in dists)
        if dists:
            names.update(dists[0].requires)
    return names


def _likeness(failure: Failure) -> Hashable:
    """Return what stays the same of a failure when other releases move its lines."""
    if failure.outcome in ("crash", "timeout"):
        # Corrupt memory gives SIGSEGV in one run, and SIGABRT in the next.
        return failure.step.name, failure.outcome
    own_lines = tuple(frame.line for frame in failure.frames if frame.file == failure.step.file)
    words = failure_gist.words(failure.summary)
    return failure.step.name, failure.outcome, failure.classes[:1], words, own_lines
