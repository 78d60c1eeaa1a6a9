"""Turn a run of the user's command into records, and run the command again for experiments."""

from __future__ import annotations

import dataclasses
import io
import itertools
import math
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.environment.distribution import Dist
from wheelguard.errors import WheelguardError
from wheelguard.execution import failures
from wheelguard.execution.command import endings
from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.notebooks import with_cell_names
from wheelguard.execution.command.process_environments import ProcessEnvironments
from wheelguard.execution.command.roles import role_of
from wheelguard.execution.command.session import Session, watch
from wheelguard.execution.events import EventLog
from wheelguard.execution.executor import CancelledError, CannotRunError, RunOverrides
from wheelguard.execution.records import (
    CommandRecord,
    Failure,
    Job,
    Order,
    Role,
    Step,
    StepResult,
    is_part,
)
from wheelguard.install.stand_in_cache import StandIns
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.search import Search
from wheelguard.model import Process, Skipped


@dataclass
class CommandExecutor:
    """A job's order names the modules that matter. The command itself does the rest."""

    command: Sequence[str]
    scratch: Path
    timeout: float | None
    environments: ProcessEnvironments = field(default_factory=ProcessEnvironments)
    #: The import order of the process that failed.
    order: Order = ()
    reruns: int = 0
    #: The processes whose interpreter could not be read.
    skipped: list[Skipped] = field(default_factory=list)

    def job(self, order: Order) -> Job:
        """Return a job with no probes: the command is the only test."""
        return Job(order)

    def stand_ins(self) -> StandIns:
        """Refuse the experiments that install wheels."""
        raise CannotRunError("the command chooses its own interpreter, so no copy can replace that")

    def run(
        self, job: Job, overrides: RunOverrides, deadline: float, *, traced: bool = False
    ) -> list[CommandRecord]:
        """Run the command once more, with no input and no output. Only its status can fail it."""
        if not is_part(job.order, self.order):
            imports = "".join(f"__import__({name!a})\n" for name in job.order)
            overrides = dataclasses.replace(overrides, prelude=overrides.prelude + imports)
        plan = overrides.plan([name.partition(".")[0] for name in job.order])
        left = max(deadline - time.monotonic(), 0.001)
        self.reruns += 1
        with tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True) as folder:
            limit = min(self.timeout or left, left)
            session = watch(self.command, Path(folder), limit, rerun=(plan, overrides.env))
            if session.stopped == "interrupt":
                raise KeyboardInterrupt
            if session.stopped and left < (self.timeout or math.inf):
                raise CancelledError
            return self.records(session, traced=traced) if session.failed or traced else []

    def records(self, session: Session, *, traced: bool = True) -> list[CommandRecord]:
        """Read a run. The trace of a worker that loaded nothing new, and ended well, is skipped."""
        records: list[CommandRecord] = []
        seen: list[tuple[Search, list[tuple[str, bool]]]] = []
        commands = [session.command, *(each.start.get("command", ()) for each in session.journals)]
        journals = tuple(with_cell_names(each, commands) for each in session.journals)
        session = dataclasses.replace(session, journals=journals)
        for journal in journals:
            try:
                environment, search = self.environments.of(journal)
            except WheelguardError as error:
                self.skipped.append(Skipped(f"process {journal.pid}", str(error)))
                continue
            log = EventLog(journal.events, environment, journal.start.get("cwd", "."))
            found = endings.failures_of(journal, session)
            opens = [e for e in log.all("open") if log.owner(e["file"]).kind != "standard-library"]
            loads = [(each["file"], each["is_global"]) for each in opens]
            is_repeat = any(search is other and is_part(loads, theirs) for other, theirs in seen)
            is_new = bool(found) or not (is_repeat and journal.events)
            seen.append((search, loads))
            loaded = environment.site.behind(file for file, _ in loads)
            with search.catalog.reading_ahead(loaded):
                bindings = (
                    log.bindings(io.BytesIO(journal.whole_trace())) if traced and is_new else None
                )
            records.append(_record(journal, session, log, search, bindings, found))
        if session.failed and not any(record.failures for record in records):
            records.append(unwatched(session))
        return records


