"""Run the steps of one group: from the cache, in workers, or in this process."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wheelguard.commands.scan.backlog import WorkerTask
from wheelguard.commands.scan.cache_file import CacheFile
from wheelguard.commands.scan.step_cache import CachedSteps, FinishedStep
from wheelguard.commands.scan.steps import GroupSteps
from wheelguard.commands.scan.workers import Workers, usable_cores
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.environment.site_state import SiteState, digest, with_owners_for_files
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.host import progress
from wheelguard.host.memo import tracking_inputs
from wheelguard.inventory.catalog import skipped_file
from wheelguard.model import Skipped

#: With fewer steps, workers would mostly read the same files twice.
_LEAST_STEPS_FOR_A_WORKER = 3


class StepCall(NamedTuple):
    """A method of :class:`GroupSteps`, its arguments, and the distributions that it will read."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...]
    dists: Sequence[Dist] = ()


class StepRunner:
    """Runs only the steps whose inputs have changed since the cache was written."""

    def __init__(self, steps: GroupSteps, cache: CacheFile | None) -> None:
        #: The files that the steps could not read.
        self.unreadable: dict[str, Skipped] = {}
        #: The stamp of each file of no distribution that the steps have used.
        self.outside_stamps: dict[str, str] = {}
        self._steps = steps
        self._cache = cache
        self._state_of = functools.cache(
            SiteState(steps.site, cache.stamps).of if cache else steps.site.stamp
        )
        self._cached = CachedSteps(cache, self._state_of)
        #: The steps of this scan, by the digests of their calls.
        self._finished: dict[str, FinishedStep] = {}
        self._has_news = False
        #: Without a cache, the inputs that a step of this process has named already.
        self._named_inputs: set[str] = set()
        self._workers: Workers[FinishedStep] | None = None

    def run(self, title: str, calls: Sequence[StepCall]) -> list[Any]:
        """Return the result of each call."""
        keys = [digest((call.method.__name__, call.arguments)) for call in calls]
        due_keys = []
        due_calls = []
        for key, call in zip(keys, calls, strict=True):
            step = self._finished.get(key) or self._cached.get(key, call.method)
            if step:
                self._finished[key] = step
            else:
                due_keys.append(key)
                due_calls.append(call)

        progress.show(title, 0, len(due_calls))
        for count, (index, step) in enumerate(self._run_calls(due_calls), start=1):
            self._finished[due_keys[index]] = step
            self._has_news = True
            progress.show(title, count, len(due_calls))

        finished = [self._finished[key] for key in keys]
        for step in finished:
            self.unreadable.update(step.unreadable)
        self._record_outside_files(finished)
        return [step.result for step in finished]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """End the workers afterwards, and save the results if all went well."""
        try:
            yield
        finally:
            if self._workers:
                self._workers.close()
        if self._cache and self._has_news:
            self._cache.store(lambda: self._cached.updated(self._finished))

    def _record_outside_files(self, finished: Sequence[FinishedStep]) -> None:
        """Keep the stamps of the inputs that are in no distribution, such as system libraries."""
        inputs: dict[str, str] = {}
        for step in finished:
            inputs.update(step.inputs)
        site = self._steps.site
        for name, state in inputs.items():
            if name.startswith("/") and not site.owner(name):
                self.outside_stamps.setdefault(name, state)

    def _run_calls(self, calls: Sequence[StepCall]) -> Iterator[tuple[int, FinishedStep]]:
        """Yield the index and the outcome of each call, as they are finished."""
        catalog = self._steps.catalog
        sizes: dict[Dist, int] = {}
        for call in calls:
            for dist in call.dists:
                if dist not in sizes:
                    sizes[dist] = catalog.size_of(dist)

        if self._workers is None:
            # A call that reads no distribution is too quick to be a reason for workers.
            count = _worthwhile_workers(len([call for call in calls if call.dists]), sizes)
            if count > 1:
                self._workers = Workers(self._run_call, count)
                if not self._workers.start():
                    self._workers = None

        if self._workers:
            yield from self._workers.run([_as_task(call, sizes) for call in calls])
        else:
            with catalog.reading_ahead(list(sizes)):
                for index, call in enumerate(calls):
                    yield index, self._run_call(call)

    def _run_call(self, call: StepCall) -> FinishedStep:
        catalog = self._steps.catalog
        with tracking_inputs() as inputs:
            result = call.method(self._steps, *call.arguments)

        damaged = _damaged_members(catalog.site)
        unreadable = catalog.unreadable.copy()  # the threads that read ahead may add to it
        if damaged:
            # The catalog knows only native files, but a source that was not read may hide a load.
            unreadable = {**damaged, **unreadable}
        else:
            unreadable = {path: skipped for path, skipped in unreadable.items() if path in inputs}
        if self._cache is None:
            # Only the union of all inputs matters then, and to send them from a worker takes time.
            inputs -= self._named_inputs
            self._named_inputs |= inputs
        states = {
            name: self._state_of(name) for name in with_owners_for_files(inputs, catalog.site)
        }
        return FinishedStep(method=call.method, result=result, inputs=states, unreadable=unreadable)


def _damaged_members(site: Site) -> dict[str, Skipped]:
    """Return, by their paths, the files that could not be unpacked from a site's wheels."""
    if not isinstance(site, WheelSite):
        return {}
    damaged = site.damaged.copy()  # the threads that read ahead may add to it
    return {path: skipped_file(site, path, reason) for path, reason in damaged.items()}


def _worthwhile_workers(call_count: int, sizes: Mapping[Dist, int]) -> int:
    """Return how many workers would speed up some calls, which read distributions of ``sizes``."""
    # If one distribution is most of the work, workers would wait for it or read it again.
    if max(sizes.values(), default=0) > sum(sizes.values()) / 2:
        return 1
    return min(usable_cores(), call_count // _LEAST_STEPS_FOR_A_WORKER)


def _as_task(call: StepCall, sizes: Mapping[Dist, int]) -> WorkerTask:
    # The worker has inherited the distributions, so they are not sent.
    argument = StepCall(call.method, call.arguments)
    reads = {}
    requires: set[str] = set()
    for dist in call.dists:
        reads[dist.name] = sizes[dist]
        requires.update(dist.requires)
    return WorkerTask(argument, reads=reads, requires=requires)
