"""Run one environment's controls and import orders, and hand each record to the analysis."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass

from wheelguard.analysis.history import History
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import RankedFailure, rank_orders
from wheelguard.analysis.severity import Readers
from wheelguard.analysis.suspect_pairs import Exposure, suspect_pairs
from wheelguard.commands.check.orders import plan_orders, reduce_order
from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job, Order, OrderRecord
from wheelguard.host import progress
from wheelguard.rules.process_state import INERT_VARIABLES
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing

_MOST_RESTARTS, _MOST_REDUCTIONS = 3, 12
#: A step that took this many times its usual time, and at least so many seconds, has hung again.
_PATIENCE, _LEAST_SECONDS = 5, 15.0


class NoSuchModuleError(WheelguardError):
    """A dotted name that was given as a target does not exist."""


@dataclass
class OrderRuns:
    """The runs of one environment."""

    executor: OrderExecutor
    analysis: Analysis
    readers: Readers = dataclasses.field(default_factory=Readers)
    parallel: int = 1
    repeat: int = 1
    deadline: float = math.inf

    @property
    def records(self) -> list[OrderRecord]:
        """Those of the import orders so far."""
        return History(self.analysis.hazards).records

    def run_controls(self, modules: Sequence[str]) -> None:
        """Import each of some modules alone."""
        self.run("Importing each target alone", [(name,) for name in modules])
        results = (result for each in self.records for result in each.results or ())
        lacking = {each.step.name for each in results if each.step.compares and each.unavailable}
        self.executor.left_out.update(lacking - History(self.records).passed)

    def run_orders(self, mode: str) -> str:
        """Run the orders of all targets, after their controls. Say what that covered."""
        modules, broken = tuple(self.executor.targets), History(self.records).broken
        # An import that always fails would end every order before its probes.
        healthy = tuple(name for name in modules if name not in broken)
        chosen = healthy if healthy and mode != "given" else modules
        plan = plan_orders(chosen, mode, lambda: self._suspect_pairs(chosen))
        given = [modules] if 1 < len(modules) <= 4 else []
        orders = dict.fromkeys([*plan.orders, *plan.suspects, *given])
        if len(chosen) == 1 < len(modules) and self.executor.scripts:
            self.forget(chosen)  # its control had no scripts
            orders[chosen] = None
        traced = self._may_interact(chosen)
        self.run("Running the orders", list(orders), len(chosen), traced=traced)
        if len(chosen) > 4:
            self._go_past_failed_imports([*plan.orders[:2], *plan.suspects])
            self._shorten()
        left_out = f" Those leave out {listing(broken)}, whose import fails alone."
        left_out += " The given order ran too." * (modules in orders)
        repeated = f" Each ran {counted(self.repeat, 'time')}."
        coverage = plan.coverage + left_out * (chosen != modules) + repeated * (self.repeat > 1)
        return coverage + self._only_imported(chosen)

    def _only_imported(self, modules: Order) -> str:
        """Count the targets for which no probe has run."""
        results = (result for each in self.records for result in each.results or ())
        probed = {r.step.target for r in results if r.step.kind == "probe" and not r.unavailable}
        if self.executor.scripts or not (idle := [name for name in modules if name not in probed]):
            return ""
        who = listing(idle) if len(idle) <= 3 else f"{len(idle)} of {len(modules)} targets"
        verbs = ("was", "it") if len(idle) == 1 else ("were", "them")
        return f" {who} {verbs[0]} only imported: --probe can test more of {verbs[1]}."

    def run(
        self, title: str, orders: Sequence[Order], full: int = 0, *, traced: bool = True
    ) -> None:
        """Run some orders, several at a time. The user's scripts follow those of ``full`` modules.

        Tracing can take as long as the imports. Without it, only a failure is repeated with it.
        """
        full = full or len(self.executor.targets)
        jobs = [self.executor.job(each, None if len(each) >= full else ()) for each in orders]
        # One thread more than children, so that reading a trace holds no child up.
        with ThreadPoolExecutor(self.parallel + 1) as pool:
            try:
                futures = [pool.submit(self.attempt, job, traced=traced) for job in jobs]
                progress.show(title, 0, len(jobs))
                for count, future in enumerate(as_completed(futures), 1):
                    future.result()
                    progress.show(title, count, len(jobs))
            except BaseException:
                self.executor.cancel.set()
                pool.shutdown(cancel_futures=True)
                raise
        for future in futures:
            self.keep(future.result())

    def attempt(self, job: Job, *, traced: bool = True, restarts: int = 4) -> list[OrderRecord]:
        """Run a job ``repeat`` times. Probes that a crash cut off go on in a new process."""
        records = [self._once(job, traced=traced and not n) for n in range(self.repeat)]
        if not any(each.failures for each in records):
            return records
        if not traced:
            again = self._once(job, traced=True)
            records = [again, *records[self.repeat == 1 and bool(again.failures) :]]
        # A failure that comes only sometimes has the same bindings as the run that was traced.
        trace = records[0].bindings
        records = [dataclasses.replace(r, bindings=trace) if r.failures else r for r in records]
        at = next(at for at, each in enumerate(records) if each.failures)
        records[at] = self._with_stack(job, records[at])

        *_, last = records[at].results or ()
        is_cut_off = last.outcome == "crash" or (
            last.outcome == "timeout" and last.step.kind == "script"
        )
        names = [step.name for step in job.probes]
        later = job.probes[names.index(last.step.name) + 1 :] if last.step.name in names else ()
        # The same decoder would only crash again on the same format.
        rest = tuple(step for step in later if not last.step.is_like(step))
        if restarts and is_cut_off and rest:
            once = dataclasses.replace(self, repeat=1)
            records += once.attempt(Job(job.order, rest), restarts=restarts - 1)
        return records

    def keep(self, records: Sequence[OrderRecord]) -> None:
        """Hand records to the analysis."""
        for record in records:
            _reject_bad_input(record)
            self.analysis.add(record)

    def forget(self, order: Order) -> None:
        """Take the records of an order back."""
        self.analysis.forget(order)

    def diagnose(self) -> None:
        """Make the runs that failures are compared with, and then the experiments."""
        if not any(record.failures for record in self.records):
            return
        lost = [each.failure.step for each in self._failures() if not each.passes_elsewhere]
        # A script that never passed needs something to be compared with: a run with no imports.
        if scripts := tuple(step for step in self.executor.scripts if step in lost):
            progress.show("Running the probe without the imports")
            self.keep(self.attempt(Job((), scripts)))
        seconds = (result.seconds for each in self.records for result in each.results or ())
        timeout = min(self.executor.timeout, max(_LEAST_SECONDS, _PATIENCE * max(seconds)))
        self.analysis.diagnose(dataclasses.replace(self.executor, timeout=timeout))

    def loaded(self) -> list[Dist]:
        """List every distribution whose native code some process loaded."""
        return list(dict.fromkeys(dist for each in self.records for dist in each.loaded))

    def _once(self, job: Job, *, traced: bool = False, insist: bool = False) -> OrderRecord:
        return self.executor.run(job, deadline=self.deadline, traced=traced, insist=insist)[0]

    def _with_stack(self, job: Job, record: OrderRecord) -> OrderRecord:
        """Repeat a crash whose stack a package's own signal handler has swallowed.

        The first run leaves such handlers alone, since some runtimes need them to work at all.
        """
        *before, last = record.results or ()
        crash = last.failure
        if (
            not crash
            or crash.outcome != "crash"
            or crash.stack
            or last.step.kind in ("start", "exit")
        ):
            return record
        for again in self._once(job, insist=True).failures[-1:]:
            if again.step == crash.step and again.stack:
                crash = dataclasses.replace(
                    crash, stack=again.stack, frames=again.frames, site=again.site
                )
        return dataclasses.replace(
            record, results=(*before, dataclasses.replace(last, failure=crash))
        )

    def _failures(self) -> list[RankedFailure]:
        return rank_orders(self.analysis.hazards)

    def _may_interact(self, modules: Order) -> bool:
        """Say whether the trace of a passing order could show more than the controls did."""
        results = (result for each in self.records for result in each.results or ())
        return bool(
            self.executor.scripts
            or any(change.name not in INERT_VARIABLES for r in results for change in r.changes)
            or any(each.bindings.global_loads for each in self.records if each.bindings)
            or any(
                hazard.reorder for each in self.records for hazard in self.analysis.hazards[each]
            )
            or self._suspect_pairs(modules)
        )

    def _suspect_pairs(self, modules: Order) -> list[Order]:
        alone = {r.order[0]: r for r in reversed(self.records) if len(r.order) == 1 and r.bindings}
        names = [name for name in modules if name in alone]
        views = (alone[name].shared(ProcessView.of) for name in names)
        found = suspect_pairs([view.shared(Exposure.of) for view in views], names_every_party=False)
        return [(names[first], names[second]) for first, second in found.pairs]

    def _go_past_failed_imports(self, orders: Sequence[Order]) -> None:
        """Run the rest of each order that an import has ended, or its targets would go untested."""
        for _ in range(_MOST_RESTARTS):
            ended = {
                r.order: f.step for r in self.records if r.order in orders for f in r.failures[:1]
            }
            orders = [
                tuple(name for name in order if name != step.target)
                for order, step in ended.items()
                if step.kind == "import" and len(order) > 2
            ]
            orders = [each for each in orders if all(r.order != each for r in self.records)]
            self.run("Running the rest of an order", orders)

    def _shorten(self) -> None:
        """Reduce each failing long order to the modules that matter."""
        tried: set[tuple[Order, str]] = set()

        def untried() -> Iterator[RankedFailure]:
            # One that is reduced accounts for the same failure in other long orders too.
            long = (each for each in self._failures() if len(each.record.order) > 2)
            return (
                each for each in long if (each.record.order, each.failure.step.name) not in tried
            )

        while len(tried) < _MOST_REDUCTIONS and (fresh := next(untried(), None)):
            orders = fresh.record.order, self._reduce(fresh)
            tried.update((order, fresh.failure.step.name) for order in orders)

    def _reduce(self, ranked: RankedFailure) -> Order:
        step, made = ranked.failure.step, dict[Order, list[OrderRecord]]()

        def fails(order: Order) -> bool:
            progress.show(f"Reducing the order in which {step.name} fails")
            made[order] = self.attempt(self.executor.job(order, (step,) * (step.kind == "script")))
            return any(f.step.name == step.name for each in made[order] for f in each.failures)

        likely = {name for hazard in ranked.suspects for name in hazard.distributions}
        guess = [
            name for name, dist in self.executor.targets.items() if dist and dist.name in likely
        ]
        order = reduce_order(ranked.record.order, step, guess, fails)
        if order in made and all(each.order != order for each in self.records):
            self.keep(made[order])
        return order


def _reject_bad_input(record: OrderRecord) -> None:
    """Raise for a dotted name that does not exist, or a script that does not parse.

    Only the interpreter under test can tell either.
    """
    for failure in record.failures:
        step, missing = failure.step, failure.missing or ""
        if step.kind == "import" and "." in missing and f"{step.target}.".startswith(f"{missing}."):
            raise NoSuchModuleError(f"there is no module named {missing!r}")
        if step.kind == "script" and "SyntaxError" in failure.classes and not failure.frames:
            raise WheelguardError(f"the probe {step.name} is not valid Python:\n{failure.detail}")
