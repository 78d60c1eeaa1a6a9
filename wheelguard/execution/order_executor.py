"""Run import orders, each in a fresh process."""

from __future__ import annotations

import dataclasses
import math
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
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
from wheelguard.execution.illegal_instruction import SIGILL, with_instructions
from wheelguard.execution.load_requests import load_requests
from wheelguard.execution.records import Job, LoadRequest, Order, OrderRecord, Step, StepResult
from wheelguard.execution.samples import Sample
from wheelguard.execution.stand_in_runs import with_original_frames
from wheelguard.execution.step_results import step_results
from wheelguard.execution.supervisor import HANG_SIGNAL, ChildEnding, ChildFiles, supervise
from wheelguard.execution.tracing import tracer_for
from wheelguard.execution.tracing.tracer import LoadTracer
from wheelguard.host import disk, paths
from wheelguard.host.cache import writable_folder
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.links import link
from wheelguard.install.stand_in_cache import StandIns
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.loader.search import LibrarySearch

DEFAULT_TIMEOUT = 90.0
_CHILD = Path(__file__).resolve().with_name("inside") / "child.py"
#: Windows has no fork. macOS does not support one without exec, so workers are spawned there.
_CAN_FORK = sys.platform not in ("win32", "darwin")
_NO_OVERRIDES = RunOverrides()
#: A run that repeats another may take twice as long, and this much more.
_SPARE_SECONDS = 5.0
#: The free space, in bytes, that the cache must have before bytecode is written into it.
_ROOM_FOR_BYTECODE = 64 * 1024 * 1024
#: The first removes every assert. With the second, ``sys.exit`` does not give its status.
_VARIABLES_THAT_WEAKEN_SCRIPTS = ("PYTHONOPTIMIZE", "PYTHONINSPECT")


class _LostTraceError(Exception):
    """Native code has closed the descriptor to which the loader writes its trace."""


