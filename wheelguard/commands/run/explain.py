"""Hand the records of a command that has ended to the analysis, and give the report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelguard.analysis.budget import Budget
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.pipeline import Analysis
from wheelguard.analysis.ranking import rank_command
from wheelguard.analysis.severity import Readers
from wheelguard.commands.run.reproduction import reproduce
from wheelguard.environment.interpreter import own_host
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.executor import CommandExecutor, unwatched
from wheelguard.execution.command.session import Session
from wheelguard.execution.records import CommandRecord
from wheelguard.host import progress
from wheelguard.host.disk import reporting_full_disk, require_room
from wheelguard.model import Note, Report
from wheelguard.reporting.builder import ReportBuilder, order_runs, process_run
from wheelguard.text.prose import listing


def explain(
    session: Session,
    executor: CommandExecutor,
    budget: float | None,
    *,
    rerun: bool,
    hashes: bool = False,
) -> tuple[Report, bool]:
    """Give the report, and say whether Ctrl-C cut the job short.

    The command may have run for hours, so whatever goes wrong here, there is a report.
    """
    diagnosis = Diagnosis(Budget(budget))
    analysis = Analysis(diagnosis)
    report, is_interrupted = ReportBuilder(hashes=hashes), session.stopped == "interrupt"
    try:
        with reporting_full_disk():
            progress.show("Reading the traces")
            require_room(executor.scratch)  # a journal or a trace that was cut short would mislead
            for record in executor.records(session):
                analysis.add(record)
            if (command := rank_command(analysis.hazards)) and not is_interrupted:
                reproduce(analysis, command, executor.scratch, executor.timeout)
                if rerun and session.failed:
                    executor.order = command.holder.order
                    analysis.diagnose(executor, is_command=True)
    except KeyboardInterrupt:
        is_interrupted = True
    except Exception as error:
        cause = str(error) if isinstance(error, (WheelguardError, OSError)) else repr(error)
        report.notes.append(Note(f"The analysis stopped early: {cause}", "untested"))
        report.is_complete = False
    if session.failed and not any(record.failures for record in analysis.hazards):
        analysis.add(unwatched(session))

    # The process that failed comes first, so the report has its environment and its imports.
    records = [
        record
        for record in analysis.hazards
        if isinstance(record, CommandRecord) and record.environment
    ]
    ranked = list(records)
    if analysis.cases and isinstance(holder := analysis.cases[-1].holder, CommandRecord):
        ranked.insert(0, holder)
    _add_inventories(report, ranked)
    report.findings += analysis.findings(Readers(has_coped=not session.failed))
    report.runs += map(process_run, records)
    if any(case.command for case in analysis.cases):
        report.runs += order_runs(analysis.hazards)
    report.skipped += executor.skipped
    report.notes += [*_limits(session, records), *diagnosis.notes]
    report.experiments += diagnosis.experiments
    hosts = (each.environment.interpreter.host() for each in ranked if each.environment)
    times = f"{executor.reruns + 1} times" if executor.reruns else "once"
    count = sum(record.process.count for record in records)
    coverage = f"The command ran {times}, with {count} Python process{'es' * (count != 1)}."
    return report.build(next(hosts, None) or own_host(), coverage), is_interrupted


def _add_inventories(report: ReportBuilder, records: Sequence[CommandRecord]) -> None:
    for search in filter(None, dict.fromkeys(record.search for record in records)):
        own = [record for record in records if record.search is search]
        targets = [dist for record in own for dist in record.targets.values() if dist]
        report.add_inventory(search.catalog, targets, (d for record in own for d in record.loaded))
    for record in reversed(records):
        report.imports.update(record.imports)


def _limits(session: Session, records: Sequence[CommandRecord]) -> Iterator[Note]:
    """Say what limits the result."""
    if not session.journals:
        yield Note(
            "No Python process was seen in the command. If a script sets PYTHONPATH, let it keep "
            "what is there, as in PYTHONPATH=src:$PYTHONPATH. -I, -E and -S hide a Python too.",
            "untested",
        )
    if blind := [str(journal.pid) for journal in session.journals if not journal.events]:
        yield Note(
            f"Only the loader's trace is known of process {listing(blind)}, since -I, -E and -S "
            "keep the watcher out."
        )
    if any(not each.environment.interpreter.is_glibc for each in records if each.environment):
        yield Note(
            "The loader is not glibc's and gave no trace, so no hazard could be seen.", "untested"
        )
    if left := [
        str(each.pid) for each in session.journals if each.is_running and not session.stopped
    ]:
        yield Note(f"The command left process {listing(left)} running.")
