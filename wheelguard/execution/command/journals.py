"""Keep the files that a command's processes write small, however long it runs."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.execution.command.tracer import Fault, Tracer
from wheelguard.execution.events import Event, read_events
from wheelguard.host.cache import stamp
from wheelguard.host.process_tree.linux import is_alive

#: Of the processes that ended differently, so many are kept.
_MOST_KEPT = 40
_REPEATS = 1 << 16
_NEWS = re.compile(rb"\t(?:binding file |add )[^\n]*\n|\t[^\n]*generating link map\n")


@dataclass
class Journal:
    """The files of one process. A Python that kept the watcher out has only a trace."""

    pid: int
    folder: Path
    trace: Path
    events: list[Event]
    #: What its tracer saw, if it had one.
    status: int | None = None
    fault: Fault | None = None
    waiting_in: tuple[str, ...] = ()
    #: What ``faulthandler`` wrote.
    dump: str = ""
    #: It was running when the command ended or was stopped.
    is_running: bool = False
    #: How many more ended just like it.
    duplicates: int = 0

    @property
    def is_fork(self) -> bool:
        """Whether it began as a copy of its parent."""
        return bool(self.events and self.events[0]["is_fork"])

    @property
    def start(self) -> Event:
        """Its interpreter, command, variables and working folder. Empty if it was not watched."""
        return next(iter(self.all("start")), {})

    def all(self, kind: str) -> list[Event]:
        """Return the events of one kind."""
        return [event for event in self.events if event["event"] == kind]

    def whole_trace(self) -> bytes:
        """Read the loader's trace. After a fork, it starts with what the parent had written."""
        parts = []
        for number, length in enumerate(self.events[0]["inherited"] if self.events else ()):
            with (self.folder / f"trace-{number}").open("rb") as file:
                parts.append(file.read(length).ljust(length))
        return b"".join([*parts, self.trace.read_bytes() if self.trace.exists() else b""])


@dataclass
class Journals:
    """Of processes that loaded the same files and ended alike, only the first is kept."""

    folder: Path
    tracers: dict[int, Tracer] = field(default_factory=dict)
    #: A process that Ctrl-C has just ended counts as still running.
    is_interrupted: bool = False
    _kept: dict[object, Journal] = field(default_factory=dict)
    #: For each trace, how much of it is known to matter, and the lines that were seen there.
    _trimmed: dict[int, tuple[int, set[bytes]]] = field(default_factory=dict)
    _count: int = 0

    def attach(self, pid: int) -> None:
        """Trace a process that has begun its journal. After ``exec`` it begins again."""
        if pid not in self.tracers:
            self.tracers[pid] = Tracer(pid, self.folder / str(pid))

    def resume(self) -> None:
        """Forget a request to stop, since the command has handled it and goes on."""
        self.is_interrupted = False
        for tracer in list(self.tracers.values()):
            tracer.interrupted_at = None
        for key, journal in self._kept.items():
            self._kept[key] = dataclasses.replace(journal, is_running=False)

    def sweep(self) -> None:
        """Archive the processes that have ended, and trim the traces of the others."""
        for pid in self._pids():
            with contextlib.suppress(OSError):
                if is_alive(pid):
                    self._trim(pid)
                else:
                    self._archive(pid)

    def collect(self) -> list[Journal]:
        """Return all journals, as they are now."""
        self.sweep()
        running = (self._read(pid, is_running=True) for pid in self._pids())
        return sorted([*self._kept.values(), *filter(None, running)], key=lambda each: each.pid)

    def _pids(self) -> list[int]:
        names = (name.removeprefix("trace.") for name in os.listdir(self.folder))
        return sorted({int(name) for name in names if name.isdecimal()})

    def _read(self, pid: int, *, is_running: bool) -> Journal | None:
        folder, trace = self.folder / str(pid), self.folder / f"trace.{pid}"
        journal = Journal(pid, folder, trace, [], is_running=is_running)
        if (folder / "events").exists():
            events = read_events(folder / "events")
            begins = [at for at, event in enumerate(events) if event["event"] == "begin"]
            journal.events = events[begins[-1] :] if begins else []
            journal.dump = (folder / "stacks").read_text(errors="replace")
        if tracer := self.tracers.get(pid):
            if not is_running:
                tracer.thread.join(1)
            journal.status, journal.fault = tracer.status, tracer.fault
            journal.waiting_in = tracer.waiting_in
            journal.is_running |= tracer.was_interrupted and self.is_interrupted
        if journal.all("start"):
            return journal
        journal.events = []
        return journal if trace.exists() and b"`Py" in trace.read_bytes() else None

    def _archive(self, pid: int) -> None:
        """Keep a journal under another name, since a later process may get the same id."""
        journal = self._read(pid, is_running=False)
        self.tracers.pop(pid, None)
        self._trimmed.pop(pid, None)
        key = journal and _likeness(journal)
        if key in self._kept:
            self._kept[key].duplicates += 1
        elif journal:
            self._count += 1
            folder = self.folder / f"ended-{self._count}"
            journal.folder.mkdir(exist_ok=True)
            journal.folder = journal.folder.rename(folder)
            if journal.trace.exists():
                journal.trace.rename(folder / "trace")
            journal.trace = folder / "trace"
            self._kept[key] = journal
            if len(self._kept) > _MOST_KEPT:  # the oldest that ended well, or else the oldest
                dropped = min(self._kept, key=lambda key: bool(self._kept[key].status))
                shutil.rmtree(self._kept.pop(dropped).folder)
        shutil.rmtree(self.folder / str(pid), ignore_errors=True)
        (self.folder / f"trace.{pid}").unlink(missing_ok=True)

    def _trim(self, pid: int) -> None:
        """Cut a long run of repeats off a trace: each ``dlsym`` and ``dlopen`` is traced anew."""
        trace, events = self.folder / f"trace.{pid}", self.folder / f"{pid}/events"
        start, seen = self._trimmed.get(pid, (0, set()))
        size = trace.stat().st_size
        if size - start < _REPEATS:
            return
        version = stamp(str(events))
        if told := read_events(events) if version else []:
            # an event knows its place in the trace, which therefore has to stay
            inherited = [each["inherited"] for each in told if each["event"] == "begin"][-1]
            start = max(start, told[-1].get("time", 0) - sum(inherited))
        with trace.open("r+b", buffering=0) as file:
            file.seek(start)
            tail, kept = file.readall(), 0
            for line in _NEWS.finditer(tail):
                if line[0] not in seen:
                    seen.add(line[0])
                    kept = line.end()
            # What came meanwhile is checked too, so that only a moment's lines are at risk.
            if (
                len(tail) - kept >= _REPEATS
                and stamp(str(events)) == version
                and seen.issuperset(_NEWS.findall(file.readall()))
            ):
                file.truncate(start + kept)
        self._trimmed[pid] = start + kept, seen


def _likeness(journal: Journal) -> object:
    if not journal.events:
        return tuple(re.findall(rb"calling init: .*", journal.whole_trace()))
    keys = ("executable", "file", "is_global", "status", "waiting")
    told = [
        [*map(event.get, keys), *(frames for _, frames in event.get("chain", ()))]
        for event in journal.events
    ]
    is_stuck = journal.is_running and journal.pid
    return repr(told), journal.status or 0, journal.fault and journal.fault.files, is_stuck
