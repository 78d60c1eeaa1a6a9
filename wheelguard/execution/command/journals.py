"""Collect the files that a command's processes write, and keep them few however long it runs."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheelguard.execution.command.trace_trimming import TraceTrimmer
from wheelguard.execution.command.tracer import Fault, SignalTracer
from wheelguard.execution.events import Event, read_events
from wheelguard.execution.stuck_forks import ForkWatcher, StuckFork
from wheelguard.host.process_tree.linux import is_alive

#: Of the processes that ended differently, at most this many are kept.
_MOST_KEPT = 40
#: The fields of an event in which two processes must agree to count as duplicates.
_COMPARED_FIELDS = ("executable", "file", "is_global", "status", "waiting")
#: A symbol of Python's C API, as the loader's trace quotes it.
_PYTHON_SYMBOL = b"`Py"


@dataclass
class Journal:
    """The files of one process. A Python that kept the watcher out has only a trace."""

    pid: int
    folder: Path
    trace: Path
    events: list[Event]
    #: What the process's tracer saw, if it had one.
    status: int | None = None
    fault: Fault | None = None
    waiting_in: tuple[str, ...] = ()
    #: Set for a fork that hung for lack of its parent's threads.
    stuck: StuckFork | None = None
    #: What ``faulthandler`` wrote.
    dump: str = ""
    #: The process was running when the command ended or was stopped.
    is_running: bool = False
    #: How many other processes did the same and ended in the same way.
    duplicates: int = 0

    @property
    def is_fork(self) -> bool:
        """Whether the process began as a copy of its parent."""
        return bool(self.events and self.events[0]["is_fork"])

    @property
    def parent_pid(self) -> int | None:
        """The id of the process's parent, or None if the process was not watched."""
        return self.events[0]["parent"] if self.events else None

    @property
    def start(self) -> Event:
        """The event with the interpreter, command, variables and folder. Empty if not watched."""
        starts = self.all("start")
        return starts[0] if starts else {}

    def all(self, kind: str) -> list[Event]:
        """Return the events of one kind."""
        return [event for event in self.events if event["event"] == kind]

    def whole_trace(self) -> bytes:
        """Read the loader's trace. After a fork, it starts with what the parent had written."""
        inherited_lengths = self.events[0]["inherited"] if self.events else []
        parts = []
        for number, length in enumerate(inherited_lengths):
            with (self.folder / f"trace-{number}").open("rb") as file:
                # The parent's trace may have been trimmed since. Padding keeps the later offsets.
                parts.append(file.read(length).ljust(length))
        if self.trace.exists():
            parts.append(self.trace.read_bytes())
        return b"".join(parts)


