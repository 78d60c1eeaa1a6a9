"""Run the steps of a scan in a pool of forked processes, one for each core."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import queue
import signal
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

from wheelguard.commands.scan.backlog import Backlog, WorkerTask
from wheelguard.errors import WheelguardError
from wheelguard.host.ticker import tickers_paused

Result = TypeVar("Result")

#: Each worker reads the common libraries for itself, so more would gain little.
_MOST_WORKERS = 8

#: In a worker, the function that its tasks call.
_task_function: ContextVar[Callable[[Any], Any]] = ContextVar("task_function")


def usable_cores() -> int:
    """Return how many workers may run."""
    if sys.platform != "linux":
        return 1
    if sys.version_info < (3, 10, 5):
        return 1  # its pool forks further workers after it has started threads
    with tickers_paused():
        if threading.active_count() > 1:
            return 1  # another thread may hold a lock that a forked worker would wait for
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


class Workers(Generic[Result]):
    """Processes that call one function. They inherit its data, and only the results are sent.

    A pool cannot be told which worker is to take a task. But its idle workers wait in a queue, so
    the next task nearly always goes to the worker that has waited longest. Each task is therefore
    submitted only when a worker is idle, and is chosen for that worker.
    """

    def __init__(self, function: Callable[[Any], Result], count: int) -> None:
        self._function = function
        self._count = count
        self._pool: ProcessPoolExecutor | None = None
        self._processes: list[multiprocessing.process.BaseProcess] = []
        #: The ids of the idle workers. The first has waited longest.
        self._idle: deque[int] = deque()
        #: The distributions that each worker has read.
        self._has_read: dict[int, set[str]] = defaultdict(set)

    def start(self) -> bool:
        """Fork the workers. Return False if this system cannot have a pool."""
        try:
            self._pool = ProcessPoolExecutor(
                self._count,
                mp_context=multiprocessing.get_context("fork"),
                initializer=_prepare_worker,
                initargs=(self._function,),
            )
        except (OSError, NotImplementedError):
            return False  # its locks need /dev/shm, which some containers lack

        other_children = multiprocessing.active_children()
        # Until a worker has set its own signal handlers, Ctrl-C would make it print a traceback.
        with tickers_paused(), _signals_blocked():
            try:
                # The first task makes the pool fork all its workers, and then start its threads.
                self._pool.submit(os.getpid)
            finally:
                children = multiprocessing.active_children()
                self._processes = [child for child in children if child not in other_children]
        self._idle.extend(process.pid for process in self._processes if process.pid)
        return True

    def run(self, tasks: Sequence[WorkerTask]) -> Iterator[tuple[int, Result]]:
        """Yield the index and the result of each task, as they are finished."""
        try:
            yield from self._run(tasks)
        except BrokenProcessPool:
            raise WheelguardError(
                "a process of the scan was killed. Memory may have run out, or a library may have "
                "been changed while it was read."
            ) from None

    def close(self) -> None:
        """End the processes, without waiting for the tasks that they are running."""
        if self._pool is None:
            return
        for process in self._processes:
            if process.pid and process.is_alive():
                with contextlib.suppress(ProcessLookupError):
                    os.kill(process.pid, signal.SIGUSR1)  # see _run_task
        self._pool.shutdown(cancel_futures=True)
        # If a fork has failed, the pool has no thread that would end the earlier workers.
        for process in self._processes:
            process.kill()
            process.join()

    def _run(self, tasks: Sequence[WorkerTask]) -> Iterator[tuple[int, Result]]:
        assert self._pool is not None, "start() comes first"
        backlog = Backlog(tasks, self._has_read, self._count)
        running: dict[Future[tuple[int, Result]], int] = {}
        # Unlike concurrent.futures.wait, a queue keeps the order in which the workers became idle.
        finished: queue.SimpleQueue[Future[tuple[int, Result]]] = queue.SimpleQueue()
        while running or not backlog.is_empty:
            while len(running) < self._count and not backlog.is_empty:
                index = backlog.take_for(self._idle.popleft() if self._idle else None)
                future = self._pool.submit(_run_task, tasks[index].argument)
                future.add_done_callback(finished.put)
                running[future] = index

            future = finished.get()
            index = running.pop(future)
            worker, result = future.result()
            self._has_read[worker].update(tasks[index].reads)
            if worker in self._idle:  # it has taken a task that was meant for another worker
                self._idle.remove(worker)
            self._idle.append(worker)
            yield index, result


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


# The functions below run in the workers.


def _prepare_worker(function: Callable[[Any], Any]) -> None:
    _task_function.set(function)
    # The terminal sends these to every process. The parent gets them too, and ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    # When one worker has died, the pool ends the others with SIGTERM.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])


def _exit_with_parent() -> None:
    """End this worker if the scan is killed. The pool would leave it waiting for ever."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _run_task(argument: object) -> tuple[int, Any]:
    """Return this worker's id and a task's result.

    SIGUSR1 ends a worker only inside this function. If a worker died while it sent a result, the
    pool would wait for the rest of that result for ever.
    """
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
    try:
        return os.getpid(), _task_function.get()(argument)
    finally:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
