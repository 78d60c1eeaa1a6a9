"""Turn a run of the user's command into one record for each of its Python processes."""

from __future__ import annotations

import dataclasses
import io
import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution import failures
from wheelguard.execution.command import endings
from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.notebooks import with_cell_names
from wheelguard.execution.command.process_environments import ProcessEnvironments
from wheelguard.execution.command.roles import role_of
from wheelguard.execution.command.session import Session
from wheelguard.execution.events import EventLog
from wheelguard.execution.load_reasons import read_bindings
from wheelguard.execution.load_requests import load_requests
from wheelguard.execution.lost_threads import with_lost_threads
from wheelguard.execution.records import (
    CommandRecord,
    Failure,
    Frame,
    Role,
    Step,
    StepResult,
    is_subsequence,
)
from wheelguard.execution.stack_lines import stack_of
from wheelguard.execution.stuck_forks import StuckFork
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.search import LibrarySearch
from wheelguard.model import Process, Skipped


class _OpenedFile(NamedTuple):
    """A native file that Python code has asked the loader for."""

    path: str
    is_global: bool


class SessionReader:
    """Reads the runs of one command. Each environment is read once for all the runs."""

    def __init__(self, environments: ProcessEnvironments) -> None:
        self._environments = environments
        self._skipped: list[Skipped] = []

    @property
    def skipped(self) -> Sequence[Skipped]:
        """The processes whose interpreter could not be read."""
        return self._skipped

    def records(self, session: Session, *, traced: bool = True) -> list[CommandRecord]:
        """Return the records of one run. If the command failed, at least one has a failure."""
        session = _with_cell_names(session)
        records = []
        # For each earlier process, the search of its environment and the files that it opened.
        opened_earlier: list[tuple[LibrarySearch, list[_OpenedFile]]] = []
        for journal in session.journals:
            try:
                environment, search = self._environments.of(journal)
            except WheelguardError as error:
                self._skipped.append(Skipped(f"process {journal.pid}", str(error)))
                continue
            log = EventLog(journal.events, environment, journal.start.get("cwd", "."))
            stuck = _stuck_forks(journal, session)
            own_failures = [
                with_lost_threads(failure, stuck, log)
                for failure in endings.failures_of(journal, session)
            ]

            # A trace is slow to read, and that of a worker mostly repeats an earlier trace. So it
            # is skipped if the process ended well and is known to have opened nothing new.
            opened = _opened_files(log)
            is_repeat = bool(journal.events) and _repeats(search, opened, opened_earlier)
            opened_earlier.append((search, opened))
            needs_trace = bool(own_failures) or not is_repeat

            bindings = None
            loaded = environment.site.owners_with_dependencies(file.path for file in opened)
            with search.catalog.reading_ahead(loaded):
                if traced and needs_trace:
                    bindings = read_bindings(io.BytesIO(journal.whole_trace()), log)
            process = _WatchedProcess(journal, log, bindings)
            records.append(process.record(session, search, own_failures))

        if session.failed and not any(record.failures for record in records):
            records.append(unwatched(session))
        return records


def unwatched(session: Session) -> CommandRecord:
    """Make the record of a command that failed, though no Python process is known to have."""
    failure = endings.command_failure(session)
    return CommandRecord(
        targets={},
        results=(StepResult(failure.step, failure),),
        process=Process(session.pid, parent=None, command=session.command),
        role=Role(kind="main", program=failure.step.name),
    )


def _stuck_forks(journal: Journal, session: Session) -> list[StuckFork]:
    """List the forks that hung for lack of one process's threads, or that are this process."""
    forks = []
    for other in session.journals:
        if other.stuck and journal.pid in (other.stuck.pid, other.stuck.ancestor):
            forks.append(other.stuck)
    return forks


def _with_cell_names(session: Session) -> Session:
    """Name the code that a notebook's kernel has run after the notebook's cells."""
    commands = [session.command]
    commands += [journal.start.get("command", ()) for journal in session.journals]
    journals = tuple(with_cell_names(journal, commands) for journal in session.journals)
    return dataclasses.replace(session, journals=journals)


def _opened_files(log: EventLog) -> list[_OpenedFile]:
    """List the native files that a process opened, apart from those of the standard library."""
    opened = []
    for event in log.all("open"):
        if log.owner(event["file"]).kind != "standard-library":
            opened.append(_OpenedFile(event["file"], is_global=event["is_global"]))
    return opened


def _repeats(
    search: LibrarySearch,
    opened: Sequence[_OpenedFile],
    opened_earlier: Sequence[tuple[LibrarySearch, Sequence[_OpenedFile]]],
) -> bool:
    """Say whether an earlier process of the same environment opened these files in this order."""
    for earlier_search, earlier_files in opened_earlier:
        if earlier_search is search and is_subsequence(opened, earlier_files):
            return True
    return False


