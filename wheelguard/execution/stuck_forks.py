"""Notice a forked process that waits in a file whose threads stayed behind in its parent.

This looks from outside, at intervals, so a fork costs the program nothing. A program often kills
such a worker before it fails itself, so one look at the end would come too late.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelguard.execution.wait_location import SleepingPlace, WaitLocator, is_python, sleeping_place
from wheelguard.host.proc_files import read_proc

_LOOK_SECONDS = 0.2
#: The kernel's flag for a process that was forked, and has not executed another program.
_PF_FORKNOEXEC = 0x40
# Positions in /proc/PID/stat, counted after the program's name.
_PARENT_FIELD = 1
_FLAGS_FIELD = 6
_START_TIME_FIELD = 19


@dataclass
class StuckFork:
    """A forked process that waits for threads that it does not have."""

    pid: int
    #: The process that has the threads: the parent, or an earlier ancestor.
    ancestor: int
    #: The path as the kernel gives it, with all links followed.
    file: str
    #: The steps of an import order during which the process was seen to wait.
    steps: set[int] = field(default_factory=set)
    #: The process was still there at the end of the import order.
    is_left_over: bool = False


class _Task(NamedTuple):
    """What the kernel says about a process or a thread."""

    parent: int
    is_fork: bool
    #: Sorts tasks by their start. The clock is coarse, so the id decides within one tick.
    birth: tuple[int, int]


@dataclass
class _Sleep:
    """A place at which a process was found asleep, and at how many looks in a row."""

    place: SleepingPlace
    looks: int = 0


class ForkWatcher:
    """Watches the processes of one run."""

    def __init__(self) -> None:
        #: By process id. An entry stays when its process ends, but not when that goes on.
        self.stuck: dict[int, StuckFork] = {}
        self._sleeps: dict[int, _Sleep] = {}
        self._next_look = time.monotonic() + _LOOK_SECONDS

    @property
    def is_due(self) -> bool:
        """Whether it is time for the next look."""
        return time.monotonic() >= self._next_look

    def look(self, pids: list[int], step: int = 0) -> None:
        """Look at the processes that are alive now."""
        self._next_look = time.monotonic() + _LOOK_SECONDS
        self._sleeps = {pid: self._sleeps[pid] for pid in pids if pid in self._sleeps}
        for pid in pids:
            # The process may end at any moment, and the system may forbid reading its memory.
            with contextlib.suppress(OSError):
                self._look_at(pid, step)

    def note_left_overs(self) -> None:
        """Record which of the waiting processes are still there."""
        for fork in self.stuck.values():
            fork.is_left_over = sleeping_place(fork.pid, fork.pid) is not None

    def _look_at(self, pid: int, step: int) -> None:
        place = sleeping_place(pid, pid)
        if place is None:
            # A wait with a time limit wakes now and then, so this does not end a sleep.
            return
        sleep = self._sleeps.get(pid)
        if sleep is None or sleep.place != place:
            self._sleeps[pid] = _Sleep(place, looks=1)
            self.stuck.pop(pid, None)
            return

        sleep.looks += 1
        # The parent's threads may be busy now, so the search is repeated, ever more rarely.
        is_power_of_two = sleep.looks.bit_count() == 1
        if pid not in self.stuck and is_power_of_two and (found := _examine(pid, place)):
            self.stuck[pid] = found
        if pid in self.stuck:
            self.stuck[pid].steps.add(step)


def descendants(pid: int) -> list[int]:
    """List the processes below one process, whichever of its threads has started them."""
    family = [pid]
    for member in family:  # the list grows during the loop
        for thread in _threads(member):
            children = read_proc(member, f"task/{thread}/children").split()
            family.extend(int(child) for child in children)
    return family[1:]


def _examine(pid: int, place: SleepingPlace) -> StuckFork | None:
    """Say whether a process that keeps sleeping lacks the threads of the file that it waits in."""
    task = _read_task(pid, pid)
    if task is None or not task.is_fork:
        return None
    file = WaitLocator(pid).file_of(place)
    if file is None or is_python(file):
        return None
    # A library that is prepared for a fork starts new threads. Those may be at work, anywhere.
    if any(found in (file, None) for found in _files_of_threads(pid)):
        return None

    while task is not None and task.is_fork:
        if file in _files_of_threads(task.parent, born_before=task.birth):
            return StuckFork(pid, ancestor=task.parent, file=file)
        task = _read_task(task.parent, task.parent)
    return None


def _files_of_threads(pid: int, born_before: tuple[int, int] | None = None) -> Iterator[str | None]:
    """Yield the file in which each thread but the main thread waits, or None if it runs."""
    locator = WaitLocator(pid)
    for thread in _threads(pid):
        task = _read_task(pid, thread)
        if thread == pid or task is None:
            continue
        if born_before is None or task.birth < born_before:
            place = sleeping_place(pid, thread)
            yield locator.file_of(place) if place else None


def _threads(pid: int) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def _read_task(pid: int, thread: int) -> _Task | None:
    # The program's name is in parentheses, and may have any character.
    fields = read_proc(pid, f"task/{thread}/stat").rpartition(")")[2].split()
    if len(fields) <= _START_TIME_FIELD:
        return None
    return _Task(
        parent=int(fields[_PARENT_FIELD]),
        is_fork=bool(int(fields[_FLAGS_FIELD]) & _PF_FORKNOEXEC),
        birth=(int(fields[_START_TIME_FIELD]), thread),
    )
