"""Hand the records of a command that has ended to the analysis, and make the report."""

from __future__ import annotations

import gc
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path

from wheelguard.analysis.budget import Budget
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.fix_hint import FixHint
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import rank_command
from wheelguard.analysis.severity import Readers
from wheelguard.commands.run.capabilities import find_lacking
from wheelguard.commands.run.options import RunOptions
from wheelguard.commands.run.read_ahead import ReadAhead
from wheelguard.commands.run.reproduction import reproduce
from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import own_host
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.executor import CommandExecutor
from wheelguard.execution.command.process_environments import ProcessEnvironments
from wheelguard.execution.command.session import Session
from wheelguard.execution.command.session_reader import SessionReader, unwatched
from wheelguard.execution.records import CommandRecord, ObservedRecord
from wheelguard.host import progress
from wheelguard.host.disk import reporting_full_disk, require_room
from wheelguard.loader.search import LibrarySearch
from wheelguard.model import Host, Note, Report
from wheelguard.reporting.builder import ReportBuilder
from wheelguard.reporting.runs import run_of_process, runs_of_orders
from wheelguard.text.prose import listing

#: Each experiment leaves a large record behind, which only a garbage collection frees.
_GC_THRESHOLD_IN_EXPERIMENTS = 200_000


class CommandExplainer:
    """Explains how one run of the user's command ended."""

    def __init__(self, options: RunOptions, scratch: Path) -> None:
        self._options = options
        self._scratch = scratch
        environments = ProcessEnvironments()
        self._reader = SessionReader(environments)
        self._analysis = Analysis(Diagnosis(Budget(options.budget)))
        self._read_ahead = ReadAhead(environments, self._analysis)
        self._report = ReportBuilder(hashes=options.hashes)
        self._fix_hint = FixHint()
        #: None unless the command is run again for experiments.
        self._executor: CommandExecutor | None = None
        #: Ctrl-C or another request to stop has cut the command or the analysis short.
        self.is_interrupted = False

    def read_ahead(self, journal_folder: Path, has_ended: threading.Event) -> None:
        """Read the packages that the command loads, while the command is still running."""
        self._read_ahead.run(journal_folder, has_ended)

    def explain(self, session: Session, reading_ahead: Future[None]) -> Report:
        """Analyse the command's run once ``read_ahead`` has returned, and return the report."""
        self.is_interrupted = session.stopped == "interrupt"
        # The command may have run for hours, so whatever goes wrong here, there is a report.
        try:
            with reporting_full_disk():
                progress.show("Reading the traces")
                reading_ahead.result()
                self._analyse(session)
        except KeyboardInterrupt:
            self.is_interrupted = True
            self._note_early_stop("it was interrupted")
        except (WheelguardError, OSError) as error:
            self._note_early_stop(str(error))
        except Exception as error:
            self._note_early_stop(repr(error))

        if session.failed and not any(record.failures for record in self._analysis.hazards):
            self._analysis.add(unwatched(session))
        return self._build_report(session)

    def _analyse(self, session: Session) -> None:
        # A journal or a trace that a full disk has cut short would mislead.
        require_room(self._scratch)
        records = self._reader.records(session)
        if not self._read_ahead.still_holds(records):
            self._reader = SessionReader(ProcessEnvironments())
            records = self._reader.records(session)
        for record in records:
            self._analysis.add(record)
        self._apply_require()
        self._analysis.account_for_files()

        failure = rank_command(self._analysis.hazards)
        if failure is None or self.is_interrupted:
            return
        self._fix_hint = self._fix_hint_for(failure.record)
        gc.set_threshold(_GC_THRESHOLD_IN_EXPERIMENTS)
        reproduce(self._analysis, failure, self._scratch, self._options.timeout)
        if self._options.rerun and session.failed:
            self._executor = CommandExecutor(
                self._options.command,
                failed_order=failure.holder.order,
                reader=self._reader,
                scratch=self._scratch,
                timeout=self._options.timeout,
            )
            self._analysis.diagnose(self._executor, is_command=True)

    def _apply_require(self) -> None:
        records = self._watched_records()
        self._analysis.add_from_files(find_lacking(self._options.require, records))
        if self._options.require and not records:
            text = "The setting require was not tested, since no Python process was seen."
            self._report.add_notes([Note(text, kind="untested")])
            self._report.mark_incomplete()

    def _fix_hint_for(self, failed: ObservedRecord) -> FixHint:
        """Say how ``fix`` can repeat the program that a failed process is, or works for."""
        arguments: tuple[str, ...] = ()
        if self._options.timeout:
            arguments = ("--timeout", f"{self._options.timeout:g}")
        for record in (failed, *self._watched_records()):
            if isinstance(record, CommandRecord) and record.role.kind == "main":
                return FixHint(arguments, program=record.process.command)
        return FixHint(arguments)

    def _note_early_stop(self, cause: str) -> None:
        self._report.add_notes([Note(f"The analysis stopped early: {cause}", kind="untested")])
        self._report.mark_incomplete()

    def _build_report(self, session: Session) -> Report:
        analysis = self._analysis
        report = self._report
        records = self._watched_records()
        # The process that failed comes first, so the report has its environment and its imports.
        by_priority = list(records)
        if analysis.cases:
            holder = analysis.cases[-1].holder
            if isinstance(holder, CommandRecord):
                by_priority.insert(0, holder)

        _add_inventories(report, by_priority)
        for record in by_priority:
            report.add_imports(record.imports)
        readers = Readers(has_coped=not session.failed, fix_hint=self._fix_hint)
        report.add_findings(analysis.findings(readers))
        report.add_system_libraries(analysis.system_libraries())
        report.add_runs(run_of_process(record) for record in records)
        # The import orders are of interest only if one of them fails, and stands for the command.
        if any(case.command for case in analysis.cases):
            report.add_runs(runs_of_orders(analysis.hazards))
        report.add_skipped(self._reader.skipped)
        report.add_notes(_notes_on_limits(session, records))
        report.add_notes(analysis.diagnosis.notes)
        report.add_experiments(analysis.diagnosis.experiments)
        return report.build(_host_of(by_priority), self._coverage(records))

    def _watched_records(self) -> list[CommandRecord]:
        """List the records of the command's Python processes."""
        records = []
        for record in self._analysis.hazards:
            if isinstance(record, CommandRecord) and record.environment:
                records.append(record)
        return records

    def _coverage(self, records: Sequence[CommandRecord]) -> str:
        reruns = self._executor.run_count if self._executor else 0
        times = f"{reruns + 1} times" if reruns else "once"
        count = sum(record.process.count for record in records)
        noun = "process" if count == 1 else "processes"
        return f"The command ran {times}, with {count} Python {noun}."