@dataclass(frozen=True)
class OrderExecutor:
    """Runs jobs in one environment, as if that were activated, and writes nothing into it.

    An executor never changes. The ``with_`` methods return a copy, which shares the slots but has
    caches of its own. Stand-in environments are slow to make, so keep the executor that made them.
    """

    environment: Environment
    search: LibrarySearch
    scratch: Path
    #: The modules that orders are made of, each with its distribution.
    targets: Mapping[str, Dist | None] = field(default_factory=dict)
    scripts: Sequence[Step] = ()
    samples: Sequence[Sample] = ()
    timeout: float = DEFAULT_TIMEOUT
    #: The folder whose entries the user's scripts find in their working folder.
    workdir: Path | None = None
    #: The environment is wheelguard's own, so bytecode may be written into it.
    is_scratch: bool = False
    #: The names of probes that are not to run.
    left_out: frozenset[str] = frozenset()
    #: The releases that copies of the environment take from another environment, and not an index.
    releases_at_hand: Mapping[str, Dist] = field(default_factory=dict)
    #: Limits the number of children that run at the same time.
    slots: threading.Semaphore = field(default_factory=threading.Semaphore)

    def with_targets(self, targets: Mapping[str, Dist | None]) -> OrderExecutor:
        """Return an executor for other modules."""
        return dataclasses.replace(self, targets=dict(targets))

    def with_probes_left_out(self, names: Iterable[str]) -> OrderExecutor:
        """Return an executor that leaves these probes out of its jobs too."""
        return dataclasses.replace(self, left_out=self.left_out.union(names))

    def with_timeout(self, timeout: float) -> OrderExecutor:
        """Return an executor with another time limit for each step."""
        return dataclasses.replace(self, timeout=timeout)

    def job(self, order: Order, scripts: Sequence[Step] | None = None) -> Job:
        """Return the job that runs an order, the user's scripts and the built-in probes.

        If ``scripts`` is given, those run in place of the executor's own scripts.
        """
        steps = list(self.scripts if scripts is None else scripts)
        target_packages = {name.partition(".")[0] for name in self.targets}
        other_packages = self._importable_names - target_packages
        for probe in probe_registry.steps_for(order, self.samples, other_packages):
            if _CAN_FORK or not probe.forks:
                steps.append(probe)
        return Job(order, tuple(step for step in steps if step.name not in self.left_out))

    def stand_ins(self) -> StandIns:
        """Return the copies of the environment, for experiments that install wheels."""
        return self._stand_ins

    def run(
        self,
        job: Job,
        overrides: RunOverrides = _NO_OVERRIDES,
        deadline: float = math.inf,
        *,
        traced: bool = False,
        insist: bool = False,
        cancel: threading.Event | None = None,
    ) -> list[OrderRecord]:
        """Run a job in one process, and return a list with the record of that process.

        With ``insist``, no package's signal handler can hide a crash. Raises ``CancelledError``
        at the deadline, or when another thread sets ``cancel``.
        """
        if cancel is None:
            cancel = threading.Event()

        if stand_in := overrides.stand_in:
            executor = self._for_environment(stand_in.environment)
            other_overrides = dataclasses.replace(overrides, stand_in=None)
            records = executor.run(job, other_overrides, deadline, traced=traced, cancel=cancel)
            return [with_original_frames(record, stand_in) for record in records]

        began_at = time.monotonic()
        try:
            record = self._run_child(job, overrides, deadline, cancel, traced=traced, insist=insist)
        except _LostTraceError:
            # The rest of the trace may have gone into a file of the package's, and made it fail.
            [untraced] = self.run(job, overrides, deadline, insist=insist, cancel=cancel)
            record = dataclasses.replace(untraced, lost_trace=True)
        if FACILITIES == "linux" and any(failure.signal == SIGILL for failure in record.failures):
            # The handler can wait for the GIL for ever, so the second run gets less time.
            seconds = _SPARE_SECONDS + 2 * (time.monotonic() - began_at)
            executor = self.with_timeout(min(self.timeout, seconds))
            record = executor._with_instructions(record, overrides, deadline, cancel)
        return [record]

    def _with_instructions(
        self, record: OrderRecord, overrides: RunOverrides, deadline: float, cancel: threading.Event
    ) -> OrderRecord:
        """Run a job again, to see the instructions at which it got SIGILL."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            file = Path(folder, "instructions")
            file.touch()
            self._run_child(
                record.job,
                overrides,
                deadline,
                cancel,
                traced=False,
                insist=False,
                instructions_file=file,
            )
            return with_instructions(record, read_events(file))

    def _run_child(
        self,
        job: Job,
        overrides: RunOverrides,
        deadline: float,
        cancel: threading.Event,
        *,
        traced: bool,
        insist: bool,
        instructions_file: Path | None = None,
    ) -> OrderRecord:
        steps = [Step.importing(module) for module in job.order]
        steps += job.probes
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        files = ChildFiles(folder, keeps_all_output=any(step.is_test for step in steps))
        tracer_class = tracer_for(self.environment.interpreter) if traced else LoadTracer
        tracer = tracer_class(files["trace"])
        command = [self.environment.interpreter.executable, "-u", str(_CHILD)]
        command += [str(self.scratch / "child-bytecode"), str(files["plan"])]
        changed = overrides.variables(self._variables)
        variables = {**self._variables, **changed, **tracer.variables()}
        settings = {**overrides.plan(), **tracer.plan()}
        if instructions_file:
            settings["instructions"] = str(instructions_file)
        try:
            self._write_plan(files, steps, settings, insist=insist)
            cwd = self._working_folder(files, steps)
            with self.slots:
                ending = supervise(
                    command,
                    env=variables,
                    cwd=cwd,
                    files=files,
                    timeout=self.timeout,
                    cancel=cancel,
                    deadline=deadline,
                    tracer=tracer,
                )
            child = _EndedChild(steps=steps, files=files, cwd=cwd, tracer=tracer, ending=ending)
            return self._read_record(job, child, overrides.prelude)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _read_record(self, job: Job, child: _EndedChild, prelude: str) -> OrderRecord:
        events = _read_events(child.files)
        steps = _with_importers(child.steps, events)
        log = EventLog(events, self.environment, paths.real(child.cwd), steps)
        if any(event["lost_trace"] for event in log.events):
            raise _LostTraceError
        bindings = child.tracer.bindings(log, child.ending.pid, self.search)

        results = []
        for result in step_results(steps, log, child.ending, child.files, self.timeout, prelude):
            if result.step.needs and not result.step.target:
                continue  # no target has imported the package that the probe is for
            _raise_if_disk_is_full(result)
            results.append(result)

        imported: set[str] = set()
        for event in log.all("done"):
            imported.update(event.get("imported", ()))
        targets_outside_order = self.targets.keys() - set(job.order)

        requests: tuple[LoadRequest, ...] = ()
        if any(result.failure for result in results):
            journal = child.files["journal"]
            of_workers = read_events(journal) if journal.exists() else []
            requests = load_requests(log, bindings, steps, of_workers)

        return OrderRecord(
            requests=requests,
            targets=self._distributions_of(job.order),
            bindings=bindings,
            search=self.search,
            results=tuple(results),
            output=child.files.printed(),
            environment=self.environment,
            importers=log.importers(),
            complaints=log.complaints(),
            trace_level=tracer_for(self.environment.interpreter).level,
            job=job,
            self_imported=frozenset(imported & targets_outside_order),
        )

    def _for_environment(self, environment: Environment) -> OrderExecutor:
        """Return an executor for the same modules in another environment."""
        targets: dict[str, Dist | None] = {}
        for module, dist in self.targets.items():
            targets[module] = environment.site.distributions.get(dist.name) if dist else None
        search = search_of(environment.interpreter, Catalog(environment.site))
        return dataclasses.replace(self, environment=environment, search=search, targets=targets)

    def _distributions_of(self, order: Order) -> dict[str, Dist | None]:
        """Give each module its distribution. The user's own native code counts as one."""
        dists = {}
        for module in order:
            dist = self.targets.get(module)
            if dist is None:
                dist = self.environment.site.own_code.get(module.partition(".")[0])
            dists[module] = dist
        return dists

    @cached_property
    def _stand_ins(self) -> StandIns:
        return StandIns(self.environment, self.scratch, self.releases_at_hand)

    @cached_property
    def _importable_names(self) -> frozenset[str]:
        """The top-level names that can be imported."""
        names = set(sys.stdlib_module_names)
        for dist in self.environment.site.distributions.values():
            names.update(dist.top_names)
        return frozenset(names)

    @cached_property
    def _variables(self) -> Mapping[str, str]:
        """The environment variables that every child gets."""
        variables = dict(self.environment.variables)
        programs = layout.program_folders(self.environment.interpreter.executable)
        variables["PATH"] = os.pathsep.join([*programs, variables.get("PATH", os.defpath)])
        if FACILITIES == "windows":
            # A console takes any text, but the child's output goes to a file.
            variables["PYTHONIOENCODING"] = "utf-8"
        # The child writes bytecode itself, in a form that cannot outlive its source.
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
        if self.scripts:
            # The controls lose these too, so that only the imports differ between the runs.
            for name in _VARIABLES_THAT_WEAKEN_SCRIPTS:
                variables.pop(name, None)
        if python_path := variables.get("PYTHONPATH"):
            # A child has another working folder, so a relative entry would mean something else.
            folders = [os.path.abspath(folder) for folder in python_path.split(os.pathsep)]
            variables["PYTHONPATH"] = os.pathsep.join(folders)
        return variables

    @cached_property
    def _bytecode_folder(self) -> str | None:
        """The folder for bytecode: empty for its usual place, and None to write no bytecode."""
        if self.is_scratch:
            return ""
        if self.environment.interpreter.version.startswith("3.7."):
            return None  # sys.pycache_prefix needs Python 3.8
        if all(_has_bytecode(dist) for dist in self.targets.values() if dist):
            return None  # a separate folder would hide the bytecode that is installed
        cache = writable_folder("bytecode")
        if cache is None or shutil.disk_usage(cache).free < _ROOM_FOR_BYTECODE:
            return None
        return str(cache)

    def _working_folder(self, files: ChildFiles, steps: Sequence[Step]) -> Path:
        """Make a folder for one run, so that the files which parallel runs make do not collide."""
        folder = files.folder / "work"
        folder.mkdir()
        has_script = any(step.kind == "script" for step in steps)
        if self.workdir is None or not has_script:
            return folder
        try:
            for entry in self.workdir.iterdir():
                link(entry, folder / entry.name)
        except OSError:
            if FACILITIES != "windows":
                raise
            # The user's folder is on another drive, or the file system has no junctions.
            return self.workdir
        return folder

    def _write_plan(
        self,
        files: ChildFiles,
        steps: Sequence[Step],
        settings: Mapping[str, object],
        *,
        insist: bool,
    ) -> None:
        """Write the file that tells the child what to do, and make the files for its answers."""
        watched = set(self.targets)
        for step in steps:
            watched.update(step.needs)
        own_code = self.environment.site.own_code.values()
        plan = {
            **settings,
            "facilities": FACILITIES,
            "stack_signal": HANG_SIGNAL,
            # The plan is a Python literal, and there is no literal for infinity.
            "timeout": min(self.timeout, sys.float_info.max),
            "steps": [_step_plan(step, files.pixels(number)) for number, step in enumerate(steps)],
            "watched": list(watched),
            "imports": len([step for step in steps if step.kind == "import"]),
            "own_code": [dist.root for dist in own_code if dist.modules],
            "insist": insist,
            "bytecode": self._bytecode_folder,
            "events": str(files["events"]),
            "journal": str(files["journal"]),
            "output": str(files["output"]),
            "stacks": str(files["stacks"]),
            "trace": str(files["trace"]),
        }
        files["plan"].write_text(ascii(plan), "ascii")
        files["events"].touch()
        files["stacks"].touch()


