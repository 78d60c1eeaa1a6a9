"""Take the records of processes, and give the findings. Every command goes through here."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.analysis import findings, symptoms
from wheelguard.analysis.blame import blames
from wheelguard.analysis.cases import Case
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.experiments import Trial
from wheelguard.analysis.findings import Audience, Sighting
from wheelguard.analysis.history import History
from wheelguard.analysis.ranking import Suspicion, rank_command, rank_orders
from wheelguard.analysis.untraced import as_suspects, is_worth_reporting
from wheelguard.environment.distribution import Dist
from wheelguard.execution.executor import Executor
from wheelguard.execution.records import Job, Order, ProcessRecord, is_part
from wheelguard.loader.search import Search
from wheelguard.model import Finding
from wheelguard.rules import noisy_fallback, registry
from wheelguard.rules.hazard import Hazard
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.publisher.audit import audit
from wheelguard.rules.publisher.distribution_view import DistributionView


@dataclass
class Analysis:
    """Add the records, diagnose the failures if there is an executor, and take the findings."""

    audience: Audience = field(default_factory=Audience)
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    #: Several import orders ran at the same time.
    is_parallel: bool = False
    #: The hazards of each real process. Of a predicted one, only the sightings are kept.
    hazards: dict[ProcessRecord, tuple[Hazard, ...]] = field(default_factory=dict)
    _sightings: list[Sighting] = field(default_factory=list)
    _audits: dict[Dist, tuple[Hazard, ...]] = field(default_factory=dict)

    def add(self, record: ProcessRecord) -> None:
        """Apply the rules to a real process."""
        self.hazards[record] = self.find_hazards(record)

    def sightings(self, record: ProcessRecord) -> list[Sighting]:
        """Apply the rules to a predicted process."""
        hazards = self.find_hazards(record)
        return [Sighting(each, record.order, is_reached=record.is_reached) for each in hazards]

    def add_predicted(self, sightings: Iterable[Sighting], *, is_glibc: bool) -> None:
        """Add the hazards of a predicted process. Only some apply to another C library."""
        self._sightings += (
            each
            for each in sightings
            if is_glibc or each.hazard.is_portable or each.hazard.for_publisher
        )

    @property
    def predicted(self) -> Sequence[Sighting]:
        """The hazards that were added without a real process."""
        return self._sightings

    def audit(self, dist: Dist, search: Search, loaded: Collection[str]) -> tuple[Hazard, ...]:
        """Apply the publisher's rules, once, to a distribution whose ``loaded`` files are known."""
        if dist not in self._audits:
            self._audits[dist] = audit(DistributionView(dist, search, loaded))
        return self._audits[dist]

    def add_from_files(self, hazards: Iterable[Hazard]) -> None:
        """Add hazards that need no process."""
        self._sightings += map(Sighting, hazards)

    def modules_behind(self, suspicion: Suspicion) -> Order:
        """Name the command's imports that cause its suspects, or else its serious hazards."""
        record, hazards = suspicion.holder, self.hazards[suspicion.holder]
        chosen = {suspicion.failure.step.target}
        objects = record.bindings.objects.values() if record.bindings else ()
        for hazard in suspicion.suspects or [each for each in hazards if each.is_serious]:
            chosen.update(hazard.reorder or ())
            files = tuple(f"/{copy.file}" for copy in hazard.copies if copy.distribution)
            chosen.update(each.cause.target for each in objects if each.path.endswith(files))
            for name in hazard.distributions:
                own = (
                    module for module, dist in record.targets.items() if dist and dist.name == name
                )
                chosen.add(next(own, None))
        return tuple(name for name in record.order if name in chosen)

    @cached_property
    def cases(self) -> list[Case]:
        """One for each job that failed. Ask for them only when all records have been added."""
        command, by_order = rank_command(self.hazards), defaultdict(list)
        for suspicion in rank_orders(self.hazards):
            if command is None or _is_related(suspicion, command):
                by_order[suspicion.record.order].append(suspicion)
        cases = [self._order_case(suspicions, command) for suspicions in by_order.values()]
        return [*cases, self._command_case(command, cases)] if command else cases

    def diagnose(self, executor: Executor, *, is_command: bool = False) -> None:
        """Make the experiments on the import orders, or on the user's command."""

        def hazards_in(trial: Trial) -> dict[str, Hazard]:
            return {hazard.id: hazard for record in trial for hazard in self.find_hazards(record)}

        records = [each for each in self.hazards if bool(each.process) == is_command]
        cases = [case for case in self.cases if case.record in records]
        self.diagnosis.run(cases, executor, records, hazards_in)

    def findings(self) -> list[Finding]:
        """Give a finding for each failure, and one for each hazard that none is put down to."""
        found, passed = [], History(self.hazards).orders
        for group in blames(self.cases):
            blame, closing = group[0], ""
            fixes = findings.proposed_fixes(blame, passed)
            if verifier := self.diagnosis.verifiers.get((blame.id, blame.case)):
                tries_pins = self.diagnosis.try_pins
                fixes, closing = findings.tried_fixes(blame, verifier, tries_pins=tries_pins)
            found.append(findings.failure_finding(group, fixes, self.audience, closing))
        blamed, others = {each.id for each in found}, defaultdict(list)
        for sighting in (*self._observed(), *self._sightings):
            if sighting.hazard.id not in blamed:
                others[sighting.hazard.id].append(sighting)
        return [*found, *(findings.hazard_finding(each, self.audience) for each in others.values())]

    def find_hazards(self, record: ProcessRecord) -> tuple[Hazard, ...]:
        """Apply the rules to a process, and keep nothing."""
        noise = tuple(noisy_fallback.find(record.results or (), record.targets))
        if not (record.bindings and record.search and (record.targets or record.job)):
            return noise
        hazards = registry.find_hazards(record.shared(ProcessView.of)) + noise
        # For the user's command, a publisher's rule matters only if it explains a failed import.
        audited = [each.step.target for each in record.failures] if record.process else record.order
        for dist in dict.fromkeys(record.targets.get(name or "") for name in audited):
            if dist and dist.kind == "distribution" and record.results is not None:
                known = {hazard.id for hazard in hazards}  # these say more about the process
                found = self.audit(dist, record.search, record.bindings.objects)
                hazards += tuple(hazard for hazard in found if hazard.id not in known)
        return tuple(as_suspects(hazards, record))

    def _observed(self) -> Iterator[Sighting]:
        audited = {hazard for hazards in self._audits.values() for hazard in hazards}
        has_command = any(record.process for record in self.hazards)
        for record, hazards in self.hazards.items():
            for hazard in hazards if record.order and bool(record.process) == has_command else ():
                if is_worth_reporting(hazard, record):
                    order = () if hazard in audited else record.order
                    is_modelled = record.trace_level == "model"
                    yield Sighting(hazard, order, is_observed=True, is_modelled=is_modelled)

    def _order_case(self, suspicions: Sequence[Suspicion], command: Suspicion | None) -> Case:
        history, order = History(self.hazards), suspicions[0].record.order
        same = [each for each in history.records if each.order == order]
        own = [each.failure for each in suspicions]
        alone = [each for each in history.alone if each.key not in {f.key for f in own}]
        # What fails alone may end the run, and so hide the steps after it.
        fatal = {each.step.name for each in alone if each.outcome in ("crash", "timeout")}
        fatal |= {f"import {name}" for name in history.broken}
        fatal -= {each.step.name for each in own}
        assert same[0].job is not None
        job = Job(
            tuple(
                name
                for name in order
                if name not in history.broken or f"import {name}" not in fatal
            ),
            tuple(step for step in same[0].job.probes if step.name not in fatal),
        )
        hazards = {hazard.id: hazard for each in same for hazard in self.hazards[each]}
        hazards.update((hazard.id, hazard) for each in suspicions for hazard in each.suspects)
        is_alone = len(order) == 1 and own[0].step.kind != "script"
        bare = same if is_alone else [each for each in history.records if not each.order]
        serious = (h for each in bare for h in self.hazards[each] if not h.for_publisher)
        # A script that imports two of the targets itself has not run without them.
        used = {name for each in bare for name in each.self_imported}
        loaded = {dist for each in bare for dist in each.loaded}
        used |= {name for name, dist in same[0].targets.items() if dist in loaded}
        is_bare = len(used) < 2 and not any(hazard.is_serious for hazard in serious)
        return Case(
            suspicions,
            hazards,
            job,
            frozenset(each.key for each in alone),
            bare=bare if is_bare else (),
            may_collide=self.is_parallel
            and all(each.failure.outcome == "error" and not each.suspects for each in suspicions),
            command=command,
            is_same_failure=command is not None
            and any(
                symptoms.is_same(command.failure, each.failure, each.record) for each in suspicions
            ),
        )

    def _command_case(self, command: Suspicion, stand_ins: Sequence[Case]) -> Case:
        order = self.modules_behind(command)
        for same in [case for case in stand_ins if case.is_same_failure][:1]:
            order, suspects = same.job.order, command.suspects or tuple(same.suspects)
            command = dataclasses.replace(command, suspects=suspects, is_indirect=False)
        every = (h for record, found in self.hazards.items() if record.process for h in found)
        # With fewer targets, the fixes speak only of the imports that matter.
        found = (
            *every,
            *self.hazards[command.holder],
            *self.find_hazards(command.holder.only(order)),
        )
        return Case([command], {hazard.id: hazard for hazard in found}, Job(order))


def _is_related(suspicion: Suspicion, command: Suspicion) -> bool:
    """Say whether an import order may have failed for the same reason as the user's command."""
    ids = {hazard.id for hazard in command.suspects}
    return is_part(suspicion.record.order, command.holder.order) and (
        symptoms.is_same(command.failure, suspicion.failure, suspicion.record)
        or any(hazard.id in ids for hazard in suspicion.suspects)
    )
