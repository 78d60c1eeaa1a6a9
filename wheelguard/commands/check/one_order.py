"""Find the modules to import, and run one order at a time, for a caller that makes tests."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.commands.check.controls import Controls, untested_probes, untested_targets
from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.environment import wheels
from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job, Order
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Report, Run
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.runs import runs_of_orders
from wheelguard.rules import missing_capability


@dataclasses.dataclass(frozen=True)
class OrderResult:
    """How one order ran.

    If the order failed, only ``run`` is filled in, since it takes a whole check to explain that.
    """

    run: Run
    #: What was printed after the imports.
    output: str = ""
    #: The hazards of the process, and the inventory if that was asked for.
    report: Report | None = None
    #: The notes on targets whose native code was not loaded.
    untested: Sequence[str] = ()


def modules_with_warnings(
    targets: Sequence[str], python: str, timeout: float | None
) -> dict[str, str]:
    """Return the modules that ``check`` would import. Raises if a target does not exist.

    Each module comes with a warning if its import loads no native code, or else an empty string.
    """
    for name in targets:
        if wheels.is_path(name):
            raise WheelguardError(f"{name} is a path: install the wheel, and name it as a target")

    with scratch_folder() as folder:
        setup = CheckSetup(CheckOptions(targets=targets, python=python, timeout=timeout), folder)
        workspace = setup.prepare(folder)
        for target in workspace.targets:
            if not target.imports:
                raise WheelguardError(f"{target.module} has no module to import")

        entry_points = EntryPoints(workspace.environment)
        modules = entry_points.predicted(workspace.targets)
        doubtful = [name for name, dist in modules.items() if _needs_run(name, dist, entry_points)]
        runs = setup.order_runs(workspace, modules, folder)
        Controls(runs, entry_points).run(doubtful)

        warnings = dict.fromkeys(runs.targets, "")
        for name, note in untested_targets(runs).items():
            warnings[name] = note.text
        return warnings


def _needs_run(module: str, dist: Dist | None, entry_points: EntryPoints) -> bool:
    """Say whether only a run can tell that a module exists and loads its native code."""
    if "." in module and not entry_points.modules.get(module):
        return True  # a package can make a submodule that has no file, as it is imported
    return dist is not None and entry_points.seems_lazy(module, dist)


def run_order(
    order: Order,
    python: str,
    timeout: float | None,
    scripts: Sequence[str],
    *,
    is_test: bool,
    require: Sequence[str] = (),
    with_inventory: bool = False,
) -> OrderResult:
    """Run the imports and the scripts. The built-in probes follow, unless a script is a test."""
    with scratch_folder() as folder:
        options = CheckOptions(targets=order, python=python, probes=scripts, timeout=timeout)
        setup = CheckSetup(options, folder)
        workspace = setup.prepare(folder)
        modules = {target.module: target.dist for target in workspace.targets}
        runs = setup.order_runs(workspace, modules, folder)

        job = _test_job(order, runs.executor) if is_test else runs.executor.job(order)
        records = runs.attempt(job)
        run = runs_of_orders(records)[0]
        if run.outcome != "ok":
            return OrderResult(run)

        runs.keep(records)
        catalog = runs.executor.search.catalog
        capabilities = missing_capability.validate(require)
        lacking = missing_capability.find_required(capabilities, workspace.target_dists, catalog)
        runs.analysis.add_from_files(lacking)
        report = ReportBuilder()
        report.add_findings(runs.analysis.findings(runs.readers))
        if with_inventory:
            report.add_inventory(catalog, workspace.target_dists, runs.loaded())

        untested = [*untested_targets(runs).values(), *untested_probes(runs)]
        after_imports = [result for result in records[0].results if result.step.kind != "import"]
        return OrderResult(
            run,
            output="".join(result.output for result in after_imports),
            report=report.build(workspace.environment.interpreter.host(), coverage=""),
            untested=[note.text for note in untested],
        )


def _test_job(order: Order, executor: OrderExecutor) -> Job:
    tests = tuple(dataclasses.replace(script, is_test=True) for script in executor.scripts)
    return Job(order, probes=tests)
