"""Look for a few imports that fail as the user's command did, without the rest of the program."""

from __future__ import annotations

from pathlib import Path

from wheelguard.actions import snippets
from wheelguard.analysis import symptoms
from wheelguard.analysis.case_builder import modules_behind
from wheelguard.analysis.cases import Case
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.commands.check.full_orders import run_full_orders
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.orders import reduce_order
from wheelguard.execution.executor import CancelledError
from wheelguard.execution.order_executor import DEFAULT_TIMEOUT, OrderExecutor
from wheelguard.execution.probe_snippets import snippet
from wheelguard.execution.records import Job, Order, Step
from wheelguard.execution.samples import make_samples
from wheelguard.host import progress

#: Up to this many modules run in every order. More run only in the command's own order.
_MOST_PERMUTED = 3


def reproduce(
    analysis: Analysis, command: RankedFailure, folder: Path, timeout: float | None
) -> None:
    """Run the imports that matter as ``check`` would, in the failing process's environment."""
    record = command.holder
    modules = modules_behind(command, analysis.hazards[record])
    if not modules or record.environment is None or record.search is None:
        return
    if command.failure.missing is not None or command.lacking:
        return  # a module or a library that is not installed needs no further explanation

    executor = OrderExecutor(
        environment=record.environment,
        search=record.search,
        scratch=folder,
        targets=record.targets,
        samples=make_samples(folder),
        # The user's time limit is for the whole command, and can be far too long for one import.
        timeout=min(timeout or DEFAULT_TIMEOUT, DEFAULT_TIMEOUT),
    )
    try:
        _run_and_diagnose(analysis, executor, command, modules)
    except CancelledError:
        # The budget is spent. The analysis keeps the runs that have ended.
        return


def _run_and_diagnose(
    analysis: Analysis, executor: OrderExecutor, command: RankedFailure, modules: Order
) -> None:
    with analysis.diagnosis.budget.spending() as deadline:
        runs = OrderRuns(executor, analysis, deadline=deadline)
        if command.failure.step.kind == "import":
            modules = _fewest_failing_imports(runs, command, guess=modules)
            if not modules:
                return
        runs.set_targets({name: dist for name, dist in runs.targets.items() if name in modules})
        runs.run_controls(modules)
        run_full_orders(runs, mode="auto" if len(modules) <= _MOST_PERMUTED else "given")

    # The last case is that of the command itself.
    for case in analysis.cases[:-1]:
        analysis.add_reproduction(case, _failing_source(case, runs))
    runs.diagnose()


def _fewest_failing_imports(runs: OrderRuns, command: RankedFailure, guess: Order) -> Order:
    """Reduce the command's imports. The result is empty if they do not fail as the command did."""
    failure = command.failure

    def fails_alike(order: Order) -> bool:
        progress.show(f"Reducing the command's imports: {failure.step.name} fails")
        [record] = runs.executor.run(Job(order), deadline=runs.deadline)
        return any(symptoms.is_same(failure, other, record) for other in record.failures)

    reduced = reduce_order(command.holder.order, failure.step, guess, fails_alike)
    # The reduction takes for granted that the whole order fails, but only the command has.
    return reduced if fails_alike(reduced) else ()


def _failing_source(case: Case, runs: OrderRuns) -> str:
    """Return a few lines of Python that were seen to fail, or else an empty string."""
    if not all(snippets.is_module(name) for name in case.job.order):
        return ""
    imports = snippets.importing(case.job.order)
    if case.failures[0].step.kind != "probe":
        return imports

    calls = dict.fromkeys(snippet(failure.step.name) for failure in case.failures)
    for call in calls:
        # The call must pass without the imports, or it would show nothing about them.
        if call and _fails(imports + call, runs) and not _fails(call, runs):
            return imports + call
    return ""


def _fails(source: str, runs: OrderRuns) -> bool:
    file = runs.executor.scratch / "reproduction.py"
    file.write_text(source, "utf-8")
    script = Step("script", file.name, file=str(file))
    [record] = runs.executor.run(Job(order=(), probes=(script,)), deadline=runs.deadline)
    return bool(record.failures)
