"""Find, by repeated dry runs, the least that a system must add for an import to pass."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from wheelguard.imports.dry_run.importer import PaperImporter
from wheelguard.imports.dry_run.process import Assumptions, Loadable, PaperProcess, SystemAnswers
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.dry_run.values import PaperError
from wheelguard.imports.evaluator import StepLimitError
from wheelguard.imports.needs import Need
from wheelguard.model import Location

#: How often a run may get further, and be refused again.
_MAX_ROUNDS = 12
#: A failure that takes more runs to confirm is not taken for certain.
_MAX_CONFIRMING_RUNS = 80


@dataclass(frozen=True)
class DryRun:
    """The result of one dry run."""

    process: PaperProcess
    #: The imports that have raised, each with the line that raised.
    failures: dict[str, Location | None]


@dataclass(frozen=True)
class Lack:
    """Something without which an import raises."""

    loadable: Loadable
    need: Need
    location: Location | None
    #: All that the same line tries in turn, if any one of those is enough.
    alternatives: tuple[Loadable, ...]


@dataclass(frozen=True)
class ImportTrials:
    """Dry runs of importing some modules of one distribution, on one system."""

    selection: ModuleSelection
    system: SystemAnswers
    names: Sequence[str]

    def run(self, supplied: Iterable[Loadable] = (), reverse: Iterable[ast.AST] = ()) -> DryRun:
        """Make one run. If the code is too complex to follow to its end, that is no failure."""
        selection = self.selection
        assumptions = Assumptions(frozenset(supplied), frozenset(reverse))
        process = PaperProcess(selection.dist, selection.modules, self.system, assumptions)
        importer = PaperImporter(process, selection)
        failures = {}
        for name in self.names:
            try:
                importer.import_module(name)
            except PaperError as error:
                failures[name] = error.location
            except (StepLimitError, RecursionError):
                break
        return DryRun(process, failures)

    def lacks(self, best_first: Callable[[Sequence[Loadable]], list[Loadable]]) -> list[Lack]:
        """List the least that makes the imports pass.

        ``best_first`` sorts what was refused, and leaves out what no system could supply.
        """
        first = self.run()
        if not first.failures:
            return []

        # Supply all that is refused, until nothing new is refused.
        last = first
        locations: dict[Loadable, Location | None] = {}
        for _ in range(_MAX_ROUNDS):
            refused = best_first(last.process.refused)
            if not last.failures or not refused:
                break
            locations.update(
                (item, last.process.asked[item]) for item in last.process.refused if item in refused
            )
            last = self.run(locations)
        if last.failures == first.failures:
            return []  # no library is the cause

        def is_enough(supplied: Iterable[Loadable]) -> bool:
            # What still fails when everything is supplied has another cause.
            return self.run(supplied).failures.items() <= last.failures.items()

        candidates = best_first(list(locations))
        lacks = []
        needed = _fewest(candidates, is_enough)
        for item in needed:
            siblings = [other for other in locations if locations[other] == locations[item]]
            rivals = [other for other in siblings if other is item or other not in needed]
            if len(rivals) > 1 and not is_enough(set(candidates) - {item}):
                rivals = [item]
            need = self._need_of(item, needed)
            lacks.append(Lack(item, need, locations[item], tuple(rivals)))
        return lacks

    def _need_of(self, item: Loadable, needed: Sequence[Loadable]) -> Need:
        """A lack is certain if the import also raises when any one of its guesses is wrong.

        The guesses on the branch that is then taken may be wrong too.
        """
        others = set(needed) - {item}
        process = self.run(others).process
        if isinstance(item, str) and process.has_opened_unknown:
            return Need.UNSURE  # that library may be the one which the file lacks
        pending = [([guess], set(process.guesses)) for guess in process.guesses]
        for reverse, known in pending:  # the list grows during the loop
            if len(pending) > _MAX_CONFIRMING_RUNS:
                return Need.UNSURE
            run = self.run(others, reverse)
            if not run.failures:
                return Need.UNSURE
            for guess in run.process.guesses:
                if guess not in known:
                    pending.append(([*reverse, guess], known | run.process.guesses.keys()))
        return Need.CERTAIN


def _fewest(
    best_first: list[Loadable], is_enough: Callable[[list[Loadable]], bool]
) -> list[Loadable]:
    """Leave out all that is not needed, from the worst to the best, in halves where possible."""
    kept = list(best_first)
    pending = [best_first]
    while pending:
        part = pending.pop()
        rest = [item for item in kept if item not in part]
        if rest and is_enough(rest):
            kept = rest
        elif len(part) > 1:
            middle = len(part) // 2
            pending += [part[:middle], part[middle:]]
    return kept
