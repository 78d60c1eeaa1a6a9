"""Put a report together from findings, records and inventories."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from wheelguard.analysis import promises
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import CommandRecord, Failure, ObservedRecord, Order, OrderRecord
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.file_details import describe_fully
from wheelguard.model import (
    SEVERITIES,
    Distribution,
    ExperimentRun,
    Finding,
    Host,
    Import,
    Note,
    Origin,
    ProbeResult,
    Report,
    Run,
    Skipped,
)


@dataclass
class ReportBuilder:
    """Collects the parts of one report, from any number of environments."""

    findings: list[Finding] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    experiments: list[ExperimentRun] = field(default_factory=list)
    #: False if something that was asked for could not be done.
    is_complete: bool = True
    #: The distributions that the user has named.
    named: Container[str] = ()
    #: By distribution, the imports that loaded it.
    imports: dict[str, tuple[Import, ...]] = field(default_factory=dict)
    #: Whether the inventory has the hashes of the files.
    hashes: bool = False
    _distributions: dict[tuple[str, str | None], Distribution] = field(default_factory=dict)
    _required_by: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        """The descriptions that have been added."""
        return tuple(self._distributions.values())

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """Add findings. The report has each id once."""
        self.findings.extend(findings)

    def add_runs(self, runs: Iterable[Run]) -> None:
        """Add the runs of import orders, or of the processes of a command."""
        self.runs.extend(runs)

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Add notes. The report has each note once."""
        self.notes.extend(notes)

    def add_skipped(self, skipped: Iterable[Skipped]) -> None:
        """Add inputs that were left out, each with its reason."""
        self.skipped.extend(skipped)

    def add_experiments(self, experiments: Iterable[ExperimentRun]) -> None:
        """Add the experiments that the diagnosis has run."""
        self.experiments.extend(experiments)

    def mark_incomplete(self) -> None:
        """Record that something which the user asked for could not be done."""
        self.is_complete = False

    def add_inventory(
        self,
        catalog: Catalog,
        targets: Sequence[Dist],
        loaded: Iterable[Dist],
        *,
        are_neighbours: bool = False,
    ) -> bool:
        """Describe the targets and what they load. Say whether all their files could be read."""
        dists = dict.fromkeys([*targets, *sorted(loaded, key=lambda dist: dist.name)])
        described = {
            dist: dataclasses.replace(
                describe_fully(dist, catalog, target=dist in targets, hashes=self.hashes),
                is_neighbour=are_neighbours,
            )
            for dist in dists
            if dist.kind == "distribution"
        }
        return self.add_distributions(catalog.site, described, catalog.unreadable)

    def add_distributions(
        self, site: Site, described: Mapping[Dist, Distribution], unreadable: Mapping[str, Skipped]
    ) -> bool:
        """Add finished descriptions. Say whether all files of the targets could be read."""
        for dist, description in described.items():
            entry = dataclasses.replace(description, named=dist.name in self.named)
            self._distributions.setdefault((dist.name, dist.wheel), entry)
            self._required_by.setdefault(dist.name, site.required_by(dist))
        self.skipped += [*site.skipped, *(each for _, each in sorted(unreadable.items()))]
        targets = {dist for dist, description in described.items() if description.target}
        return targets.isdisjoint(map(site.owner, unreadable))

    def build(self, host: Host, coverage: str) -> Report:
        """Give the report."""
        findings = tuple(map(self._with_origins, _ranked(self.findings)))
        notes = dict.fromkeys(self.notes)
        return Report(
            promises.verdict(findings, is_complete=self.is_complete),
            host,
            self.distributions,
            findings,
            tuple(self.runs),
            tuple(dict.fromkeys(self.skipped)),
            coverage,
            tuple(note.text for note in notes),
            tuple(self.experiments),
            is_complete=self.is_complete,
            untested=tuple(note.text for note in notes if note.kind == "untested"),
        )

    def _with_origins(self, finding: Finding) -> Finding:
        origins = (
            Origin(name, self.imports.get(name, ()), self._required_by.get(name, ()))
            for name in finding.distributions
        )
        known = tuple(origin for origin in origins if origin.imports or origin.required_by)
        return dataclasses.replace(finding, origins=known)


def _ranked(findings: Sequence[Finding]) -> list[Finding]:
    """Keep each id once. Errors stay in the order of their blame; the rest go by name."""
    worst: dict[str, Finding] = {}
    for finding in sorted(findings, key=lambda each: SEVERITIES.index(each.severity)):
        first = worst.setdefault(finding.id, finding)
        if finding.severity == "error":
            orders = tuple(dict.fromkeys([*first.orders, *finding.orders]))
            worst[finding.id] = dataclasses.replace(first, orders=orders)
    rest = [each for each in worst.values() if each.severity != "error"]
    rest.sort(
        key=lambda f: (SEVERITIES.index(f.severity), f.rule, f.distributions, f.library or "")
    )
    return [*(each for each in worst.values() if each.severity == "error"), *rest]


def order_runs(records: Iterable[ObservedRecord]) -> list[Run]:
    """Give one run for each import order, with the details of its first repeat that failed."""
    by_order: dict[Order, list[OrderRecord]] = defaultdict(list)
    for record in records:
        if isinstance(record, OrderRecord) and record.order:
            by_order[record.order].append(record)
    return list(map(_order_run, by_order.values()))


def _order_run(records: Sequence[OrderRecord]) -> Run:
    # After a crash, the remaining probes have run in further processes, with a shorter job.
    repeats = [each for each in records if each.job == records[0].job]
    failed = [each for each in repeats if each.failures]
    parts = [(failed or repeats)[0], *(each for each in records if each not in repeats)]
    results = [result for part in parts for result in part.results or ()]
    probes = tuple(
        ProbeResult(
            r.step.name, r.outcome, _detail(r.failure) if r.failure else r.unavailable or ""
        )
        for r in results
        if r.step.kind in ("script", "probe")
    )
    output = "".join(part.output for part in parts)
    run = Run(records[0].order, "ok", output=output, probes=probes, repeats=len(repeats))
    first = next((each for part in parts for each in part.failures), None)
    return _failed(run, first, _detail(first), len(failed) or 1) if first else run


def process_run(record: CommandRecord) -> Run:
    """Give the run for one process of the user's command."""
    run = Run(record.order, "ok", process=record.process)
    if not record.failures:
        return dataclasses.replace(run, detail=record.ending)
    last = record.failures[-1]
    return _failed(dataclasses.replace(run, output=record.output), last, last.summary, 1)


def _failed(run: Run, failure: Failure, detail: str, count: int) -> Run:
    return dataclasses.replace(
        run,
        outcome=failure.outcome,
        step=failure.step.name,
        detail=detail,
        stack=failure.stack,
        failed_repeats=count,
    )


def _detail(failure: Failure) -> str:
    """Sum a failure up in one line, with the reason that a native library has printed."""
    first = failure.summary
    printed = (line.strip() for line in failure.output.splitlines())
    said = next((line for line in printed if "error" in line.lower() and line not in first), None)
    if said and failure.detail.partition("\n")[0].rstrip().endswith(":"):
        first = first.partition(":")[0]  # the rest only introduces what was printed
    return f"{said}; {first}" if said else first