def _add_inventories(report: ReportBuilder, records: Sequence[CommandRecord]) -> None:
    """Add the inventory of each environment in which a process ran."""
    targets: dict[LibrarySearch, list[Dist]] = defaultdict(list)
    loaded: dict[LibrarySearch, list[Dist]] = defaultdict(list)
    for record in records:
        if record.search:
            targets[record.search] += [dist for dist in record.targets.values() if dist]
            loaded[record.search] += record.loaded
    for search in targets:
        report.add_inventory(search.catalog, targets[search], loaded[search])


def _host_of(records: Sequence[CommandRecord]) -> Host:
    """Describe the first interpreter that is known, or else the one that runs wheelguard."""
    for record in records:
        if record.environment:
            return record.environment.interpreter.host()
    return own_host()


def _notes_on_limits(session: Session, records: Sequence[CommandRecord]) -> Iterator[Note]:
    """Say which parts of the command could not be watched."""
    if not session.journals:
        yield Note(
            "No Python process was seen in the command. If a script sets PYTHONPATH, let it keep "
            "what is there, as in PYTHONPATH=src:$PYTHONPATH. -I, -E and -S hide a Python too.",
            kind="untested",
        )

    without_events = [str(journal.pid) for journal in session.journals if not journal.events]
    if without_events:
        yield Note(
            f"Only the loader's trace is known of process {listing(without_events)}, "
            "since -I, -E and -S keep the watcher out."
        )

    interpreters = [record.environment.interpreter for record in records if record.environment]
    if not all(interpreter.is_glibc for interpreter in interpreters):
        yield Note(
            "The loader is not glibc's and gave no trace, so no hazard could be seen.",
            kind="untested",
        )

    still_running = [str(journal.pid) for journal in session.journals if journal.is_running]
    if still_running and not session.stopped:
        yield Note(f"The command left process {listing(still_running)} running.")
