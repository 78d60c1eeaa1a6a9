"""``check``: import the targets in every order, probe them, and explain what fails."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.orders import check_feasible
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.commands.check.with_popular import check_beside_popular
from wheelguard.commands.check.workspace import Workspace
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Note, Report, Skipped
from wheelguard.reporting.builder import ReportBuilder, order_runs
from wheelguard.rules import missing_capability
from wheelguard.text.prose import listing

__all__ = ["CheckOptions", "check", "check_workspace"]


def check(options: CheckOptions) -> Report:
    """Run the whole job."""
    missing_capability.validate(options.require)
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        return check_workspace(setup, setup.prepare(folder), folder)[0]


def check_workspace(
    setup: CheckSetup, workspace: Workspace, folder: Path
) -> tuple[Report, OrderRuns | None]:
    """Check one environment. Return the report, and the runs if there was something to import."""
    options = setup.options
    host, entry_points = (
        workspace.environment.interpreter.host(),
        EntryPoints(workspace.environment),
    )
    named = {each.dist.name for each in workspace.targets if each.dist and options.targets}
    report = ReportBuilder(skipped=list(workspace.skipped), named=named, hashes=options.hashes)
    for target in (each for each in workspace.targets if not each.imports):
        report.skipped.append(
            Skipped(target.module, "it has no module to import, so it was only listed")
        )
    if not (modules := entry_points.predicted(workspace.targets)):
        report.is_complete = False
        coverage = "Nothing was checked: there is no target with native code to import."
        return report.build(host, coverage), None
    if not options.targets:
        modules |= entry_points.wrappers()
    check_feasible(tuple(modules), options.orders)
    if options.with_popular and not workspace.held:
        raise WheelguardError(
            "--with-popular installs packages beside the targets, and your environment is "
            "never changed. Give a wheel as the target, or add --with NAME==VERSION to take "
            "it from the index."
        )

    runs = setup.order_runs(workspace, modules, folder)
    catalog = runs.executor.search.catalog
    dists = list(dict.fromkeys(target.dist for target in workspace.targets if target.dist))
    with catalog.reading_ahead(dists):
        entry_points.run_controls(runs, list(modules))
        if not options.targets:
            entry_points.add_abandoned_extensions(runs)
            entry_points.add_rival_extensions(runs)
        coverage = runs.run_orders(options.orders)
    require = missing_capability.validate(options.require)
    runs.analysis.add_from_files(missing_capability.required(require, dists, catalog))
    if options.diagnose:
        runs.diagnose()

    untested = entry_points.untested(runs)
    is_anything_tested = not untested or not set(dists).isdisjoint(runs.loaded())
    report.is_complete = report.add_inventory(catalog, dists, runs.loaded()) and is_anything_tested
    report.findings += runs.analysis.findings(runs.readers)
    report.runs += order_runs(runs.records)
    report.notes += [
        *map(Note, workspace.notes),
        *entry_points.notes,
        *_limits(runs),
        *untested.values(),
    ]
    if options.with_popular:
        coverage += f" {check_beside_popular(setup, workspace, runs, report)}"
    report.notes += setup.diagnosis.notes
    report.experiments += setup.diagnosis.experiments
    return report.build(host, coverage), runs


def _limits(runs: OrderRuns) -> Iterator[Note]:
    """Say what limits the result, as far as the runs show."""
    environment = runs.executor.environment
    trace = next((each.bindings for each in runs.records if each.bindings), None)
    if lost := next((each.order for each in runs.records if each.lost_trace), None):
        yield Note(
            f"Native code closed the loader's trace after import {', '.join(lost)}, "
            "so failures in such runs were found but not explained."
        )
    elif trace is None:
        libc = environment.interpreter.libc
        yield Note(f"The loader ({libc}) gave no trace, so failures were found but not explained.")
    elif runs.records[0].trace_level == "model":
        yield Note(
            f"The loader ({environment.interpreter.libc}) gives no trace. The files that were "
            "loaded are known, but the bindings between them are predicted."
        )
    if trace and (
        early := [
            environment.site.label(path)
            for path, loaded in trace.objects.items()
            if loaded.cause.at_startup and loaded.root != trace.executable
            if not os.path.dirname(path).endswith(("/lib-dynload", "/DLLs"))
            # From Python 3.14, faulthandler has the C library load its unwinder.
            if not (loaded.name == "libgcc_s.so.1" and loaded.root == path)
        ]
    ):
        yield Note(
            f"A .pth file or sitecustomize loads {listing(early)} before any import. "
            "That can hide a conflict, or cause one."
        )
