"""Look for a few imports that fail as the user's command did, without the rest of the program."""

from __future__ import annotations

import contextlib
from pathlib import Path

from wheelguard.actions import snippets
from wheelguard.analysis import symptoms
from wheelguard.analysis.case_builder import modules_behind
from wheelguard.analysis.cases import Case
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.orders import reduce_order
from wheelguard.execution.executor import CancelledError
from wheelguard.execution.order_executor import DEFAULT_TIMEOUT, OrderExecutor
from wheelguard.execution.probe_snippets import snippet
from wheelguard.execution.records import Job, Order, Step
from wheelguard.execution.samples import make_samples
from wheelguard.host import progress


def reproduce(
    analysis: Analysis, command: RankedFailure, folder: Path, timeout: float | None
) -> None:
    """Run the imports that matter as ``check`` would, in the failing process's environment."""
    record, failure = command.holder, command.failure
    modules = modules_behind(command, analysis.hazards[record])
    if not (modules and record.environment and record.search) or failure.missing is not None:
        return
    executor = OrderExecutor(
        record.environment,
        record.search,
        folder,
        dict(record.targets),
        samples=make_samples(folder),
        timeout=min(timeout or DEFAULT_TIMEOUT, DEFAULT_TIMEOUT),
    )

    def fails_alike(order: Order) -> bool:
        progress.show(f"Reducing the imports after which {failure.step.name} fails")
        [trial] = executor.run(Job(order), deadline=runs.deadline)
        return any(symptoms.is_same(failure, each, trial) for each in trial.failures)

    with contextlib.suppress(CancelledError):
        with analysis.diagnosis.budget.spending() as deadline:
            runs = OrderRuns(executor, analysis, deadline=deadline)
            if failure.step.kind == "import":
                modules = reduce_order(record.order, failure.step, modules, fails_alike)
                if not fails_alike(modules):
                    return
            for name in set(record.order) - set(modules):
                del executor.targets[name]
            runs.run_controls(modules)
            runs.run_orders("auto" if len(modules) <= 3 else "given")
        for case in analysis.cases[:-1]:
            analysis.add_reproduction(case, _source(case, runs))
        runs.diagnose()


def _source(case: Case, runs: OrderRuns) -> str:
    """Give a few lines of Python that were seen to fail, if there are any."""
    if not all(map(snippets.is_module, case.job.order)):
        return ""
    imports, steps = (
        snippets.importing(case.job.order),
        [s.failure.step for s in case.ranked_failures],
    )
    if steps[0].kind != "probe":
        return imports

    def fails(source: str) -> bool:
        (file := runs.executor.scratch / "reproduction.py").write_text(source, "utf-8")
        job = Job((), (Step("script", file.name, file=str(file)),))
        return bool(runs.executor.run(job, deadline=runs.deadline)[0].failures)

    calls = filter(None, dict.fromkeys(snippet(step.name) for step in steps))
    return next((imports + call for call in calls if fails(imports + call) and not fails(call)), "")
