"""Put a report together from findings, records and inventories."""

from __future__ import annotations

import dataclasses
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from wheelguard.analysis import promises
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.file_details import describe_fully, wheel_file_hash
from wheelguard.model import (
    SEVERITIES,
    Distribution,
    ExperimentRun,
    Finding,
    Host,
    Import,
    Note,
    Origin,
    Report,
    Run,
    Skipped,
    SystemLibrary,
)


class ReportBuilder:
    """Collects the parts of one report, from any number of environments."""

    def __init__(
        self, *, named: Container[str] = (), hashes: bool = False, is_brief: bool = False
    ) -> None:
        """Start a report.

        ``named`` has the distributions that the user has named. With ``hashes``, the inventory
        has the hashes of the files. A report that ``is_brief`` may lack what brief text omits.
        """
        self._named = named
        self._hashes = hashes
        self.is_brief = is_brief
        self._is_complete = True
        self._findings: list[Finding] = []
        self._runs: list[Run] = []
        self._skipped: list[Skipped] = []
        self._notes: list[Note] = []
        self._unreached: list[str] = []
        self._experiments: list[ExperimentRun] = []
        self._system_libraries: dict[str, SystemLibrary] = {}
        #: By the distribution's name and the wheel that it came from.
        self._distributions: dict[tuple[str, str | None], Distribution] = {}
        self._imports: dict[str, tuple[Import, ...]] = {}
        self._required_by: dict[str, tuple[str, ...]] = {}

    @property
    def hashes(self) -> bool:
        """Whether the inventory has the hashes of the files."""
        return self._hashes

    @property
    def distributions(self) -> tuple[Distribution, ...]:
        """The descriptions that have been added."""
        return tuple(self._distributions.values())

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """Add findings. The report has each id once."""
        self._findings.extend(findings)

    def add_runs(self, runs: Iterable[Run]) -> None:
        """Add the runs of import orders, or of the processes of a command."""
        self._runs.extend(runs)

    def merge_runs(self, runs: Iterable[Run]) -> None:
        """Add runs from another environment, and keep one run for each import order.

        Where the same order ran in several environments, the first failure counts.
        """
        by_order = {run.order: run for run in self._runs}
        for run in runs:
            known = by_order.get(run.order)
            if known is None or (known.outcome == "ok" and run.outcome != "ok"):
                by_order[run.order] = run
        self._runs = list(by_order.values())

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Add notes. The report has each note once."""
        self._notes.extend(notes)

    def add_unreached(self, probes: Iterable[str]) -> None:
        """Add the names of the probes that a failure has kept from running."""
        self._unreached.extend(probes)

    def add_skipped(self, skipped: Iterable[Skipped]) -> None:
        """Add inputs that were left out, each with its reason."""
        self._skipped.extend(skipped)

    def add_experiments(self, experiments: Iterable[ExperimentRun]) -> None:
        """Add the experiments that the diagnosis has run."""
        self._experiments.extend(experiments)

    def add_imports(self, imports: Mapping[str, tuple[Import, ...]]) -> None:
        """Add, by distribution, the chain of imports that loaded it. The first chain is kept."""
        for name, chain in imports.items():
            self._imports.setdefault(name, chain)

    def add_system_libraries(self, libraries: Iterable[SystemLibrary]) -> None:
        """Add what distributions take from the system. The report has each name once."""
        for library in libraries:
            known = self._system_libraries.get(library.name)
            self._system_libraries[library.name] = _merged(known, library) if known else library

    def mark_incomplete(self) -> None:
        """Record that something which the user asked for could not be done."""
        self._is_complete = False

    def add_inventory(
        self,
        catalog: Catalog,
        targets: Sequence[Dist],
        loaded: Iterable[Dist],
        *,
        are_neighbours: bool = False,
    ) -> bool:
        """Describe the targets and what they load. Say whether all their files could be read."""
        described = {}
        for dist in [*targets, *sorted(loaded, key=lambda dist: dist.name)]:
            if dist in described or dist.kind != "distribution":
                continue
            is_target = dist in targets
            exports = is_target and dist.name in self._named
            description = describe_fully(
                dist, catalog, target=is_target, hashes=self._hashes, exports=exports
            )
            described[dist] = dataclasses.replace(description, is_neighbour=are_neighbours)
        return self.add_distributions(catalog.site, described, catalog.unreadable)

    def add_distributions(
        self, site: Site, described: Mapping[Dist, Distribution], unreadable: Mapping[str, Skipped]
    ) -> bool:
        """Add finished descriptions. Say whether all files of the targets could be read."""
        for dist, description in described.items():
            entry = dataclasses.replace(description, named=dist.name in self._named)
            if not entry.named:  # the exports of a whole lock file would take megabytes
                entry = dataclasses.replace(entry, exports=None)
            self._distributions.setdefault((dist.name, dist.wheel), entry)
            self._required_by.setdefault(dist.name, site.required_by(dist))
        self.add_skipped(site.skipped)
        self.add_skipped(unreadable[path] for path in sorted(unreadable))

        targets = {dist for dist, description in described.items() if description.target}
        return not any(site.owner(path) in targets for path in unreadable)

    def add_installed_wheel(self, name: str, path: Path) -> None:
        """Give a described distribution the hash of the wheel that it was installed from."""
        description = self._distributions.get((name, None))
        if self._hashes and description:
            hashed = dataclasses.replace(description, sha256=wheel_file_hash(path))
            self._distributions[name, None] = hashed

    def build(self, host: Host, coverage: str) -> Report:
        """Return the report. ``coverage`` says in a few sentences what was tested."""
        distinct = _one_for_each_id(self._findings)
        findings = tuple(self._with_origins(finding) for finding in _in_report_order(distinct))
        notes = list(dict.fromkeys(self._notes))
        return Report(
            verdict=promises.verdict(findings, is_complete=self._is_complete),
            host=host,
            distributions=self.distributions,
            findings=findings,
            runs=tuple(self._runs),
            skipped=tuple(dict.fromkeys(self._skipped)),
            coverage=coverage,
            notes=tuple(note.text for note in notes),
            experiments=tuple(self._experiments),
            is_complete=self._is_complete,
            unreached=tuple(self._unreached),
            untested=tuple(note.text for note in notes if note.kind == "untested"),
            system_libraries=tuple(
                self._system_libraries[name] for name in sorted(self._system_libraries)
            ),
        )

    def _with_origins(self, finding: Finding) -> Finding:
        """Add to a finding how each of its distributions came to be installed and imported."""
        origins = []
        for name in finding.distributions:
            imports = self._imports.get(name, ())
            required_by = self._required_by.get(name, ())
            if imports or required_by:
                origins.append(Origin(name, imports=imports, required_by=required_by))
        return dataclasses.replace(finding, origins=tuple(origins))


def _merged(first: SystemLibrary, second: SystemLibrary) -> SystemLibrary:
    """Join two entries for one library. It counts as found only if every user finds it."""
    found = first.found
    if second.found is False or found is None:
        found = second.found
    return dataclasses.replace(
        first,
        needed_by=tuple(sorted({*first.needed_by, *second.needed_by})),
        required=any(entry.required for entry in (first, second) if entry.found is found),
        found=found,
    )


def _one_for_each_id(findings: Iterable[Finding]) -> list[Finding]:
    """Keep the most severe finding of each id. An error gets the orders of its duplicates."""
    by_id: dict[str, Finding] = {}
    for finding in sorted(findings, key=_severity_rank):
        kept = by_id.setdefault(finding.id, finding)
        if finding.severity == "error":
            orders = tuple(dict.fromkeys([*kept.orders, *finding.orders]))
            by_id[finding.id] = dataclasses.replace(kept, orders=orders)
    return list(by_id.values())


def _in_report_order(findings: Sequence[Finding]) -> list[Finding]:
    """Put the errors first, as the analysis has ranked them. The rest go by severity and name.

    A conflict between packages comes before the warnings about one wheel, which can be many.
    """

    def sort_key(finding: Finding) -> tuple[int, bool, str, Sequence[str], str]:
        can_wait = finding.severity == "warning" and len(finding.distributions) < 2
        library = finding.library or ""
        return _severity_rank(finding), can_wait, finding.rule, finding.distributions, library

    errors = [finding for finding in findings if finding.severity == "error"]
    others = [finding for finding in findings if finding.severity != "error"]
    return errors + sorted(others, key=sort_key)


def _severity_rank(finding: Finding) -> int:
    return SEVERITIES.index(finding.severity)
