"""Plan import orders, and run one at a time, for a caller that makes a test of each."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.commands.check.entry_points import EntryPoints
from wheelguard.commands.check.setup import CheckOptions, CheckSetup
from wheelguard.environment import wheels
from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Job, Order
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Finding, Run
from wheelguard.reporting.builder import order_runs


def modules_of(targets: Sequence[str], python: str, timeout: float | None) -> dict[str, str]:
    """Give what ``check`` would import, each with a warning if that tests nothing.

    Raises if a target does not exist.
    """
    if path := next(filter(wheels.is_path, targets), None):
        raise WheelguardError(f"{path} is a path: install the wheel, and name it as a target")
    with scratch_folder() as folder:
        setup = CheckSetup(CheckOptions(targets, python, timeout=timeout), folder)
        workspace = setup.prepare(folder)
        if idle := next((each for each in workspace.targets if not each.imports), None):
            raise WheelguardError(f"{idle.module} has no module to import")
        entry_points = EntryPoints(workspace.environment)
        modules = entry_points.predicted(workspace.targets)
        runs = setup.order_runs(workspace, modules, folder)
        doubtful = [
            name
            for name, dist in modules.items()
            # A package can make a submodule as it is imported, so one with no file must be tried.
            if ("." in name and not entry_points.modules.get(name))
            or (dist and entry_points.seems_lazy(name, dist))
        ]
        entry_points.run_controls(runs, doubtful)
        notes = entry_points.untested(runs)
        return {name: notes[name].text if name in notes else "" for name in runs.executor.targets}


@dataclasses.dataclass(frozen=True)
class OrderResult:
    """How one order ran. If it failed, only ``run`` is filled in: a whole check must explain it."""

    run: Run
    #: What was printed after the imports.
    output: str = ""
    #: The hazards of the process.
    findings: Sequence[Finding] = ()
    #: The notes on targets whose native code was not loaded.
    untested: Sequence[str] = ()


def run_order(
    order: Order, python: str, timeout: float | None, scripts: Sequence[str], *, is_test: bool
) -> OrderResult:
    """Run the imports and the scripts. The built-in probes follow, unless a script is a test."""
    with scratch_folder() as folder:
        options = CheckOptions(order, python, probes=scripts, timeout=timeout)
        setup = CheckSetup(options, folder)
        workspace = setup.prepare(folder)
        runs = setup.order_runs(workspace, {t.module: t.dist for t in workspace.targets}, folder)
        tests = tuple(dataclasses.replace(each, is_test=True) for each in runs.executor.scripts)
        records = runs.attempt(Job(order, tests) if is_test else runs.executor.job(order))
        run = order_runs(records)[0]
        if run.outcome != "ok":
            return OrderResult(run)
        runs.keep(records)
        output = "".join(r.output for r in records[0].results or () if r.step.kind != "import")
        notes = EntryPoints(workspace.environment).untested(runs).values()
        return OrderResult(
            run, output, runs.analysis.findings(runs.readers), [each.text for each in notes]
        )
