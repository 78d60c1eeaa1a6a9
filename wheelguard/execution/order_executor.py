"""Run import orders, each in a fresh process."""

from __future__ import annotations

import dataclasses
import math
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.errors import WheelguardError
from wheelguard.execution import probe_registry
from wheelguard.execution.events import Event, EventLog, read_events
from wheelguard.execution.executor import RunOverrides
from wheelguard.execution.records import Job, Order, OrderRecord, Step, StepResult
from wheelguard.execution.samples import Sample
from wheelguard.execution.stand_in_runs import with_original_frames
from wheelguard.execution.step_results import step_results
from wheelguard.execution.supervisor import HANG_SIGNAL, Files, supervise
from wheelguard.execution.tracing import tracer_for
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.host import disk, paths
from wheelguard.host.cache import writable_folder
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.links import link
from wheelguard.install.stand_in_cache import StandIns
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.loader.search import Search

DEFAULT_TIMEOUT = 90.0
_CHILD = Path(__file__).resolve().with_name("inside") / "child.py"
#: Windows has no fork. macOS does not support one without exec, so workers are spawned there.
_CAN_FORK = sys.platform not in ("win32", "darwin")
_PLAIN = RunOverrides()
_ROOM_FOR_BYTECODE = 64 << 20


@dataclass(frozen=True)
class OrderExecutor:
    """Runs jobs in one environment, as if that were activated, and writes nothing into it."""

    environment: Environment
    search: Search
    scratch: Path
    #: The modules that orders are made of, each with its distribution.
    targets: dict[str, Dist | None] = field(default_factory=dict)
    scripts: Sequence[Step] = ()
    samples: Sequence[Sample] = ()
    timeout: float = DEFAULT_TIMEOUT
    #: The folder whose entries the user's scripts find in their working folder.
    workdir: Path | None = None
    #: The environment is wheelguard's own, so bytecode may be written into it.
    is_scratch: bool = False
    #: The names of probes that are not to run.
    left_out: set[str] = field(default_factory=set)
    #: One for each child that may run at a time.
    slots: threading.Semaphore = field(default_factory=threading.Semaphore)
    #: Set it to stop every run.
    cancel: threading.Event = field(default_factory=threading.Event)

    def job(self, order: Order, scripts: Sequence[Step] | None = None) -> Job:
        """Return the job that runs an order with every probe, or with only some of the scripts."""
        own = self.scripts if scripts is None else scripts
        others = self._installed - {name.partition(".")[0] for name in self.targets}
        probes = probe_registry.steps_for(order, self.samples, others)
        steps = (*own, *(step for step in probes if not step.forks or _CAN_FORK))
        return Job(order, tuple(step for step in steps if step.name not in self.left_out))

    def stand_ins(self) -> StandIns:
        """Return the copies of the environment, for experiments that install wheels."""
        return self._stand_ins

    @cached_property
    def _stand_ins(self) -> StandIns:
        return StandIns(self.environment, self.scratch)

    def run(
        self,
        job: Job,
        overrides: RunOverrides = _PLAIN,
        deadline: float = math.inf,
        *,
        traced: bool = False,
        insist: bool = False,
    ) -> list[OrderRecord]:
        """Run one process. With ``insist``, no package's signal handler can hide a crash."""
        if stand_in := overrides.stand_in:
            rest = dataclasses.replace(overrides, stand_in=None)
            records = self._in(stand_in.environment).run(job, rest, deadline, traced=traced)
            return [with_original_frames(record, stand_in) for record in records]
        steps = [*map(Step.importing, job.order), *job.probes]
        files = Files(Path(tempfile.mkdtemp(dir=self.scratch)), any(s.is_test for s in steps))
        tracing = tracer_for(self.environment.interpreter)
        tracer = (tracing if traced else LoadTracer)(files["trace"])
        env = {**self._variables, **overrides.env, **tracer.variables()}
        try:
            self._write_plan(files, steps, {**overrides.plan(), **tracer.plan()}, insist=insist)
            cwd = self._working_folder(files, steps)
            with self.slots:
                ending = supervise(
                    [
                        self.environment.interpreter.executable,
                        "-u",
                        str(_CHILD),
                        str(files["plan"]),
                    ],
                    env=env,
                    cwd=cwd,
                    files=files,
                    timeout=self.timeout,
                    cancel=self.cancel,
                    deadline=deadline,
                    tracer=tracer,
                )
            events = _read_events(files)
            steps = _with_importers(steps, events)
            log = EventLog(events, self.environment, paths.real(cwd), steps)
            if not any(event["lost_trace"] for event in log.events):
                bindings = tracer.bindings(log, ending.pid, self.search)
                found = step_results(steps, log, ending, files, self.timeout, overrides.prelude)
                ran = (each for each in found if each.step.target or not each.step.needs)
                results = tuple(map(_unless_disk_full, ran))
                imported = {name for each in log.all("done") for name in each.get("imported", ())}
                record = OrderRecord(
                    targets=self._owners(job.order),
                    bindings=bindings,
                    search=self.search,
                    results=results,
                    output=files.printed(),
                    environment=self.environment,
                    importers=log.importers(),
                    trace_level=tracing.level,
                    job=job,
                    self_imported=frozenset(imported & self.targets.keys() - set(job.order)),
                )
                return [record]
        finally:
            shutil.rmtree(files.folder, ignore_errors=True)
        # The rest of the trace may have gone into a file of the package's, and made it fail.
        [untraced] = self.run(job, overrides, deadline, insist=insist)
        return [dataclasses.replace(untraced, lost_trace=True)]

    def _in(self, environment: Environment) -> OrderExecutor:
        dists = environment.site.distributions
        targets = {name: dist and dists.get(dist.name) for name, dist in self.targets.items()}
        search = search_of(environment.interpreter, Catalog(environment.site))
        return dataclasses.replace(self, environment=environment, search=search, targets=targets)

    def _owners(self, order: Order) -> dict[str, Dist | None]:
        own = self.environment.site.own_code
        return {name: self.targets.get(name) or own.get(name.partition(".")[0]) for name in order}

    @cached_property
    def _installed(self) -> frozenset[str]:
        """The top-level names that can be imported."""
        dists = self.environment.site.distributions.values()
        return frozenset(sys.stdlib_module_names).union(*(dist.top_names for dist in dists))

    @cached_property
    def _variables(self) -> Mapping[str, str]:
        env = dict(self.environment.variables)
        programs = layout.program_folders(self.environment.interpreter.executable)
        env["PATH"] = os.pathsep.join([*programs, env.get("PATH", os.defpath)])
        if FACILITIES == "windows":  # a console takes any text, and the child's output is a file
            env["PYTHONIOENCODING"] = "utf-8"
        env["PYTHONDONTWRITEBYTECODE"] = "" if self.is_scratch else "1"
        if search := env.get("PYTHONPATH"):  # a child has another working folder
            env["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, search.split(os.pathsep)))
        return env

    @cached_property
    def _bytecode(self) -> str | None:
        """The folder for bytecode: empty for its usual place, and None to write none."""
        if self.is_scratch:
            return ""
        # A folder of its own hides the bytecode that is there, so it pays only where there is none.
        is_too_old = self.environment.interpreter.version.startswith("3.7.")
        if is_too_old or all(map(_has_bytecode, filter(None, self.targets.values()))):
            return None
        cache = writable_folder("bytecode")
        return str(cache) if cache and shutil.disk_usage(cache).free >= _ROOM_FOR_BYTECODE else None

    def _working_folder(self, files: Files, steps: Sequence[Step]) -> Path:
        """Make a folder for one run, so that the files which parallel runs make do not collide."""
        folder = files.folder / "work"
        folder.mkdir()
        if self.workdir and any(step.kind == "script" for step in steps):
            try:
                for entry in self.workdir.iterdir():
                    link(entry, folder / entry.name)
            except OSError:
                if FACILITIES != "windows":
                    raise
                return self.workdir  # it is on another drive, or there are no junctions
        return folder

    def _write_plan(
        self, files: Files, steps: Sequence[Step], settings: Mapping[str, object], *, insist: bool
    ) -> None:
        plan = {
            **settings,
            "facilities": FACILITIES,
            "stack_signal": HANG_SIGNAL,
            "timeout": min(self.timeout, sys.float_info.max),
            "steps": [
                {
                    "kind": step.kind,
                    "target": step.target,
                    "file": step.file,
                    "function": step.function,
                    "forks": step.forks,
                    "compares": step.compares,
                    "needs": step.needs,
                    "is_test": step.is_test,
                    "sample": step.sample and str(step.sample.path),
                    "pixels": str(files.pixels(number)),
                }
                for number, step in enumerate(steps)
            ],
            "watched": [*{*self.targets, *(name for step in steps for name in step.needs)}],
            "imports": sum(step.kind == "import" for step in steps),
            "own_code": [
                dist.root for dist in self.environment.site.own_code.values() if dist.modules
            ],
            "insist": insist,
            "bytecode": self._bytecode,
            "events": str(files["events"]),
            "output": str(files["output"]),
            "stacks": str(files["stacks"]),
            "trace": str(files["trace"]),
        }
        files["plan"].write_text(ascii(plan), "ascii")
        files["events"].touch()
        files["stacks"].touch()


def _read_events(files: Files) -> list[Event]:
    try:
        return read_events(files["events"])
    except (SyntaxError, ValueError):  # a line was cut short, and then there was room again
        raise disk.full(None) from None


def _with_importers(steps: list[Step], events: Sequence[Event]) -> list[Step]:
    """Give each probe of a package that is no target to the target that has imported it."""
    importers: dict[str, str | None] = {}
    for event in reversed(events):
        if event["event"] == "done" and steps[event["step"]].kind == "import":
            importers.update(dict.fromkeys(event["imported"], steps[event["step"]].target))
    return [
        dataclasses.replace(step, target=next(filter(None, map(importers.get, step.needs)), None))
        if step.needs
        else step
        for step in steps
    ]


def _has_bytecode(dist: Dist) -> bool:
    folders = {os.path.dirname(file) for file in dist.files if file.endswith(".py")}
    return all(os.path.isdir(f"{dist.root}/{each}/__pycache__") for each in sorted(folders)[:1])


def _unless_disk_full(result: StepResult) -> StepResult:
    """Raise if a step failed of a full disk, which says nothing about a package."""
    for said in filter(
        disk.mentions_full_disk, result.failure.text.splitlines() if result.failure else ()
    ):
        raise WheelguardError(f"{result.step.name} failed, since a disk is full: {said.strip()}")
    return result
