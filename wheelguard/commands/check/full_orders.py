"""Run the orders of all targets after their controls, and follow up the long orders that fail."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.analysis.ranking import RankedFailure
from wheelguard.analysis.suspect_pairs import TargetClaims, suspect_pairs
from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.commands.check.orders import MOST_FOR_ALL_ORDERS, plan_orders, reduce_order
from wheelguard.execution.records import Order, OrderRecord, Step
from wheelguard.host import progress
from wheelguard.reporting.settings import OrdersSetting
from wheelguard.rules.process_state import INERT_VARIABLES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing

#: How many failing imports are taken out of an order, one by one, so that the rest can run.
_MOST_RESTARTS = 3
#: No further failure is reduced once this many orders have been reduced or found by reduction.
_MOST_REDUCTIONS = 12
#: The coverage names up to this many targets that no probe has tested, and counts any more.
_MOST_NAMED_WITHOUT_PROBE = 3


def run_full_orders(runs: OrderRuns, mode: OrdersSetting) -> str:
    """Run the orders for a value of ``--orders``, and return sentences on what they covered."""
    modules = tuple(runs.targets)
    broken = runs.broken_targets()
    # An import that always fails would end every order before its probes.
    healthy = tuple(name for name in modules if name not in broken)
    # Another target may help a broken one, but not with a library that the system lacks.
    hopeless = _lacking_a_library(runs, broken) if len(modules) > 1 else set()
    hopeful = tuple(name for name in modules if name not in hopeless)
    if not hopeful:
        return "No order was run, since each target lacks a library of the system."
    chosen = healthy or hopeful

    plan = plan_orders(chosen, mode, find_suspects=lambda: _suspect_pairs(runs, chosen))
    orders = [*plan.orders, *plan.suspects]
    if len(hopeful) > 1 and (mode == "given" or len(modules) <= MOST_FOR_ALL_ORDERS):
        # A broken target may work after another target, and the user may rely on that.
        orders.append(hopeful)
    if len(chosen) == 1 and len(modules) > 1 and runs.executor.scripts:
        # The control of the only healthy target ran without the scripts.
        runs.forget(chosen)
        orders.append(chosen)
    orders = list(dict.fromkeys(orders))

    traced = _may_interact(runs, chosen)
    runs.run("Running the orders", orders, full_length=len(chosen), traced=traced)
    if len(chosen) > MOST_FOR_ALL_ORDERS:
        # The first two orders, the given one and its reverse, have each pair both ways round.
        _go_past_failed_imports(runs, [*plan.orders[:2], *plan.suspects])
        _reduce_long_orders(runs)
    elif mode == "given":
        _go_past_failed_imports(runs, plan.orders)

    sentences = [plan.coverage]
    if chosen != modules:
        left_out = [name for name in broken if name not in chosen]
        sentences.append(f"Those leave out {listing(left_out)}, whose import fails alone.")
        if modules in orders:
            sentences.append("The given order ran too.")
    if runs.repeat > 1:
        sentences.append(f"Each ran {counted(runs.repeat, 'time')}.")
    if remark := _remark_on_targets_without_probe(runs, chosen):
        sentences.append(remark)
    return " ".join(sentences)


def _lacking_a_library(runs: OrderRuns, broken: Sequence[str]) -> set[str]:
    """Name the broken targets that lack a library which no other target's import has loaded."""
    if not broken:
        return set()
    loaded: set[str] = set()
    for record in runs.records:
        if record.bindings and record.search:
            loaded.update(record.shared(ProcessView.of).by_name)

    names = set()
    for ranked in runs.ranked_failures():
        target = ranked.failure.step.target
        if target and target in broken and ranked.lacking - loaded:
            names.add(target)
    return names


def _remark_on_targets_without_probe(runs: OrderRuns, modules: Order) -> str | None:
    if runs.executor.scripts:
        return None  # the user's scripts may test any of the targets
    probed = set()
    for result in runs.results():
        if result.step.kind == "probe" and not result.unavailable:
            probed.add(result.step.target)
    unprobed = [name for name in modules if name not in probed]

    if not unprobed:
        return None
    if len(unprobed) == 1:
        return f"{unprobed[0]} was only imported: --probe can test more of it."
    if len(unprobed) <= _MOST_NAMED_WITHOUT_PROBE:
        subject = listing(unprobed)
    else:
        subject = f"{len(unprobed)} of {len(modules)} targets"
    return f"{subject} were only imported: --probe can test more of them."