class _WatchedProcess:
    """One Python process of the command, with its events and its bindings."""

    def __init__(self, journal: Journal, log: EventLog, bindings: Bindings | None) -> None:
        self._journal = journal
        self._log = log
        self._bindings = bindings
        self._targets = self._find_targets()

    def record(
        self, session: Session, search: LibrarySearch, own_failures: Sequence[Failure]
    ) -> CommandRecord:
        """Return the record of the process."""
        results = self._results(own_failures)
        return CommandRecord(
            targets=self._targets,
            bindings=self._bindings,
            search=search,
            results=tuple(results),
            output=session.output,
            environment=self._log.environment,
            importers=self._log.importers(),
            complaints=self._log.complaints(),
            requests=load_requests(self._log, self._bindings) if own_failures else (),
            process=self._describe(last_failure=results[-1].failure),
            imports=self._log.imports(self._bindings),
            ending=endings.describe_normal_end(self._journal, session),
            role=role_of(self._journal, session),
        )

    def _find_targets(self) -> Mapping[str, Dist | None]:
        """Find each module under whose import native code loads: a program names no targets."""
        objects = list(self._bindings.objects.values()) if self._bindings else []
        targets: dict[str, Dist | None] = {}
        if not self._log.events:
            # Only the loader's trace is known of this process.
            for loaded in objects:
                if loaded.cause.target:
                    targets[loaded.cause.target] = self._log.environment.site.owner(loaded.root)
            return targets

        # A module of the standard library counts only if it needs a further library.
        needing_libraries = {
            loaded.cause.target for loaded in objects if loaded.path != loaded.root
        }
        for target in self._log.targets:
            if target is None:
                continue
            module, dist = target
            if dist or module in needing_libraries:
                targets[module] = dist
        return targets

    def _results(self, own_failures: Sequence[Failure]) -> list[StepResult]:
        changes = self._log.changes()
        results = []
        for module in self._targets:
            results.append(StepResult(Step.importing(module), changes=changes[module]))
        # Only a forked process can fail for lack of its parent's threads.
        if not own_failures or self._journal.is_fork:
            results.append(StepResult(Step("script", "fork"), forks=self._log.forks()))
        for failure in own_failures:
            results.append(self._failed_result(failure))
        return results

    def _failed_result(self, failure: Failure) -> StepResult:
        native_files = endings.native_files(self._journal, failure)
        loaded_paths = [self._path_as_loaded(file) for file in native_files]
        if module := self._module_being_imported(failure):
            failure = dataclasses.replace(failure, step=Step.importing(module))
        return StepResult(failure.step, failures.with_site(failure, self._log, loaded_paths))

    def _path_as_loaded(self, file: str) -> str:
        """Return the path that the loader used. The kernel names the end of a link instead."""
        if self._bindings:
            for path in self._bindings.objects:
                if self._log.environment.site.identity(path) == file:
                    return path
        return file

    def _describe(self, last_failure: Failure | None) -> Process:
        journal = self._journal
        signal = None
        library = None
        if last_failure and last_failure.signal:
            signal = failures.signal_name(last_failure.signal)
        if last_failure and last_failure.site.native:
            library = list(last_failure.site.native)[-1]
        return Process(
            pid=journal.pid,
            parent=journal.events[0]["parent"] if journal.events else None,
            command=tuple(journal.start.get("command", ())),
            is_fork=journal.is_fork,
            signal=signal,
            library=library,
            count=journal.duplicates + 1,
        )

    def _module_being_imported(self, failure: Failure) -> str | None:
        """Find the target in whose import a failure came, if the failure came in an import."""
        if module := self._import_on_stack(failure.frames):
            return module
        # An extension module at the top level has no line of Python, and so no frame.
        return self._import_of_last_opened_file(failure)

    def _import_on_stack(self, frames: Sequence[Frame]) -> str | None:
        """Find the target of the innermost frame that runs a module's body for an import."""
        module_by_dist = {dist.name: module for module, dist in self._targets.items() if dist}
        for caller, frame in reversed(list(itertools.pairwise(frames))):
            if frame.function != "<module>":
                continue
            if caller.function == "_run_code":
                continue  # a package's script, and the module of ``-m``, are run and not imported
            owner = self._log.owner(frame.file)
            if owner.name in module_by_dist:
                return module_by_dist[owner.name]
        return None

    def _import_of_last_opened_file(self, failure: Failure) -> str | None:
        """Return the target for which the last native file was opened, if that import failed."""
        log = self._log
        targets_of_opens = []
        for event, target in zip(log.events, log.targets, strict=True):
            if "file" in event:
                targets_of_opens.append(target)
        if not targets_of_opens or targets_of_opens[-1] is None:
            return None
        module, _ = targets_of_opens[-1]
        if module not in self._targets:
            return None

        is_still_opening = len(targets_of_opens) > len(log.all("opened"))
        if is_still_opening or self._is_on_line_of_last_import(failure):
            return module
        return None

    def _is_on_line_of_last_import(self, failure: Failure) -> bool:
        """Say whether a failure came on an import line that led to the last native file."""
        if failure.missing is not None:
            return False  # that line may go on to import another module, which is not installed
        opens = self._log.all("open")
        if not failure.frames or not opens:
            return False
        innermost = failure.frames[-1]
        for line in stack_of(opens[-1]):
            if line.module and line.file == innermost.file and line.number == innermost.line:
                return True
        return False
