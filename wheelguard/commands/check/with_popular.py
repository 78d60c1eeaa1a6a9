"""``--with-popular``: check the targets before and after each of some widely used packages.

The packages that make one of the targets' libraries global are checked too.
Each neighbour has an environment of its own, so that it neither meets nor holds back another.
"""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.analysis.attribution import attributions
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
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import for_file
from wheelguard.model import Finding, Note, Run, Skipped
from wheelguard.reporting.builder import ReportBuilder, order_runs
from wheelguard.text.prose import counted, listing


def check_beside_popular(
    setup: CheckSetup, workspace: Workspace, runs: OrderRuns, report: ReportBuilder
) -> str:
    """Add to the report of the targets' own ``runs``. Say what that covered."""
    modules, covered = runs.executor.targets, []
    # A full order in which nothing failed, or else only probes, which can be left out.
    full = [run for run in report.runs if len(run.order) == len(modules)]
    usable = (run for run in full if run.step in (None, *_failed_probes(run)))
    if (control := min(usable, key=lambda run: len(_failed_probes(run)), default=None)) is None:
        report.is_complete = False
        return "No popular package was checked, since the targets fail without any."
    checker = _NeighbourChecker(setup, workspace, modules, control, report, runs.executor.left_out)
    catalog = runs.executor.search.catalog
    targets = (target.dist for target in workspace.targets if target.dist)
    files = [file for dist in targets for file in catalog.files(dist)]
    chosen = popular_packages.loading_globally(_replaceable_libraries(files))
    checked = []
    for neighbour in (*popular_packages.neighbours(), *chosen):
        try:
            with (
                progress.within(f"Beside {neighbour.name}"),
                tempfile.TemporaryDirectory(
                    dir=runs.executor.scratch, ignore_cleanup_errors=True
                ) as name,
            ):
                covered.append(f"{neighbour.name} {checker.check(neighbour, Path(name))}")
            checked.append(neighbour)
        except NotCheckableError as reason:
            report.skipped.append(Skipped(neighbour.name, str(reason)))
    if not covered:
        report.is_complete = False
        return "No popular package could be checked."
    report.notes += _remarks(checked, workspace)
    if not setup.options.probes:
        text = (
            f"No --probe was given, so a pass covers only the import of {listing(control.order)} "
            "and the built-in probes. Many conflicts show only when your native code runs."
        )
        report.notes.append(Note(text))
    return (
        f"Then {', '.join(control.order)} ran before and after "
        f"{counted(len(covered), 'popular package')}: {listing(covered, len(covered))}."
    )


def _replaceable_libraries(files: Sequence[BinaryFile]) -> set[str]:
    """Return the libraries that some files export or need, and that a global copy can replace."""
    exported = (found.signature for file in files for found in file.libraries if found.exported)
    needed = filter(None, (for_file(name) for file in files for name in file.native.needed))
    return {signature.family.name for signature in (*exported, *needed)}


def _remarks(neighbours: Sequence[PopularPackage], workspace: Workspace) -> Iterator[Note]:
    """Say why some neighbours were chosen, and where the interpreter hides their effect."""
    chosen = [each for each in neighbours if each.global_libraries]
    if reasons := [f"{each.name} ({listing(each.global_libraries)})" for each in chosen]:
        yield Note(
            "Chosen for making a library global that the targets also use: "
            f"{listing(reasons, len(reasons))}."
        )
    linked = filter(None, map(for_file, workspace.environment.interpreter.mapped))
    masked = {signature.family.name for signature in linked}
    for each in chosen:
        if names := [name for name in each.global_libraries if name in masked]:
            yield Note(
                f"This interpreter starts with the system's {listing(names)}, which can hide a "
                f"conflict with {each.name}'s copy. Give --python one that does not link it.",
                "untested",
            )


def _failed_probes(run: Run) -> list[str]:
    return [probe.name for probe in run.probes if probe.outcome not in ("ok", "unavailable")]