@dataclass(frozen=True, kw_only=True)
class _EndedChild:
    """A child process that has ended, and whose files are yet to be read."""

    steps: Sequence[Step]
    files: ChildFiles
    cwd: Path
    tracer: LoadTracer
    ending: ChildEnding


def _step_plan(step: Step, pixels: Path) -> dict[str, object]:
    return {
        "kind": step.kind,
        "target": step.target,
        "file": step.file,
        "function": step.function,
        "forks": step.forks,
        "compares": step.compares,
        "needs": step.needs,
        "is_test": step.is_test,
        "sample": str(step.sample.path) if step.sample else None,
        "pixels": str(pixels),
    }


def _read_events(files: ChildFiles) -> list[Event]:
    try:
        return read_events(files["events"])
    except (SyntaxError, ValueError):
        # A full disk has cut a line short, and later there was room again.
        raise disk.full_disk_error(None) from None


def _with_importers(steps: Sequence[Step], events: Sequence[Event]) -> list[Step]:
    """Give each probe of a package that is no target to the target that has imported it."""
    importers: dict[str, str | None] = {}
    for event in events:
        if event["event"] == "done" and steps[event["step"]].kind == "import":
            for module in event["imported"]:
                importers.setdefault(module, steps[event["step"]].target)
    return [_with_importer(step, importers) for step in steps]


def _with_importer(step: Step, importers: Mapping[str, str | None]) -> Step:
    if not step.needs:
        return step
    for module in step.needs:
        if importer := importers.get(module):
            return dataclasses.replace(step, target=importer)
    return dataclasses.replace(step, target=None)


def _has_bytecode(dist: Dist) -> bool:
    """Say whether a distribution was compiled when it was installed. One folder is the sample."""
    folders = {os.path.dirname(file) for file in dist.files if file.endswith(".py")}
    if not folders:
        return True
    return os.path.isdir(f"{dist.root}/{min(folders)}/__pycache__")


def _raise_if_disk_is_full(result: StepResult) -> None:
    """Raise if a step failed because of a full disk, which says nothing about a package."""
    if result.failure is None:
        return
    for line in result.failure.text.splitlines():
        if disk.mentions_full_disk(line):
            message = f"{result.step.name} failed, since a disk is full: {line.strip()}"
            raise WheelguardError(message)
