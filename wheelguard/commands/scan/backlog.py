"""Choose the next task for a worker, so that few files are read by more than one worker."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple


class WorkerTask(NamedTuple):
    """An argument for the workers' function."""

    argument: object
    #: The size of each distribution that the task reads. A worker keeps what it has read.
    reads: Mapping[str, int]
    #: The distributions that those require. The task is likely to read them too.
    requires: Collection[str] = ()


class Backlog:
    """The tasks that have not started, each queued for the worker that has read most of it."""

    def __init__(
        self, tasks: Sequence[WorkerTask], has_read: Mapping[int, set[str]], worker_count: int
    ) -> None:
        #: For each worker, the indexes of its tasks, the smallest first.
        self._queues: dict[int | None, deque[int]] = defaultdict(deque)
        readers: Counter[str] = Counter()
        for task in tasks:
            readers.update(task.reads.keys())

        unassigned = {}
        for index in sorted(range(len(tasks)), key=lambda i: sum(tasks[i].reads.values())):
            worker = _best_worker(tasks[index], has_read, readers)
            if worker is None:
                unassigned[index] = tasks[index]
            else:
                self._queues[worker].append(index)
        #: The tasks that suit every worker, in groups that one worker takes. The smallest is first.
        self._groups = _related_groups(unassigned, worker_count)

    @property
    def is_empty(self) -> bool:
        """Whether every task has been taken."""
        return not self._groups and not any(self._queues.values())

    def take_for(self, worker: int | None) -> int:
        """Remove the best task for a worker, and return its index."""
        if not self._queues[worker] and self._groups:
            self._queues[worker].extend(self._groups.pop())
        # The largest task goes first, so that no worker is left alone with it at the end.
        if self._queues[worker]:
            return self._queues[worker].pop()
        # The files of another worker's task must be read again, so take the smallest task.
        return max(self._queues.values(), key=len).popleft()


def _best_worker(
    task: WorkerTask, has_read: Mapping[int, set[str]], readers: Mapping[str, int]
) -> int | None:
    """Return the worker that has read most of what a task needs, if any has read some of it.

    A distribution's size is divided among its ``readers``, because a second worker reads it only
    once for all those tasks. Otherwise one large distribution that is in many pairs would draw
    all its partners to its own worker.
    """
    best_worker = None
    best_saving = 0.0
    for worker, names in has_read.items():
        saving = 0.0
        for name, size in task.reads.items():
            if name in names:
                # A distribution with no native files counts too: its sources have been read.
                saving += (size + 1) / readers[name]
        if saving > best_saving:
            best_worker = worker
            best_saving = saving
    return best_worker


def _related_groups(tasks: Mapping[int, WorkerTask], worker_count: int) -> list[list[int]]:
    """Group each task with the task that reads its largest requirement. Small groups come first."""
    sizes: dict[str, int] = {}
    first_reader: dict[str, int] = {}
    dependents: Counter[str] = Counter()
    for index, task in tasks.items():
        sizes.update(task.reads)
        dependents.update(task.requires)
        for name in task.reads:
            first_reader.setdefault(name, index)
    # A group with more than half of a worker's share would keep the workers from ending together.
    most_dependents = len(tasks) / worker_count / 2

    groups: dict[int, list[int]] = defaultdict(list)
    group_sizes: Counter[int] = Counter()
    for index, task in tasks.items():
        shared = [
            name
            for name in sorted(task.requires)
            if sizes.get(name) and dependents[name] <= most_dependents
        ]
        leader = index
        if shared:
            leader = first_reader[max(shared, key=sizes.__getitem__)]
        groups[leader].append(index)
        group_sizes[leader] += sum(task.reads.values())
    return [groups[leader] for leader in sorted(groups, key=group_sizes.__getitem__)]
