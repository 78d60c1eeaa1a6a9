"""``check``: import the targets in every order, probe them, and explain what fails."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from wheelguard.commands.check.controls import Controls, untested_probes, untested_targets
from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.check.full_orders import run_full_orders
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.orders import check_feasible
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.commands.check.unloadable import ImportConfirmer
from wheelguard.commands.check.unreached import unreached_probes
from wheelguard.commands.check.wheel_tags import contradicted_tags
from wheelguard.commands.check.with_popular import check_beside_popular
from wheelguard.commands.check.workspace import Workspace
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.loader.bindings import Bindings
from wheelguard.model import Note, Report, Skipped
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.guarded import notes_on_guard
from wheelguard.reporting.runs import runs_of_orders
from wheelguard.rules import missing_capability
from wheelguard.text.prose import listing

__all__ = ["CheckOptions", "check", "check_workspace"]

#: The folders of the standard library's extension modules, on POSIX systems and on Windows.
_STANDARD_EXTENSION_FOLDERS = ("/lib-dynload", "/DLLs")


def check(options: CheckOptions) -> Report:
    """Prepare the environment that the options describe, check it, and return the report."""
    # A misspelled capability is refused before anything is installed.
    missing_capability.validate(options.require)
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        report, _ = check_workspace(setup, setup.prepare(folder), folder)
        return report


def check_workspace(
    setup: CheckSetup, workspace: Workspace, folder: Path
) -> tuple[Report, OrderRuns | None]:
    """Check one environment. Return the report, and the runs if there was something to import."""
    options = setup.options
    host = workspace.environment.interpreter.host()
    report = _start_report(options, workspace)

    entry_points = EntryPoints(workspace.environment)
    modules = entry_points.predicted(workspace.targets)
    wrappers = {} if options.targets else entry_points.wrappers()
    modules.update(wrappers)
    if not modules:
        report.mark_incomplete()
        coverage = "Nothing was checked: there is no target with native code to import."
        return report.build(host, coverage), None
    _refuse_impossible_options(options, workspace, modules)

    runs = setup.order_runs(workspace, modules, folder)
    controls = Controls(runs, entry_points)
    catalog = runs.executor.search.catalog
    with catalog.reading_ahead(workspace.target_dists):
        controls.run(list(modules), wrappers=wrappers)
        if not options.targets:
            controls.add_abandoned_extensions()
            controls.add_rival_extensions()
        coverage = run_full_orders(runs, options.orders)

    capabilities = missing_capability.validate(options.require)
    lacking = missing_capability.find_required(capabilities, workspace.target_dists, catalog)
    runs.analysis.add_from_files(lacking)
    runs.analysis.add_from_files(contradicted_tags(workspace))
    confirmer = ImportConfirmer(runs)
    runs.analysis.account_for_files(confirmer.confirm)
    if options.diagnose:
        if setup.before_diagnosis and any(record.failures for record in runs.records):
            setup.before_diagnosis()
        runs.diagnose()

    report.add_notes(Note(text) for text in workspace.notes)
    report.add_notes([*controls.notes, *confirmer.notes])
    _add_results(report, workspace, runs)
    if options.with_popular:
        coverage += " " + check_beside_popular(setup, workspace, runs, report)
    report.add_notes(setup.diagnosis.notes)
    report.add_experiments(setup.diagnosis.experiments)
    return report.build(host, coverage), runs


def _start_report(options: CheckOptions, workspace: Workspace) -> ReportBuilder:
    named: set[str] = set()
    if options.targets:
        named = {dist.name for dist in workspace.target_dists}
    report = ReportBuilder(named=named, hashes=options.hashes)
    report.add_skipped(workspace.skipped)
    report.add_notes(notes_on_guard(workspace.environment.site))
    for target in workspace.targets:
        if not target.imports:
            reason = "it has no module to import, so it was only listed"
            report.add_skipped([Skipped(target.module, reason)])
    return report


def _refuse_impossible_options(
    options: CheckOptions, workspace: Workspace, modules: Collection[str]
) -> None:
    check_feasible(tuple(modules), options.orders)
    if options.with_popular and not workspace.held:
        raise WheelguardError(
            "--with-popular installs packages beside the targets, and your environment is "
            "never changed. Give a wheel as the target, or add --with NAME==VERSION to take "
            "it from the index."
        )


def _add_results(report: ReportBuilder, workspace: Workspace, runs: OrderRuns) -> None:
    """Add the inventory, the findings and the runs, with notes on what they leave open."""
    targets = workspace.target_dists
    loaded = runs.loaded()
    untested = untested_targets(runs)
    if untested and set(targets).isdisjoint(loaded):
        report.mark_incomplete()  # no native code of any target was tested
    are_targets_readable = report.add_inventory(runs.executor.search.catalog, targets, loaded)
    if not are_targets_readable:
        report.mark_incomplete()
    for name, wheel in workspace.published.items():
        report.add_installed_wheel(name, wheel.path)

    report.add_findings(runs.analysis.findings(runs.readers))
    report.add_system_libraries(runs.analysis.system_libraries())
    report.add_runs(runs_of_orders(runs.records))
    report.add_unreached(unreached_probes(runs.records, runs.broken_targets()))
    report.add_notes(_notes_on_traces(runs))
    report.add_notes(untested.values())
    report.add_notes(untested_probes(runs))


def _notes_on_traces(runs: OrderRuns) -> Iterator[Note]:
    """Say where the loader's traces are missing, and what they show to be loaded too early."""
    environment = runs.executor.environment
    libc = environment.interpreter.libc
    records = runs.records
    traces = [record.bindings for record in records if record.bindings]
    lost_orders = [record.order for record in records if record.lost_trace and record.order]

    if lost_orders:
        yield Note(
            f"Native code closed the loader's trace after import {', '.join(lost_orders[0])}, "
            "so failures in such runs were found but not explained."
        )
    elif not traces:
        yield Note(f"The loader ({libc}) gave no trace, so failures were found but not explained.")
    elif records[0].trace_level == "model":
        yield Note(
            f"The loader ({libc}) gives no trace. The files that were "
            "loaded are known, but the bindings between them are predicted."
        )

    if traces:
        labels = [environment.site.label(path) for path in _loaded_at_startup(traces[0])]
        if labels:
            yield Note(
                f"A .pth file or sitecustomize loads {listing(labels)} before any import. "
                "That can hide a conflict, or cause one."
            )


def _loaded_at_startup(trace: Bindings) -> Iterator[str]:
    """Yield the files that were loaded before any import, and that Python itself does not need."""
    for path, loaded in trace.objects.items():
        if not loaded.cause.at_startup or loaded.root == trace.executable:
            continue
        if os.path.dirname(path).endswith(_STANDARD_EXTENSION_FOLDERS):
            continue
        if loaded.name == "libgcc_s.so.1" and loaded.root == path:
            continue  # from Python 3.14, faulthandler has the C library load its unwinder
        yield path
