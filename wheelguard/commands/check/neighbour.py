"""Check the targets beside one popular package, which is called their neighbour."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.analysis.attribution import attributions
from wheelguard.analysis.fix_hint import FixHint
from wheelguard.commands.check.order_runs import NoSuchModuleError, OrderRuns
from wheelguard.commands.check.setup import CheckSetup
from wheelguard.commands.check.workspace import Workspace
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.site import Site
from wheelguard.host import progress
from wheelguard.install import popular_packages
from wheelguard.install.popular_packages import NotCheckableError, PopularPackage
from wheelguard.model import Finding, Note, Run
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.runs import runs_of_orders
from wheelguard.text.prose import listing


@dataclass(frozen=True, kw_only=True)
class NeighbourChecker:
    """Installs a neighbour beside the targets, and reports the findings that concern them."""

    setup: CheckSetup
    #: The environment without any neighbour, and the runs of the targets there.
    base: Workspace
    base_runs: OrderRuns
    #: The run, without any neighbour, of the order in which the targets are imported.
    control: Run
    report: ReportBuilder

    @property
    def _target_names(self) -> set[str]:
        return {dist.name for dist in self.base.target_dists}

    @property
    def _base_names(self) -> set[str]:
        """The distributions that are installed without any neighbour."""
        return set(self.base.environment.site.distributions)

    def check(self, neighbour: PopularPackage, folder: Path) -> str:
        """Check the targets beside a neighbour, and return the neighbour's version.

        Raises ``NotCheckableError`` if the neighbour must be skipped.
        """
        progress.show("Installing")
        self._refuse_to_replace_a_package(neighbour)
        workspace = self._install(neighbour, folder)
        dist = workspace.environment.site.distributions[neighbour.name]

        runs = self._set_up_runs(neighbour, workspace, folder)
        with runs.executor.search.catalog.reading_ahead([dist]):
            self._run_alone(runs, neighbour)
            self._run_together(runs, neighbour)
        if self.setup.options.diagnose:
            runs.diagnose()
        self._add_to_report(runs, neighbour)
        return dist.version

    def _refuse_to_replace_a_package(self, neighbour: PopularPackage) -> None:
        """Raise if the neighbour would take the place of a package that the user has chosen."""
        if neighbour.name in self._target_names:
            raise NotCheckableError("it is a target")
        package = neighbour.module.partition(".")[0]
        for dist in self.base.environment.site.distributions.values():
            if dist.name != neighbour.name and package in dist.modules:
                raise NotCheckableError(f"it would overwrite {package}, which {dist.name} provides")

    def _install(self, neighbour: PopularPackage, folder: Path) -> Workspace:
        """Make a new environment with the targets, and add the neighbour."""
        before = self.setup.prepare(folder)
        popular_packages.install(neighbour, folder / "env", before.held)
        interpreter = before.environment.interpreter
        site = installed(interpreter)
        if neighbour.name not in site.distributions:
            raise NotCheckableError("uv's settings keep it from being installed")
        _refuse_overwritten_code(site, earlier=before.environment.site.distributions)
        return dataclasses.replace(before, environment=Environment(interpreter, site))

    def _set_up_runs(
        self, neighbour: PopularPackage, workspace: Workspace, folder: Path
    ) -> OrderRuns:
        dists = workspace.environment.site.distributions
        modules: dict[str, Dist | None] = {}
        for name, dist in self.base_runs.targets.items():
            modules[name] = dists[dist.name] if dist else None
        modules[neighbour.module] = dists[neighbour.name]
        runs = self.setup.order_runs(workspace, modules, folder)
        # fix has no --with-popular, so it gets the neighbour as one more target.
        options = self.setup.options
        release = f"{neighbour.name}=={dists[neighbour.name].version}"
        with_neighbour = dataclasses.replace(
            options,
            targets=[*options.targets, neighbour.module] if options.targets else (),
            requirements=[*options.requirements, release],
        )
        runs.readers = dataclasses.replace(
            runs.readers,
            is_foreign=self._is_among_neighbours,
            fix_hint=FixHint(with_neighbour.fix_arguments()),
        )
        if neighbour.global_libraries:
            runs.readers = dataclasses.replace(
                runs.readers,
                global_loaders=dists.keys() - self._base_names,
                publishers=self._target_names,
            )
        # A probe that fails or is unavailable without the neighbour says nothing about it.
        runs.leave_out_probes([*self.base_runs.executor.left_out, *failed_probes(self.control)])
        return runs

    def _run_alone(self, runs: OrderRuns, neighbour: PopularPackage) -> None:
        """Run the neighbour's control, and leave out the probes that fail there."""
        run = _fresh_control(runs, neighbour)
        failed = failed_probes(run)
        if run.step and failed:
            runs.leave_out_probes(failed)
            run = _fresh_control(runs, neighbour)
            text = f"{neighbour.name} fails {listing(failed)} alone, so that was left out."
            self.report.add_notes([Note(text)])
        if run.step:
            raise NotCheckableError(f"it fails alone, in {run.step}: {run.detail}")

    def _run_together(self, runs: OrderRuns, neighbour: PopularPackage) -> None:
        order = self.control.order
        # The targets also run without the neighbour, which may have changed their dependencies.
        orders = [order, (*order, neighbour.module), (neighbour.module, *order)]
        runs.run("Running the orders", orders, full_length=len(order))

    def _add_to_report(self, runs: OrderRuns, neighbour: PopularPackage) -> None:
        findings = self._findings_that_concern_targets(runs, neighbour)
        self.report.add_findings(findings)

        parties: set[str] = set()
        for finding in findings:
            parties.update(finding.distributions)
        catalog = runs.executor.search.catalog
        involved = [dist for name, dist in catalog.site.distributions.items() if name in parties]
        self.report.add_inventory(catalog, targets=[], loaded=involved, are_neighbours=True)

        with_targets = [record for record in runs.records if record.order != (neighbour.module,)]
        self.report.merge_runs(runs_of_orders(with_targets))

    def _findings_that_concern_targets(
        self, runs: OrderRuns, neighbour: PopularPackage
    ) -> list[Finding]:
        """Choose the findings to report, and add a note on each conflict among neighbours."""
        failed_orders = {record.order for record in runs.records if record.failures}
        ids_of_failures = {group[0].id for group in attributions(runs.analysis.cases)}
        chosen = []
        for finding in runs.analysis.findings(runs.readers):
            is_in_failed_order = not failed_orders.isdisjoint(finding.orders)
            if finding.severity == "error":
                # Each side has passed alone, so any failure needs the targets.
                chosen.append(self._with_remark_on_installing(finding, neighbour))
            elif not self._target_names.isdisjoint(finding.distributions):
                chosen.append(finding)
            elif is_in_failed_order and self._is_among_neighbours(finding.distributions):
                names = listing(finding.distributions)
                text = f"{names} conflict with each other, and not with the targets."
                self.report.add_notes([Note(text)])
                chosen.append(finding)
            elif neighbour.global_libraries and finding.id in ids_of_failures:
                chosen.append(finding)  # the neighbour breaks one of the targets' dependencies
        return chosen

    def _with_remark_on_installing(self, error: Finding, neighbour: PopularPackage) -> Finding:
        """Add a sentence to an error that comes even where the neighbour is not imported."""
        if self.control.order not in error.orders:
            return error
        cause = f"It fails once {neighbour.name} is installed, even if that is not imported."
        return dataclasses.replace(error, message=f"{error.message}\n{cause}")

    def _is_among_neighbours(self, parties: Sequence[str]) -> bool:
        """Say whether a conflict is between two popular packages, one needed by the targets."""
        brought_by_targets = self._base_names.intersection(parties)
        if len(parties) < 2 or not brought_by_targets:
            return False
        popular = {package.name for package in popular_packages.neighbours()}
        return brought_by_targets.issubset(popular - self._target_names)


def failed_probes(run: Run) -> list[str]:
    """List the names of the scripts and probes that failed in a run."""
    return [probe.name for probe in run.probes if probe.outcome not in ("ok", "unavailable")]


def _fresh_control(runs: OrderRuns, neighbour: PopularPackage) -> Run:
    """Import the neighbour alone, in place of any earlier such run."""
    runs.forget((neighbour.module,))
    try:
        runs.run_controls([neighbour.module])
    except NoSuchModuleError as error:  # this release does not have the module
        raise NotCheckableError(str(error)) from None
    return runs_of_orders(runs.records)[-1]


def _refuse_overwritten_code(site: Site, earlier: Collection[str]) -> None:
    """Raise if a new distribution has overwritten code of one that was installed ``earlier``."""
    for name, dist in site.distributions.items():
        if name not in earlier:
            continue
        for other, files in dist.overlaps.items():
            code = [file for file in files if file.endswith(".py") or is_native(file)]
            if code and other not in earlier:
                raise NotCheckableError(f"{other} would overwrite {name}'s {listing(code)}")
