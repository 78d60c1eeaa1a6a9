"""Do the slow parts of the analysis while the command starts, when it hardly uses a second core.

Nothing that is found here goes into the report. It only fills the caches from which the analysis
takes its answers once the command has ended.
"""

from __future__ import annotations

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wheelguard.analysis.pipeline import Analysis
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.process_environments import ProcessEnvironments
from wheelguard.execution.events import EventLog, read_events
from wheelguard.execution.records import CommandRecord, ObservedRecord
from wheelguard.loader.search import LibrarySearch

logger = logging.getLogger(__name__)

_ROUNDS = 60
_PAUSE_SECONDS = 0.25


class ReadAhead:
    """Reads what the command's first process loads, and knows whether that still holds."""

    def __init__(self, environments: ProcessEnvironments, analysis: Analysis) -> None:
        self._environments = environments
        self._analysis = analysis
        self._readings: dict[LibrarySearch, _EarlyReading] = {}

    def run(self, journal_folder: Path, has_ended: threading.Event) -> None:
        """Follow the command's first process until the command has ended, or has long started."""
        sizes: dict[Path, int] = {}
        for _ in range(_ROUNDS):
            # Workers mostly load the same again, and they come when the cores are busy.
            events_file = _events_of_first_process(journal_folder)
            try:
                if events_file and not has_ended.is_set():
                    size = events_file.stat().st_size
                    if size != sizes.get(events_file):
                        sizes[events_file] = size
                        self._read(events_file, has_ended)
            except (OSError, WheelguardError):
                pass  # The process may have just ended. The analysis reports any lasting problem.
            if has_ended.wait(_PAUSE_SECONDS):
                return

    def still_holds(self, records: Sequence[CommandRecord]) -> bool:
        """Say whether the analysis of some records gets the answers that a new reading gives."""
        for search, reading in self._readings.items():
            own_records = [record for record in records if record.search is search]
            if own_records and (reason := reading.reason_to_discard(own_records)):
                logger.debug("what was read while the command ran is read again: %s", reason)
                return False
        return True

    def _read(self, events_file: Path, has_ended: threading.Event) -> None:
        journal = Journal(
            pid=0,
            folder=events_file.parent,
            trace=events_file.with_name("no trace"),
            events=read_events(events_file),
        )
        opened_files = [event["file"] for event in journal.all("open")]
        if not opened_files:
            return

        environment, search = self._environments.of(journal)
        if search not in self._readings:
            self._readings[search] = _EarlyReading(environment, search, self._analysis)
        reading = self._readings[search]
        for dist in environment.site.owners_with_dependencies(opened_files):
            if has_ended.is_set():
                return
            reading.read_libraries(dist)

        log = EventLog(journal.events, environment, journal.start.get("cwd", "."))
        for dist, modules in _imports_by_distribution(log).items():
            if has_ended.is_set():
                return
            reading.account_for(dist, modules)


class _EarlyReading:
    """What has been read of one environment before the command ended."""

    def __init__(self, environment: Environment, search: LibrarySearch, analysis: Analysis) -> None:
        self._environment = environment
        self._search = search
        self._analysis = analysis
        self._site = environment.site
        self._site.tracks_all_sources = True
        self._system_state = self._site.linux.state()
        #: The files that have been read or looked for, each with its stamp from just before.
        self._stamps: dict[str, str] = {}
        self._accounted: dict[Dist, set[str]] = {}
        #: What has gone wrong with the reading, if anything.
        self._problem: str | None = None

    def read_libraries(self, dist: Dist) -> None:
        self._search.catalog.files(dist)  # the catalog keeps what it reads
        self._stamps = dict(self._site.seen)

    def account_for(self, dist: Dist, modules: set[str]) -> None:
        """Work out what a distribution cannot load, and which imports need that."""
        if self._problem or self._accounted.get(dist) == modules:
            return
        self._accounted[dist] = modules
        record = ObservedRecord(
            targets=dict.fromkeys(sorted(modules), dist),
            search=self._search,
            environment=self._environment,
            results=(),
        )
        unreadable_before = len(self._search.catalog.unreadable)
        try:
            self._analysis.prepare_accounting(record)
        except Exception as error:
            # The analysis starts afresh, and reports the problem if it comes again.
            self._problem = repr(error)
        # A report lists every unreadable file, and the analysis may never ask for this one.
        if len(self._search.catalog.unreadable) > unreadable_before:
            self._problem = "a file could not be read"
        self._stamps = dict(self._site.seen)

    def reason_to_discard(self, records: Sequence[CommandRecord]) -> str | None:
        """Say why the reading does not hold for this environment's processes, or return None."""
        if self._problem:
            return self._problem
        # The accounting takes the variables of the first process that has a trace.
        traced = [record.environment for record in records if record.bindings]
        if traced and traced[0] and traced[0].variables != self._environment.variables:
            return "the variables are different"
        # The command may have installed a library, or have built or edited a package's file.
        if self._site.linux.state() != self._system_state:
            return "the loader's configuration has changed"
        # The stamps are of resolved paths, and so do not show that a link has been replaced.
        if folder := self._site.redirected_folder():
            return f"{folder} leads to another folder"
        for path, stamp in self._stamps.items():
            if self._site.current_stamp(path) != stamp:
                return f"{path} has changed"
            # Only the traces show that a file is the user's own. It was read as the system's.
            owner = self._site.owner(path)
            if owner and owner.kind == "user":
                return f"{path} is the user's own"
        return None


def _events_of_first_process(folder: Path) -> Path | None:
    files = folder.glob("[0-9]*/events")
    return min(files, key=lambda file: int(file.parent.name), default=None)


def _imports_by_distribution(log: EventLog) -> dict[Dist, set[str]]:
    """Return the modules under whose import native code has been loaded so far."""
    imports = defaultdict(set)
    for target in log.targets:
        if target and target.dist:
            imports[target.dist].add(target.name)
    return imports