@dataclass(frozen=True)
class _NeighbourChecker:
    setup: CheckSetup
    #: The environment without a neighbour, the targets' modules there, and their run.
    base: Workspace
    modules: Mapping[str, Dist | None]
    control: Run
    report: ReportBuilder
    #: The probes that the targets' releases cannot run.
    unavailable: Collection[str]

    @property
    def own(self) -> set[str]:
        """The targets' distributions."""
        return {target.dist.name for target in self.base.targets if target.dist}

    def check(self, neighbour: PopularPackage, folder: Path) -> str:
        """Report what concerns the targets, and return the neighbour's version.

        Raises ``NotCheckableError`` to skip it.
        """
        progress.show("Installing")
        workspace = self._install(neighbour, folder)
        dists = workspace.environment.site.distributions
        modules = {name: dist and dists[dist.name] for name, dist in self.modules.items()}
        runs = self.setup.order_runs(
            workspace, modules | {neighbour.module: dists[neighbour.name]}, folder
        )
        catalog = runs.executor.search.catalog
        audience = dataclasses.replace(runs.readers, is_foreign=self._is_among_neighbours)
        if neighbour.global_libraries:
            added = dists.keys() - self.base.environment.site.distributions.keys()
            audience = dataclasses.replace(audience, global_loaders=added, publishers=self.own)
        runs.readers = audience
        with catalog.reading_ahead([dists[neighbour.name]]):
            self._run(runs, neighbour)
        if self.setup.options.diagnose:
            runs.diagnose()

        findings = self._concerning(runs, neighbour)
        parties = {name for finding in findings for name in finding.distributions}
        involved = [dists[name] for name in parties & dists.keys()]
        self.report.add_inventory(catalog, [], involved, are_neighbours=True)
        self.report.findings += findings
        # Where the same order ran in several environments, a failure counts.
        by_order = {run.order: run for run in self.report.runs}
        for run in order_runs(each for each in runs.records if each.order != (neighbour.module,)):
            if by_order.setdefault(run.order, run).outcome == "ok" and run.outcome != "ok":
                by_order[run.order] = run
        self.report.runs[:] = by_order.values()
        return dists[neighbour.name].version

    def _install(self, neighbour: PopularPackage, folder: Path) -> Workspace:
        if neighbour.name in self.own:
            raise NotCheckableError("it is a target")
        package = neighbour.module.partition(".")[0]
        for dist in self.base.environment.site.distributions.values():
            if dist.name != neighbour.name and package in dist.modules:
                raise NotCheckableError(f"it would overwrite {package}, which {dist.name} provides")
        before = self.setup.prepare(folder)
        popular_packages.install(neighbour, folder / "env", before.held)
        site = installed(interpreter := before.environment.interpreter)
        if neighbour.name not in site.distributions:
            raise NotCheckableError("uv's settings keep it from being installed")
        _check_intact(site, before.environment.site.distributions)
        return dataclasses.replace(before, environment=Environment(interpreter, site))

    def _run(self, runs: OrderRuns, neighbour: PopularPackage) -> None:
        """Run both sides alone, and then together. What fails on one side alone is left out."""
        order, left_out = self.control.order, runs.executor.left_out
        left_out.update(self.unavailable, _failed_probes(self.control))
        alone = _alone(runs, neighbour)
        if alone.step and (failed := _failed_probes(alone)):
            left_out.update(failed)
            alone = _alone(runs, neighbour)
            text = f"{neighbour.name} fails {listing(failed)} alone, so that was left out."
            self.report.notes.append(Note(text))
        if alone.step:
            raise NotCheckableError(f"it fails alone, in {alone.step}: {alone.detail}")
        orders = [order, (*order, neighbour.module), (neighbour.module, *order)]
        runs.run("Running the orders", orders, len(order))

    def _concerning(self, runs: OrderRuns, neighbour: PopularPackage) -> list[Finding]:
        """Choose the findings. Each side has passed alone, so any failure needs the targets."""
        found, failed = [], {each.order for each in runs.records if each.failures}
        blamed = {group[0].id for group in attributions(runs.analysis.cases)}
        for finding in runs.analysis.findings(runs.readers):
            if finding.severity == "error" and self.control.order in finding.orders:
                cause = (
                    f"It fails once {neighbour.name} is installed, even if that is not imported."
                )
                found.append(dataclasses.replace(finding, message=f"{finding.message}\n{cause}"))
            elif finding.severity == "error" or not self.own.isdisjoint(finding.distributions):
                found.append(finding)
            elif self._is_among_neighbours(finding.distributions) and failed & set(finding.orders):
                names = listing(finding.distributions)
                self.report.notes.append(
                    Note(f"{names} conflict with each other, and not with the targets.")
                )
                found.append(finding)
            elif neighbour.global_libraries and finding.id in blamed:
                found.append(finding)  # it breaks one of the targets' dependencies
        return found

    def _is_among_neighbours(self, parties: Sequence[str]) -> bool:
        """Say whether a conflict is between two popular packages, one needed by the targets."""
        brought = self.base.environment.site.distributions.keys() & parties
        others = {each.name for each in popular_packages.neighbours()} - self.own
        return len(parties) > 1 and bool(brought) and brought <= others


def _alone(runs: OrderRuns, neighbour: PopularPackage) -> Run:
    """Run the neighbour's control afresh."""
    runs.forget((neighbour.module,))
    try:
        runs.run_controls([neighbour.module])
    except NoSuchModuleError as error:  # this release does not have the module
        raise NotCheckableError(str(error)) from None
    return order_runs(runs.records)[-1]


def _check_intact(site: Site, earlier: Collection[str]) -> None:
    for name in (name for name in site.distributions if name in earlier):
        for other, files in site.distributions[name].overlaps.items():
            code = [file for file in files if file.endswith(".py") or is_native(file)]
            if code and other not in earlier:
                raise NotCheckableError(f"{other} would overwrite {name}'s {listing(code)}")
