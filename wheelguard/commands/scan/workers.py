"""Run the steps of a scan in forked processes, one for each core."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from multiprocessing.connection import Connection, wait
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

from wheelguard.errors import WheelguardError

Result = TypeVar("Result")
#: Each worker reads the common libraries for itself, so more would gain little.
_MOST_WORKERS = 8


class Task(NamedTuple):
    """An argument for the workers' function."""

    argument: Any
    #: The amount of reading that it needs, by what is read. A worker keeps what it has read.
    reads: dict[Hashable, int]


def usable_cores() -> int:
    """Return how many workers may run. A process that has threads cannot be forked safely."""
    if sys.platform != "linux" or threading.active_count() > 1:
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_WORKERS)


class Workers(Generic[Result]):
    """Processes that call one function. They inherit its data, and only the results are sent."""

    def __init__(self, function: Callable[[Any], Result], count: int) -> None:
        #: The connection to each worker, and its process id.
        self._pids: dict[Connection, int] = {}
        self._has_read: dict[Connection, set[Hashable]] = {}
        for _ in range(count):
            ours, theirs = multiprocessing.Pipe()
            if not (pid := os.fork()):
                _serve(function, theirs, [ours, *self._pids])
            theirs.close()
            self._pids[ours], self._has_read[ours] = pid, set()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Result]]:
        """Yield the index and the result of each task, as they are finished."""
        pending = sorted(range(len(tasks)), key=lambda at: sum(tasks[at].reads.values()))
        queues: dict[Connection | None, list[int]] = {None: [], **{w: [] for w in self._pids}}
        for at in pending:
            queues[self._best_for(tasks[at])].append(at)
        busy: dict[Connection, int] = {}
        while busy or any(queues.values()):
            for worker in self._pids.keys() - busy.keys():
                # Its own largest task, or else the task that is cheapest to take from another.
                if queue := queues[worker] or queues[None] or max(queues.values(), key=len):
                    is_own = queue is queues[worker] or queue is queues[None]
                    task = tasks[busy.setdefault(worker, queue.pop(-1 if is_own else 0))]
                    self._has_read[worker].update(task.reads)
                    worker.send(task.argument)
            ready = wait(list(busy))
            yield from [(busy.pop(each), _receive(each)) for each in list(busy) if each in ready]

    def close(self) -> None:
        """End the processes."""
        for worker, pid in self._pids.items():
            worker.close()
            os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored
                os.waitpid(pid, 0)

    def _best_for(self, task: Task) -> Connection | None:
        def saving(worker: Connection) -> int:
            return sum(
                size + 1 for key, size in task.reads.items() if key in self._has_read[worker]
            )

        best = max(self._pids, key=saving)
        return best if saving(best) else None


def _serve(function: Callable[[Any], Any], pipe: Connection, unused: list[Connection]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends its workers
        for each in unused:
            each.close()
        while True:
            argument = pipe.recv()
            try:
                pipe.send((function(argument), None))
            except (WheelguardError, OSError) as error:
                pipe.send((None, error))
            except Exception:
                pipe.send((None, RuntimeError(traceback.format_exc())))
    finally:
        os._exit(0)


def _receive(worker: Connection) -> Any:
    try:
        result, error = worker.recv()
    except (EOFError, ConnectionError):
        raise WheelguardError(
            "a process of the scan was killed. Memory may have run out, or a library may have "
            "been changed while it was read."
        ) from None
    if error:
        raise error
    return result
