"""Take the records of processes, and give the findings. Every command goes through here."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from wheelguard.actions.packages import LoosenRequirement, Pin, Reinstall
from wheelguard.analysis import findings, fixes, messages
from wheelguard.analysis.attribution import Attribution, attributions
from wheelguard.analysis.case_builder import CaseBuilder
from wheelguard.analysis.cases import Case
from wheelguard.analysis.fixes import Conclusion, ProposedFix
from wheelguard.analysis.history import History
from wheelguard.analysis.release_suspects import may_be_a_release
from wheelguard.analysis.severity import FoundHazard, Readers
from wheelguard.analysis.untraced import as_suspects, is_worth_reporting
from wheelguard.environment.distribution import Dist
from wheelguard.execution.executor import Executor
from wheelguard.execution.records import ObservedRecord, Order, PredictedRecord
from wheelguard.imports.needs import Need
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.model import Finding, SystemLibrary
from wheelguard.rules import registry
from wheelguard.rules.accounting import hazards as unloadable_hazards
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.accounting.obstacle import Fault
from wheelguard.rules.accounting.system_libraries import SystemLibraries, lacking_for
from wheelguard.rules.accounting.unloadable import Unloadable
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.publisher.distribution_view import DistributionView

if TYPE_CHECKING:
    from wheelguard.analysis.diagnosis import Diagnosis
    from wheelguard.analysis.fix_search import FixSearch
    from wheelguard.analysis.series import Trial

#: Takes what one distribution seems unable to load, and returns what real imports confirm.
Confirmation = Callable[[Sequence[Unloadable]], Sequence[Unloadable]]


def predicted_hazards(record: PredictedRecord) -> list[FoundHazard]:
    """Apply the rules to a predicted process."""
    hazards = registry.find_hazards(record.shared(ProcessView.of))
    return [FoundHazard(hazard, record.order, is_reached=record.is_reached) for hazard in hazards]


def audit(
    dist: Dist, search: LibrarySearch, loaded: Collection[str], *, is_brief: bool = False
) -> tuple[Hazard, ...]:
    """Apply the publishers' rules to a distribution whose ``loaded`` files are known."""
    return registry.audit(DistributionView(dist, search, loaded, is_brief))


