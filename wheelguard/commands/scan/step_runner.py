"""Run the steps of one group: from the cache, in workers, or in this process."""

from __future__ import annotations

import contextlib
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from wheelguard.commands.scan.report_cache import CacheFile
from wheelguard.commands.scan.steps import Steps
from wheelguard.commands.scan.workers import Task, Workers, usable_cores
from wheelguard.environment.distribution import Dist
from wheelguard.environment.site_state import SiteState, digest
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.host import progress
from wheelguard.host.memo import tracking_inputs
from wheelguard.model import Skipped

Result = TypeVar("Result")
#: With fewer steps, workers would mostly read the same files twice.
_LEAST_STEPS_FOR_A_WORKER = 3


class Call(NamedTuple):
    """A method of :class:`Steps`, its arguments, and the distributions that it will read."""

    method: Callable[..., Any]
    arguments: tuple[Any, ...]
    dists: Sequence[Dist]


@dataclass(frozen=True)
class _Done:
    """A step's result, with the state of every input that the step has used."""

    result: Any
    inputs: dict[str, str]
    unreadable: dict[str, Skipped]


class StepRunner:
    """Runs only the steps whose inputs have changed since the cache was written."""

    def __init__(self, steps: Steps, cache: CacheFile | None) -> None:
        self.unreadable: dict[str, Skipped] = {}
        self._steps, self._cache = steps, cache
        self._state = functools.cache(
            SiteState(steps.site, cache.stamps).of if cache else steps.site.stamp
        )
        content = cache.load() if cache else None
        self._old: dict[str, _Done] = pickle.loads(content) if content else {}
        self._new: dict[str, _Done] = {}
        self._workers: Workers[_Done] | None = None

    def run(self, title: str, calls: Sequence[Call]) -> list[Any]:
        """Return the result of each call."""
        keys = [digest((call.method.__name__, call.arguments)) for call in calls]
        self._new.update((key, self._old[key]) for key in keys if self._is_current(key))
        due = [(key, call) for key, call in zip(keys, calls, strict=True) if key not in self._new]
        progress.show(title, 0, len(due))
        for count, (at, done) in enumerate(self._results([call for _, call in due]), 1):
            self._new[due[at][0]] = done
            progress.show(title, count, len(due))
        site, inputs = self._steps.site, dict[str, str]()
        for done in map(self._new.__getitem__, keys):
            self.unreadable.update(done.unreadable)
            inputs.update(done.inputs)
        outside = (path for path in inputs if path[0] == "/" and not site.owner(path))
        site.seen.update({path: inputs[path] for path in outside if path not in site.seen})
        return [self._new[key].result for key in keys]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """End the workers afterwards, and save the results if all went well."""
        try:
            yield
        finally:
            if self._workers:
                self._workers.close()
        if self._cache and any(done is not self._old.get(key) for key, done in self._new.items()):
            self._cache.store(pickle.dumps(self._new))

    def _is_current(self, key: str) -> bool:
        done = self._old.get(key)
        return done is not None and [*map(self._state, done.inputs)] == [*done.inputs.values()]

    def _results(self, calls: Sequence[Call]) -> Iterator[tuple[int, _Done]]:
        count = min(usable_cores(), len(calls) // _LEAST_STEPS_FOR_A_WORKER)
        dists = dict.fromkeys(dist for call in calls for dist in call.dists)
        sizes = {dist: self._steps.catalog.size_of(dist) for dist in dists}
        # If one distribution is most of the work, workers would wait for it or read it again.
        is_even = 2 * max(sizes.values(), default=0) <= sum(sizes.values())
        if count > 1 and is_even and not self._workers:
            self._workers = Workers(self._do, count)
        if self._workers:
            tasks = [Task(call[:2], {d.name: sizes[d] for d in call.dists}) for call in calls]
            yield from self._workers.run(tasks)
            return
        with self._steps.catalog.reading_ahead(list(dists)):
            yield from enumerate(self._do(call[:2]) for call in calls)

    def _do(self, call: tuple[Callable[..., Any], tuple[Any, ...]]) -> _Done:
        catalog = self._steps.catalog
        with tracking_inputs() as inputs:
            result = call[0](self._steps, *call[1])
        damaged = catalog.site.damaged if isinstance(catalog.site, WheelSite) else {}
        for path, reason in list(damaged.items()):  # a source that was not read may hide a load
            catalog.mark_unreadable(path, reason)
        unreadable = {k: v for k, v in list(catalog.unreadable.items()) if k in inputs or damaged}
        return _Done(result, {each: self._state(each) for each in inputs}, unreadable)
