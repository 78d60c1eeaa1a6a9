"""Drive the experiments: causes first, then the users' fixes, then whatever there is time for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence

from wheelguard.actions.action import FixAction
from wheelguard.analysis.attribution import Attribution, attributions
from wheelguard.analysis.budget import Budget
from wheelguard.analysis.cases import Case
from wheelguard.analysis.fix_search import FixSearch
from wheelguard.analysis.history import History
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.narrowing import narrow
from wheelguard.analysis.pin_fixes import PinFixes
from wheelguard.analysis.proof import CauseSearch, FindHazards
from wheelguard.analysis.release_causes import share_cause
from wheelguard.analysis.release_source import ReleaseSource
from wheelguard.analysis.statistics import RandomizedTest
from wheelguard.analysis.system_packages import offer_packages
from wheelguard.execution.executor import CancelledError, CannotRunError, Executor
from wheelguard.install.projects.release_limits import ProjectFiles
from wheelguard.model import ExperimentRun, Note

#: Looks for releases with which a case passes, and hands them to ``prove_release``.
ReleaseStep = Callable[[Case, Judge], None]


class Diagnosis:
    """The experiments of one command. All its environments share the budget and the test."""

    def __init__(
        self,
        budget: Budget | None = None,
        *,
        try_pins: bool = False,
        project: ProjectFiles | None = None,
        test: RandomizedTest | None = None,
    ) -> None:
        """``project`` has the indexes and the requirements that ``try_pins`` keeps to."""
        self._project = project or ProjectFiles()
        self.budget = budget or Budget()
        self.try_pins = try_pins
        self.test = test or RandomizedTest()
        #: Gets each case that can be tested, after the rules' causes and before any fix is tried.
        self.release_step: ReleaseStep | None = None
        self.experiments: list[ExperimentRun] = []
        self.notes: list[Note] = []
        self._searches: list[FixSearch] = []
        self._groups_before_releases: list[list[Attribution]] = []

    def run(
        self, cases: Sequence[Case], executor: Executor, history: History, find_hazards: FindHazards
    ) -> None:
        """Diagnose the cases of one executor. ``history`` has the runs that it has made before."""
        with self.budget.spending() as deadline:
            judge = Judge(executor, history, self.test, deadline)
            try:
                self._find_causes(cases, judge, find_hazards)
                if self.try_pins or self.release_step:
                    self._groups_before_releases += attributions(cases)
                self._run_release_step(cases, judge)
                errors = []
                for error, *_ in attributions(cases):
                    if error.case.is_repeated or error.case.is_up_to_the_system:
                        errors.append(error)
                self._try_fixes(errors, cases, judge)
            except CancelledError:
                seconds = self.budget.seconds
                text = f"Diagnosis stopped at its budget of {seconds:g} seconds. See --budget."
                self.notes.append(Note(text))
            finally:
                self.experiments += judge.log

    def search_for(self, error: Attribution) -> FixSearch | None:
        """Return the search for an error's fixes, if any were tried."""
        for search in reversed(self._searches):
            if search.error.case is error.case and search.error.cause_id == error.cause_id:
                return search
        return None

    def before_releases(self, group: Sequence[Attribution]) -> list[list[Attribution]]:
        """Return how the failures of a finding were grouped before any other release had run."""
        failures = {(error.case, error.ranked.failure.key) for error in group}
        return [
            earlier
            for earlier in self._groups_before_releases
            if any((error.case, error.ranked.failure.key) in failures for error in earlier)
        ]

    def _find_causes(self, cases: Sequence[Case], judge: Judge, find_hazards: FindHazards) -> None:
        """Search each case whose suspects no earlier search has proven."""
        proven: set[str] = set()
        for number, case in enumerate(cases):
            for earlier_case in cases[:number]:
                case.adopt_causes(earlier_case)
            if case.suspects and all(hazard.id in proven for hazard in case.suspects):
                continue
            # No other package has a part in such a failure, and only a download can test a fix.
            if case.is_up_to_the_system and not self.try_pins:
                continue
            judge.check_time()
            if self.try_pins:
                offer_packages(case, judge, find_hazards)
            try:
                CauseSearch(case, judge, find_hazards).run()
            except CannotRunError as error:
                self._note_refusal(error)
            proven.update(cause.hazard.id for cause in case.causes)

    def _run_release_step(self, cases: Sequence[Case], judge: Judge) -> None:
        if self.release_step is None:
            return
        done: set[Case] = set()
        while True:
            # A proof moves a failure to another finding, so the findings are made anew each time.
            leading = [error.case for error, *_ in attributions(cases)]
            waiting = [case for case in leading if case.can_be_tested and case not in done]
            if not waiting:
                return
            case = waiting[0]
            done.add(case)
            had_cause = bool(case.causes)
            try:
                self.release_step(case, judge)
                if not had_cause:
                    share_cause(case, cases, judge)
            except CannotRunError as error:
                self._note_refusal(error)

    def _try_fixes(
        self, errors: Sequence[Attribution], cases: Sequence[Case], judge: Judge
    ) -> None:
        searches = [FixSearch(error, judge) for error in errors if error.case.can_be_tested]
        for search in searches:
            self._searches.append(search)
            search.try_for_users()

        # Collected first, so that one error's joint fix does not become a part of the next one's.
        single_fixes: dict[Case, list[FixAction]] = defaultdict(list)
        for search in searches:
            single_fixes[search.error.case] += search.actions
        for search in searches:
            search.try_together(single_fixes[search.error.case])

        if self.try_pins:
            self._try_system_packages(searches)
            self._try_pins(searches, cases, judge)
        for case in dict.fromkeys(error.case for error in errors):
            for cause in case.causes:
                try:
                    narrow(judge, case, cause)
                except CannotRunError as error:
                    self._note_refusal(error)
        for search in searches:
            search.try_for_publishers()

    def _try_system_packages(self, searches: Sequence[FixSearch]) -> None:
        """Try the very line that the report will show, which has the packages of all errors."""
        of_all_errors = []
        for search in searches:
            of_all_errors += search.installations
        for search in searches:
            search.try_system_packages(of_all_errors)

    def _try_pins(self, searches: Sequence[FixSearch], cases: Sequence[Case], judge: Judge) -> None:
        if not searches:
            return
        source = ReleaseSource(judge, self._project)
        pin_fixes = PinFixes(judge, source)
        waiting = deque(searches)
        try:
            while waiting:
                search = waiting.popleft()
                if not _is_reported(search.error, cases) or not search.needs_other_releases():
                    continue
                case = search.error.case
                had_cause = bool(case.causes)
                try:
                    pin_fixes.try_pins(search)
                    if not had_cause:
                        share_cause(case, cases, judge)
                except CannotRunError as error:
                    self._note_refusal(error)
                waiting += self._new_searches(cases, judge)
        finally:
            if source.trouble:
                text = f"--try-pins could not get every release: {source.trouble}"
                self.notes.append(Note(text))

    def _new_searches(self, cases: Sequence[Case], judge: Judge) -> list[FixSearch]:
        """Take up the failures that shared a finding with one whose cause is now proven."""
        searches = []
        for error, *_ in attributions(cases):
            if error.case.is_repeated and error.case.can_be_tested and not self.search_for(error):
                searches.append(FixSearch(error, judge))
        self._searches += searches
        return searches

    def _note_refusal(self, error: CannotRunError) -> None:
        self.notes.append(Note(f"An experiment could not be run: {error}."))


def _is_reported(error: Attribution, cases: Sequence[Case]) -> bool:
    """Say whether an error still has a finding. A proof takes the place of all other suspects."""
    return any(group[0].cause_id == error.cause_id for group in attributions(cases))
