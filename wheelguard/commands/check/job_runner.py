"""Run a job as often as is needed for a full account of its failures."""

from __future__ import annotations

import dataclasses
import math
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed

from wheelguard.execution.order_executor import OrderExecutor
from wheelguard.execution.records import Job, OrderRecord, Step
from wheelguard.host import progress

#: How many further processes may run the probes that a crash has cut off.
_MOST_CONTINUATIONS = 4


class JobRunner:
    """Runs jobs with their repeats, and runs a failure again for its trace and its stack."""

    def __init__(
        self, executor: OrderExecutor, *, repeat: int = 1, deadline: float = math.inf
    ) -> None:
        self._executor = executor
        self._repeat = repeat
        self._deadline = deadline
        self._cancel = threading.Event()

    def run_all(
        self, title: str, jobs: Sequence[Job], *, parallel: int, traced: bool
    ) -> list[OrderRecord]:
        """Run several jobs at a time, and return their records in the order of the jobs."""
        # One thread more than children, so that reading a trace holds no child up.
        with ThreadPoolExecutor(max_workers=parallel + 1) as pool:
            try:
                futures = [pool.submit(self.run, job, traced=traced) for job in jobs]
                progress.show(title, done=0, total=len(jobs))
                for done, future in enumerate(as_completed(futures), start=1):
                    future.result()  # raise an error now, and not after all the other jobs
                    progress.show(title, done=done, total=len(jobs))
            except BaseException:
                # Leaving the pool waits for its threads, so their children must be stopped first.
                self._cancel.set()
                pool.shutdown(cancel_futures=True)
                raise
        records = []
        for future in futures:
            records += future.result()
        return records

    def run(self, job: Job, *, traced: bool = True) -> list[OrderRecord]:
        """Run a job with its repeats. Probes that a crash has cut off go on in a new process.

        Tracing can take as long as the imports. Without ``traced``, only a failure is traced.
        """
        records = self._run_repeatedly(job, times=self._repeat, traced=traced)
        cut_off = _probes_cut_off(job, records)
        for _ in range(_MOST_CONTINUATIONS):
            if not cut_off:
                break
            shorter_job = Job(job.order, cut_off)
            continuation = self._run_repeatedly(shorter_job, times=1, traced=True)
            records += continuation
            cut_off = _probes_cut_off(shorter_job, continuation)
        return records

    def _run_repeatedly(self, job: Job, *, times: int, traced: bool) -> list[OrderRecord]:
        """Run a job several times. Every record that has a failure also has bindings."""
        records = [self._run_once(job, traced=traced)]
        for _ in range(times - 1):
            records.append(self._run_once(job))
        if not any(record.failures for record in records):
            return records

        if not traced:
            traced_record = self._run_once(job, traced=True)
            if times == 1 and traced_record.failures:
                records = [traced_record]  # the run without a trace has nothing to add
            else:
                records.insert(0, traced_record)

        # A failure that comes only sometimes has the same bindings as the run that was traced.
        bindings = records[0].bindings
        failed = [index for index, record in enumerate(records) if record.failures]
        for index in failed:
            records[index] = dataclasses.replace(records[index], bindings=bindings)
        records[failed[0]] = self._with_stack(job, records[failed[0]])
        return records

    def _run_once(self, job: Job, *, traced: bool = False, insist: bool = False) -> OrderRecord:
        [record] = self._executor.run(
            job, deadline=self._deadline, traced=traced, insist=insist, cancel=self._cancel
        )
        return record

    def _with_stack(self, job: Job, record: OrderRecord) -> OrderRecord:
        """Repeat a crash whose stack a package's own signal handler has swallowed.

        The first run leaves such handlers alone, since some runtimes need them to work at all.
        """
        *earlier_results, last_result = record.results
        crash = last_result.failure
        if crash is None or crash.outcome != "crash" or crash.stack:
            return record
        if last_result.step.kind in ("start", "exit"):
            return record

        repeated_failures = self._run_once(job, insist=True).failures
        if not repeated_failures:
            return record
        repeated = repeated_failures[-1]
        if repeated.step != crash.step or not repeated.stack:
            return record

        crash = dataclasses.replace(
            crash, stack=repeated.stack, frames=repeated.frames, site=repeated.site
        )
        last_result = dataclasses.replace(last_result, failure=crash)
        return dataclasses.replace(record, results=(*earlier_results, last_result))


def _probes_cut_off(job: Job, records: Sequence[OrderRecord]) -> tuple[Step, ...]:
    """Return the probes that the first failing run did not reach, and that are worth running."""
    failed = [record for record in records if record.failures]
    if not failed:
        return ()
    last = failed[0].results[-1]
    if last.outcome == "timeout" and last.step.kind != "script":
        return ()  # the next built-in probe would probably take as long

    names = [probe.name for probe in job.probes]
    if last.step.name not in names:
        return ()  # the process ended in an import or at its exit
    later_probes = job.probes[names.index(last.step.name) + 1 :]
    # The same decoder would only crash again on the same format.
    return tuple(probe for probe in later_probes if not last.step.decodes_same_format(probe))