def _may_interact(runs: OrderRuns, modules: Order) -> bool:
    """Say whether the trace of a passing order could show more than the controls did."""
    if runs.executor.scripts:
        return True  # a script can load anything
    for result in runs.results():
        if any(change.name not in INERT_VARIABLES for change in result.changes):
            return True  # an import has changed the state in which later imports run
    for record in runs.records:
        if record.bindings and record.bindings.global_loads:
            return True  # any later library can bind to a global one
        if any(hazard.reorder for hazard in runs.analysis.hazards[record]):
            return True  # a hazard depends on the order
    return bool(_suspect_pairs(runs, modules))


def _suspect_pairs(runs: OrderRuns, modules: Order) -> list[Order]:
    """List the pairs whose controls suggest a conflict, each in the order that is at risk."""
    traced_controls: dict[str, OrderRecord] = {}
    for record in runs.records:
        if len(record.order) == 1 and record.bindings:
            traced_controls.setdefault(record.order[0], record)

    names = [name for name in modules if name in traced_controls]
    views = [traced_controls[name].shared(ProcessView.of) for name in names]
    exposures = [view.shared(TargetClaims.of) for view in views]
    suspects = suspect_pairs(exposures, names_every_party=False)
    return [(names[first], names[second]) for first, second in suspects.pairs]


def _go_past_failed_imports(runs: OrderRuns, orders: Sequence[Order]) -> None:
    """Run the rest of each order that an import has ended, or its targets would go untested."""
    for _ in range(_MOST_RESTARTS):
        orders = _without_failed_imports(runs, orders)
        if not orders:
            return
        runs.run("Running the rest of an order", orders)


def _without_failed_imports(runs: OrderRuns, orders: Sequence[Order]) -> list[Order]:
    """Take the failing import out of each order that has one. List the orders that are new."""
    failed_steps: dict[Order, Step] = {}
    for record in runs.records:
        if record.order in orders and record.failures:
            failed_steps[record.order] = record.failures[0].step

    shorter_orders = []
    for order, step in failed_steps.items():
        if step.kind != "import" or len(order) <= 2:
            continue
        shorter = tuple(name for name in order if name != step.target)
        if not runs.has_run(shorter):
            shorter_orders.append(shorter)
    return shorter_orders


def _reduce_long_orders(runs: OrderRuns) -> None:
    """Reduce each failing long order to the modules that matter."""
    # Each has an order, and the name of the step that fails in that order.
    done: set[tuple[Order, str]] = set()
    while len(done) < _MOST_REDUCTIONS:
        ranked = _next_failure_to_reduce(runs, done)
        if ranked is None:
            return
        reduced = _reduce(runs, ranked)
        step_name = ranked.failure.step.name
        done.add((ranked.record.order, step_name))
        done.add((reduced, step_name))


def _next_failure_to_reduce(runs: OrderRuns, done: set[tuple[Order, str]]) -> RankedFailure | None:
    # The failures are ranked anew each time, since one reduced order accounts for the same
    # failure in other long orders too.
    for ranked in runs.ranked_failures():
        order = ranked.record.order
        if len(order) > 2 and (order, ranked.failure.step.name) not in done:
            return ranked
    return None


def _reduce(runs: OrderRuns, ranked: RankedFailure) -> Order:
    """Reduce one failing order, and keep the records of only the reduced order."""
    step = ranked.failure.step
    scripts = [step] if step.kind == "script" else []
    trials: dict[Order, list[OrderRecord]] = {}

    def fails(order: Order) -> bool:
        progress.show(f"Reducing an order: {step.name} fails")
        trials[order] = runs.attempt(runs.executor.job(order, scripts))
        return any(_has_failed_in(record, step) for record in trials[order])

    suspected: set[str] = set()
    for hazard in ranked.suspects:
        suspected.update(hazard.distributions)
    guess = [name for name, dist in runs.targets.items() if dist and dist.name in suspected]

    reduced = reduce_order(ranked.record.order, step, guess, fails)
    if reduced in trials and not runs.has_run(reduced):
        runs.keep(trials[reduced])
    return reduced


def _has_failed_in(record: OrderRecord, step: Step) -> bool:
    return any(failure.step.name == step.name for failure in record.failures)