class Analysis:
    """Add the records, diagnose the failures if there is an executor, and take the findings."""

    def __init__(
        self,
        diagnosis: Diagnosis | None = None,
        *,
        is_parallel: bool = False,
        is_brief: bool = False,
    ) -> None:
        """Start an analysis.

        ``is_parallel`` says that several import orders run at the same time. With ``is_brief``,
        the findings may lack what brief text omits.
        """
        self._diagnosis = diagnosis
        self._is_parallel = is_parallel
        self._is_brief = is_brief
        self._hazards: dict[ObservedRecord, tuple[Hazard, ...]] = {}
        self._predicted: list[FoundHazard] = []
        self._audits: dict[Dist, tuple[Hazard, ...]] = {}
        self._ledgers: dict[LibrarySearch, Ledger] = {}

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """The experiments. They are slow to import, and a scan never asks for them."""
        from wheelguard.analysis.diagnosis import Diagnosis

        return self._diagnosis or Diagnosis()

    @property
    def hazards(self) -> Mapping[ObservedRecord, Sequence[Hazard]]:
        """The hazards of each real process."""
        return self._hazards

    @property
    def predicted(self) -> Sequence[FoundHazard]:
        """The hazards that were added without a real process."""
        return self._predicted

    def add(self, record: ObservedRecord) -> None:
        """Apply the rules to a real process."""
        self._hazards[record] = self.find_hazards(record)

    def forget(self, order: Order) -> None:
        """Take the records of an import order back."""
        for record in History(self._hazards).records:
            if record.order == order:
                del self._hazards[record]

    def add_predicted(self, hazards: Iterable[FoundHazard]) -> None:
        """Add the hazards of a predicted process."""
        self._predicted += hazards

    def add_from_files(self, hazards: Iterable[Hazard]) -> None:
        """Add hazards that need no process."""
        self._predicted += [FoundHazard(hazard) for hazard in hazards]

    def account_for_files(self, confirm: Confirmation | None = None) -> None:
        """Add what the real processes' targets cannot load, apart from what has failed in them."""
        records: dict[Ledger, list[ObservedRecord]] = defaultdict(list)
        for record in self._hazards:
            if record.search and record.bindings:
                records[self._ledger(record)].append(record)
        for ledger, processes in records.items():
            for dist, entries in _beyond_the_imports(processes, ledger):
                confirmed = confirm(entries) if confirm else entries
                self.add_from_files(unloadable_hazards.find(dist, confirmed, ledger.search))

    def prepare_accounting(self, record: ObservedRecord) -> None:
        """Read now what ``account_for_files`` will need for a process's targets. Add nothing."""
        list(_beyond_the_imports([record], self._ledger(record)))

    def system_libraries(self) -> Iterator[SystemLibrary]:
        """Yield what the real processes take from the system, and what any hazard lacks."""
        for record in self._hazards:
            if isinstance(record.search, GlibcSearch) and record.bindings:
                yield from _taken_from_system(record, record.search, record.bindings)
        for found in self._predicted:
            yield from lacking_for(found.hazard, is_error=found.hazard.risk is Risk.LIKELY)
        for error, *_ in attributions(self.cases):
            if error.hazard:
                yield from lacking_for(error.hazard, is_error=True)

    @cached_property
    def cases(self) -> list[Case]:
        """A case for each job that failed. Ask for them only when all records have been added."""
        return CaseBuilder(self._hazards, self.find_hazards, is_parallel=self._is_parallel).cases()

    def add_reproduction(self, case: Case, source: str) -> None:
        """Keep Python source that fails as an import order does, and so maybe as the command."""
        case.reproduction = source
        command_case = self.cases[-1]
        if case.is_same_failure and not command_case.reproduction:
            command_case.reproduction = source

    def diagnose(self, executor: Executor, *, is_command: bool = False) -> None:
        """Make the experiments on the import orders, or on the user's command."""
        records = [record for record in self._hazards if record.is_command == is_command]
        cases = [case for case in self.cases if case.record.is_command == is_command]
        self.diagnosis.run(cases, executor, History(records), self._hazards_by_id)

    def findings(self, readers: Readers) -> list[Finding]:
        """Give a finding for each failure, and one for each hazard that none is put down to."""
        return [conclusion.finding for conclusion in self.conclusions(readers)]

    def conclusions(self, readers: Readers) -> list[Conclusion]:
        """Give the findings together with their actions."""
        groups = attributions(self.cases)
        conclusions = [self._conclude(group, readers) for group in groups]
        of_failures = {conclusion.finding.id for conclusion in conclusions}
        # A finding's id may also have the package that failed, which the hazard did not know.
        of_failures.update(error.cause_id for error, *_ in groups)
        by_id = defaultdict(list)
        for found in (*self._observed(), *self._predicted):
            if found.hazard.id not in of_failures:
                by_id[found.hazard.id].append(found)
        for occurrences in by_id.values():
            conclusions.append(findings.hazard_finding(occurrences, readers))
        conclusions = fixes.with_one_install_line(conclusions)
        return fixes.with_best_fixes_first(conclusions, readers.shell_system)

    def fixes_of(self, error: Attribution) -> list[ProposedFix]:
        """Return an error's fixes, with the rulings on those that were tried."""
        if search := self.diagnosis.search_for(error):
            return list(search.fixes)
        return fixes.propose(error, History(self._hazards).passing_orders)

    def find_hazards(self, record: ObservedRecord) -> tuple[Hazard, ...]:
        """Apply the rules to a real process, and keep nothing."""
        # A scan has no real process, and so does not wait for these imports.
        from wheelguard.rules import noisy_fallback
        from wheelguard.rules.accounting import failed_loads
        from wheelguard.rules.cpu import unsupported_cpu
        from wheelguard.rules.dependencies import in_runs

        noise = list(noisy_fallback.find(record.results, record.targets))
        refused = list(unsupported_cpu.find(record))
        if not record.bindings or not record.search:
            return (*noise, *refused)
        failed = [*refused, *failed_loads.find(record, self._ledger(record))]
        failed += in_runs.find(record, self._ledger(record).requirements, known=failed)
        if record.is_command and not record.targets:
            return (*noise, *failed)
        hazards = [*registry.find_hazards(record.shared(ProcessView.of)), *noise]
        of_rules = {hazard.id for hazard in hazards}  # these may have an undo and better fixes
        hazards += [hazard for hazard in failed if hazard.id not in of_rules]
        for dist in _audited_distributions(record):
            if dist not in self._audits:
                self._audits[dist] = audit(
                    dist, record.search, record.bindings.objects, is_brief=self._is_brief
                )
            known = {hazard.id for hazard in hazards}  # these say more about the process
            hazards += [hazard for hazard in self._audits[dist] if hazard.id not in known]
        return as_suspects(hazards, record)

    def _ledger(self, record: ObservedRecord) -> Ledger:
        assert record.search is not None
        if record.search not in self._ledgers:
            interpreter = record.environment.interpreter if record.environment else None
            self._ledgers[record.search] = Ledger(record.search, interpreter)
        return self._ledgers[record.search]

    def _hazards_by_id(self, trial: Trial) -> dict[str, Hazard]:
        hazards = {}
        for record in trial:
            hazards.update({hazard.id: hazard for hazard in self.find_hazards(record)})
        return hazards

    def _conclude(self, group: Sequence[Attribution], readers: Readers) -> Conclusion:
        error = group[0]
        proposed = self.fixes_of(error)
        search = self.diagnosis.search_for(error)
        closing = ""
        verified = [fix.action for fix in proposed if fix.is_for_users and fix.ruling.is_verified]
        if verified:
            closing = readers.fix_hint.text(error.case, verified)
        elif search and search.installations and not search.pins_tried:
            closing = self._how_to_try_packages(search)
        elif search and error.hazard:
            closing = self._what_else_was_tried(search, readers)
            # Private names cannot help with a failure that stays when every hazard is undone.
            repairs = fixes.repairs(error.hazard)
            if repairs and not error.case.undone:
                proposed.append(ProposedFix(repairs[0]))
        elif self.diagnosis.try_pins:
            if search and (search.pins_tried or search.has_tried_all_pins):
                closing = self._what_else_was_tried(search, readers)
        elif not readers.has_coped and may_be_a_release(error):
            closing = readers.fix_hint.pins_text(error.case)
        conclusion = findings.failure_finding(group, proposed, readers, closing)
        return findings.with_replaced(conclusion, self.diagnosis.before_releases(group))

    def _how_to_try_packages(self, search: FixSearch) -> str:
        if self.diagnosis.try_pins or search.error.case.is_about_a_command:
            return ""
        if any(action.experiment() for action in search.installations):
            return "--try-pins tries the system's packages, without installing them."
        return ""

    def _what_else_was_tried(self, search: FixSearch, readers: Readers) -> str:
        case = search.error.case
        if not self.diagnosis.try_pins:
            reinstalls = [action for action in search.actions if isinstance(action, Reinstall)]
            can_be_tried = any(action.experiment() for action in reinstalls)
            if can_be_tried and not case.is_about_a_command:
                return f"{messages.NO_FIX_IS_VERIFIED} --try-pins tries the reinstall in a copy."
            if readers.has_coped or not case.holder.environment:
                return messages.NO_FIX_IS_VERIFIED
            return f"{messages.NO_FIX_IS_VERIFIED} {readers.fix_hint.pins_text(case)}"
        # The text of such a fix says what the other releases have shown.
        if any(isinstance(action, Pin | LoosenRequirement) for action in search.actions):
            return messages.NO_FIX_IS_VERIFIED
        return messages.no_release_helped(search.pins_tried, is_done=search.has_tried_all_pins)

    def _observed(self) -> Iterator[FoundHazard]:
        """Yield the hazards of the user's command, or else those of the import orders."""
        from_files: set[Hazard] = set()
        for audited in self._audits.values():
            from_files.update(audited)
        has_command = any(record.is_command for record in self._hazards)
        for record, hazards in self._hazards.items():
            if not record.order or record.is_command != has_command:
                continue
            for hazard in hazards:
                if is_worth_reporting(hazard, record):
                    yield FoundHazard(
                        hazard,
                        order=() if hazard in from_files else record.order,
                        is_observed=True,
                        is_modelled=record.trace_level == "model",
                    )