@dataclass
class JournalStore:
    """The journals of one run of a command.

    Of processes that loaded the same files and ended alike, only the first is kept.
    """

    folder: Path
    tracers: dict[int, SignalTracer] = field(default_factory=dict)
    #: While this is set, a process that Ctrl-C has just ended counts as still running.
    is_interrupted: bool = False
    #: The journals of ended processes by their duplicate keys, the oldest first.
    _archived: dict[Hashable, Journal] = field(default_factory=dict)
    _archive_count: int = 0
    _trimmers: dict[int, TraceTrimmer] = field(default_factory=dict)
    _forks: ForkWatcher = field(default_factory=ForkWatcher)

    def attach(self, pid: int) -> None:
        """Trace a process that has begun its journal. After ``exec`` a process begins again."""
        if pid not in self.tracers:
            self.tracers[pid] = SignalTracer(pid, self._folder_of(pid))

    def resume(self) -> None:
        """Forget a request to stop, since the command has handled it and goes on."""
        self.is_interrupted = False
        for tracer in list(self.tracers.values()):  # another thread may attach a tracer meanwhile
            tracer.interrupted_at = None
        for key, journal in self._archived.items():
            self._archived[key] = dataclasses.replace(journal, is_running=False)

    def look_at_forks(self) -> None:
        """Look for forks that hang, if it is time for that."""
        if self._forks.is_due:
            self._forks.look(list(self.tracers))

    def sweep(self) -> None:
        """Archive the processes that have ended, and trim the traces of the others."""
        for pid in self._unarchived_pids():
            # A process may not have made all its files yet. The next sweep tries again.
            with contextlib.suppress(OSError):
                if is_alive(pid):
                    self._trim(pid)
                else:
                    self._archive(pid)

    def collect(self) -> list[Journal]:
        """Return all journals as they are now, in the order of their process ids."""
        self.sweep()
        journals = list(self._archived.values())
        for pid in self._unarchived_pids():
            journal = self._read(pid, is_running=True)
            if journal is not None:
                journals.append(journal)
        return sorted(journals, key=lambda journal: journal.pid)

    def _folder_of(self, pid: int) -> Path:
        return self.folder / str(pid)

    def _trace_of(self, pid: int) -> Path:
        return self.folder / f"trace.{pid}"

    def _unarchived_pids(self) -> list[int]:
        names = {name.removeprefix("trace.") for name in os.listdir(self.folder)}
        return sorted(int(name) for name in names if name.isdecimal())

    def _read(self, pid: int, *, is_running: bool) -> Journal | None:
        """Read the journal of a process. Return None if the process is no Python."""
        journal = Journal(
            pid=pid,
            folder=self._folder_of(pid),
            trace=self._trace_of(pid),
            events=[],
            is_running=is_running,
        )
        events_file = journal.folder / "events"
        if events_file.exists():
            journal.events = _since_last_begin(read_events(events_file))
            journal.dump = (journal.folder / "stacks").read_text(errors="replace")
        self._add_tracer_results(journal)
        # A process that has ended by itself has not hung.
        if journal.is_running or not journal.all("exit"):
            journal.stuck = self._forks.stuck.get(pid)
        if journal.start:
            return journal

        journal.events = []
        is_python = journal.trace.exists() and _PYTHON_SYMBOL in journal.trace.read_bytes()
        return journal if is_python else None

    def _add_tracer_results(self, journal: Journal) -> None:
        tracer = self.tracers.get(journal.pid)
        if tracer is None:
            return
        if not journal.is_running:
            tracer.wait_for_status()
        journal.status = tracer.status
        journal.fault = tracer.fault
        journal.waiting_in = tracer.waiting_in
        if self.is_interrupted and tracer.was_interrupted:
            journal.is_running = True

    def _archive(self, pid: int) -> None:
        """Move the files of an ended process away, since a later process may get the same id."""
        journal = self._read(pid, is_running=False)
        self.tracers.pop(pid, None)
        self._trimmers.pop(pid, None)
        self._forks.stuck.pop(pid, None)
        if journal is not None:
            self._keep(journal)
        shutil.rmtree(self._folder_of(pid), ignore_errors=True)
        self._trace_of(pid).unlink(missing_ok=True)

    def _keep(self, journal: Journal) -> None:
        key = _duplicate_key(journal)
        if key in self._archived:
            self._archived[key].duplicates += 1
            return

        self._archive_count += 1
        _move_files(journal, self.folder / f"ended-{self._archive_count}")
        self._archived[key] = journal
        if len(self._archived) > _MOST_KEPT:
            self._drop_one()

    def _drop_one(self) -> None:
        """Delete the oldest journal whose process ended well, or else the oldest of all."""
        ended_well = [key for key, journal in self._archived.items() if not journal.status]
        oldest = ended_well[0] if ended_well else next(iter(self._archived))
        shutil.rmtree(self._archived.pop(oldest).folder)

    def _trim(self, pid: int) -> None:
        if pid not in self._trimmers:
            self._trimmers[pid] = TraceTrimmer(self._trace_of(pid), self._folder_of(pid) / "events")
        self._trimmers[pid].trim()


def _since_last_begin(events: list[Event]) -> list[Event]:
    """Return the events of the last program. After ``exec``, a process uses the same file."""
    begins = [index for index, event in enumerate(events) if event["event"] == "begin"]
    return events[begins[-1] :] if begins else []


def _move_files(journal: Journal, destination: Path) -> None:
    journal.folder.mkdir(exist_ok=True)  # a process that was not watched has made no folder
    journal.folder = journal.folder.rename(destination)
    if journal.trace.exists():
        journal.trace.rename(destination / "trace")
    journal.trace = destination / "trace"


class _ProcessSummary(NamedTuple):
    """What a watched process did and how it ended, without ids and times."""

    events: str
    status: int
    fault_files: tuple[str, ...] | None
    stuck_in: str | None
    #: A process that counts as running has a stack of its own to show, so it is no duplicate.
    running_pid: int | None


def _duplicate_key(journal: Journal) -> Hashable:
    """Return a value that is equal for processes that loaded the same files and ended alike."""
    if not journal.events:
        return tuple(re.findall(rb"calling init: .*", journal.whole_trace()))

    summaries = []
    for event in journal.events:
        fields = [event.get(name) for name in _COMPARED_FIELDS]
        tracebacks = [frames for _, frames in event.get("chain", ())]
        summaries.append((fields, tracebacks))
    return _ProcessSummary(
        events=repr(summaries),  # the lists in it cannot be hashed
        status=journal.status or 0,
        fault_files=journal.fault.files if journal.fault else None,
        stuck_in=journal.stuck.file if journal.stuck else None,
        running_pid=journal.pid if journal.is_running else None,
    )
