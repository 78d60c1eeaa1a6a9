"""``check``: import the targets in every order, probe them, and explain what fails."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.inventory.catalog import Catalog
from wheelguard.model import Report
from wheelguard.pipeline.orders import Order, check_feasible, plan_orders
from wheelguard.pipeline.report import assemble
from wheelguard.pipeline.suspects import suspect_pairs
from wheelguard.pipeline.workspace import Workspace, prepare
from wheelguard.prose import listing
from wheelguard.rules import find_hazards
from wheelguard.rules.scene import Scene
from wheelguard.runner import registry
from wheelguard.runner.runner import Job, Runner
from wheelguard.runner.samples import make_samples
from wheelguard.runner.steps import Execution, Step
from wheelguard.sources.distribution import Dist
from wheelguard.verdict.blame import Observation
from wheelguard.verdict.findings import judge_runs
from wheelguard.verdict.runs import summarise

#: Told what is going on, and how many of how many parts are done.
Progress = Callable[[str, int, int], None]

DEFAULT_TIMEOUT = 90.0


@dataclass(frozen=True)
class Options:
    """The options of ``wheelguard check``."""

    targets: Sequence[str] = ()
    python: str | None = None
    requirements: Sequence[str] = ()
    probes: Sequence[str] = ()
    orders: str = "auto"
    timeout: float | None = None
    jobs: int | None = None
    #: The folder whose files the user's probes can reach by relative paths.
    workdir: Path | None = field(default_factory=Path.cwd)


def check(options: Options, progress: Progress) -> Report:
    """Run the whole job."""
    if sys.platform != "linux":
        raise WheelguardError("check works on Linux only")
    scripts = _scripts(options.probes)
    with tempfile.TemporaryDirectory(prefix="wheelguard-", ignore_cleanup_errors=True) as folder:
        progress("Preparing the environment", 0, 0)
        workspace = prepare(
            options.targets, options.python, options.requirements, Path(folder, "env")
        )
        return check_workspace(workspace, options, scripts, Path(folder), progress)


def _scripts(files: Sequence[str]) -> tuple[Step, ...]:
    for file in files:
        if not os.path.isfile(file):
            raise WheelguardError(f"the probe {file} is not a file")
    unique = len({os.path.basename(file) for file in files}) == len(set(files))
    return tuple(
        Step("script", os.path.basename(file) if unique else file, file=os.path.abspath(file))
        for file in dict.fromkeys(files)
    )


def check_workspace(
    workspace: Workspace,
    options: Options,
    scripts: tuple[Step, ...],
    folder: Path,
    progress: Progress,
) -> Report:
    """Run the orders in an environment that is ready."""
    catalog = Catalog(workspace.site)
    host = workspace.interpreter.host()
    targets = {
        (target.whole and registry.decoding_module(target.module)) or target.module: target.dist
        for target in workspace.targets
    }
    if not targets:
        nothing = "Nothing was checked: no target has code for this platform."
        return assemble(host, catalog, [], skipped=workspace.skipped, notes=[nothing])
    modules = tuple(targets)
    check_feasible(modules, options.orders)
    samples = make_samples(folder)
    runner = Runner(
        workspace.interpreter,
        workspace.site,
        folder,
        options.timeout or DEFAULT_TIMEOUT,
        workspace.variables(),
        options.workdir,
    )

    def run(title: str, orders: Sequence[Order]) -> list[Execution]:
        jobs = [
            Job(order, scripts * (len(order) == len(modules)) + registry.steps_for(order, samples))
            for order in orders
        ]
        parallel = options.jobs or len(os.sched_getaffinity(0))
        return runner.run_all(jobs, parallel, lambda done: progress(title, done, len(jobs)))

    executions = run("Importing each target alone", [(module,) for module in modules])
    _reject_unknown(executions)
    plan = plan_orders(modules, options.orders, suspect_pairs(executions, catalog))
    executions += run("Running the orders", plan.orders)

    progress("Reading the bindings", 0, 0)
    observations = [_observe(execution, targets, catalog) for execution in executions]
    runs = summarise(executions)
    paths = [path for each in executions if each.bindings for path in each.bindings.objects]
    loaded = filter(None, map(workspace.site.owner, dict.fromkeys(paths)))
    return assemble(
        host,
        catalog,
        [dist for dist in targets.values() if dist],
        others=list(loaded),
        findings=judge_runs(targets, observations, runs),
        runs=runs,
        skipped=workspace.skipped,
        coverage=plan.coverage,
        notes=[*workspace.notes, *_notes(workspace, executions[0])],
    )


def _reject_unknown(controls: Sequence[Execution]) -> None:
    """Only an import can tell whether a dotted name exists, since packages make some up."""
    for control in controls:
        name, result = control.order[0], control.results[0]
        if result.missing and "." in result.missing and f"{name}.".startswith(f"{result.missing}."):
            raise WheelguardError(f"there is no module named {result.missing!r}")


def _observe(
    execution: Execution, targets: dict[str, Dist | None], catalog: Catalog
) -> Observation:
    if execution.bindings is None:
        return Observation(execution, ())
    scene = Scene({name: targets[name] for name in execution.order}, execution.bindings, catalog)
    return Observation(execution, find_hazards(scene))


def _notes(workspace: Workspace, control: Execution) -> list[str]:
    if control.bindings is None:
        libc = workspace.interpreter.libc
        return [f"The loader ({libc}) gave no trace, so failures were found but not explained."]
    early = [
        workspace.site.label(path)
        for path, loaded in control.bindings.objects.items()
        if loaded.cause.at_startup and loaded.root == path != control.bindings.executable
    ]
    if not early:
        return []
    return [
        f"A .pth file or sitecustomize loads {listing(early)} before any import. "
        "That can hide a conflict, or cause one."
    ]