def _beyond_the_imports(
    records: Sequence[ObservedRecord], ledger: Ledger
) -> Iterator[tuple[Dist, list[Unloadable]]]:
    """Yield what each target cannot load. The runs have shown what its imports really need."""
    imports: dict[Dist, set[str]] = defaultdict(set)
    loaded: set[str] = set()
    passed: set[str] = set()
    for record in records:
        loaded.update(ledger.loaded_in(record.bindings) if record.bindings else ())
        failed = {failure.step.target for failure in record.failures}
        passed.update(set(record.targets) - failed)
        for module, dist in record.targets.items():
            if dist and dist.kind == "distribution":
                imports[dist].add(module)

    for dist, modules in imports.items():
        if passed.isdisjoint(modules):
            continue  # the failure of the import is a finding, and no other module can be tried
        entries = []
        for entry in ledger.unloadable(dist, sorted(modules & passed), loaded=loaded):
            if entry.obstacle.fault is Fault.LEFTOVER and entry.path in loaded:
                entries.append(dataclasses.replace(entry, need=Need.UNSURE))
            else:
                entries.append(dataclasses.replace(entry, need=min(entry.need, Need.OPTIONAL)))
        unfound = ledger.unfound_libraries(dist, sorted(modules & passed))
        yield dist, entries + [entry for entry in unfound if entry.public_modules]


def _taken_from_system(
    record: ObservedRecord, search: GlibcSearch, bindings: Bindings
) -> Iterator[SystemLibrary]:
    libraries = SystemLibraries(search, is_known=True)
    for dist in dict.fromkeys([*record.targets.values(), *record.loaded]):
        if dist and dist.kind == "distribution":
            yield from libraries.linked_by(dist, bindings.objects)
    yield from libraries.opened_in(bindings)


def _audited_distributions(record: ObservedRecord) -> list[Dist]:
    """List the distributions to which the publishers' rules apply for a process."""
    modules: Sequence[str] = record.order
    if record.is_command:  # here such a rule matters only if it explains a failed import
        modules = [failure.step.target for failure in record.failures if failure.step.target]
    dists = dict.fromkeys(record.targets.get(module) for module in modules)
    return [dist for dist in dists if dist and dist.kind == "distribution"]