def unwatched(session: Session) -> CommandRecord:
    """Make the record of a command that failed, though no Python process is known to have."""
    failure = endings.command_failure(session)
    process = Process(session.pid, None, session.command)
    results, role = (StepResult(failure.step, failure),), Role("main", failure.step.name)
    return CommandRecord(targets={}, results=results, process=process, role=role)


def _record(
    journal: Journal,
    session: Session,
    log: EventLog,
    search: Search,
    bindings: Bindings | None,
    found: Sequence[Failure],
) -> CommandRecord:
    targets, changes = _targets(log, bindings), log.changes()
    results = [StepResult(Step.importing(name), changes=changes[name]) for name in targets]
    if not found or journal.is_fork:  # only a forked process can miss its parent's threads
        results.append(StepResult(Step("script", "fork"), forks=log.forks()))
    for failure in found:
        files = [_as_loaded(log, bindings, each) for each in endings.native_files(journal, failure)]
        target = _importing(log, targets, failure)
        step = Step.importing(target) if target else failure.step
        located = failures.located(dataclasses.replace(failure, step=step), log, files)
        results.append(StepResult(step, located))

    last = results[-1].failure
    process = Process(
        journal.pid,
        journal.events[0]["parent"] if journal.events else None,
        tuple(journal.start.get("command", ())),
        journal.is_fork,
        failures.signal_name(last.signal) if last and last.signal else None,
        [None, *last.site.native][-1] if last else None,
        journal.duplicates + 1,
    )
    return CommandRecord(
        targets=targets,
        bindings=bindings,
        search=search,
        results=tuple(results),
        output=session.output,
        environment=log.environment,
        importers=log.importers(),
        process=process,
        imports=log.imports(bindings),
        ending=endings.quiet_end(journal, session),
        role=role_of(journal, session),
    )


def _targets(log: EventLog, bindings: Bindings | None) -> dict[str, Dist | None]:
    """List each module under whose import native code loads: a program names no targets.

    A module of the standard library counts if it needs a library.
    """
    objects = bindings.objects.values() if bindings else ()
    if not log.events:
        loads = ((each.cause.target, log.environment.site.owner(each.root)) for each in objects)
        return {name: dist for name, dist in loads if name}
    needy = {each.cause.target for each in objects if each.path != each.root}
    return {name: dist for name, dist in filter(None, log.targets) if dist or name in needy}


def _importing(log: EventLog, targets: dict[str, Dist | None], failure: Failure) -> str | None:
    """Find the target in whose import a failure came, if it came in one."""
    last = {dist.name: name for name, dist in targets.items() if dist}
    for caller, frame in reversed(list(itertools.pairwise(failure.frames))):
        # A package's script, and the module of ``-m``, are run and not imported.
        is_import = frame.function == "<module>" and caller.function != "_run_code"
        if is_import and (owner := log.owner(frame.file).name) in last:
            return last[owner]
    # An extension module at the top level has no line of Python.
    opens = [target for e, target in zip(log.events, log.targets, strict=True) if "file" in e]
    is_at_import = not failure.frames or any(
        line[:2] == failure.frames[-1][:2] and line[2]
        for event in log.all("open")[-1:]
        for line in event["stack"]
    )
    is_open = len(opens) > len(log.all("opened"))
    name = opens[-1][0] if opens and opens[-1] else None
    is_inside = is_open or (is_at_import and bool(failure.frames) and failure.missing is None)
    return name if is_inside and name in targets else None


def _as_loaded(log: EventLog, bindings: Bindings | None, file: str) -> str:
    """Return the path that the loader used. The kernel names the end of a link instead."""
    paths = bindings.objects if bindings else {}
    return next((path for path in paths if log.environment.site.identity(path) == file), file)
