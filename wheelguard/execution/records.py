"""The jobs that processes run, and the records of what the processes did."""

from __future__ import annotations

import dataclasses
import enum
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from wheelguard.host import paths
from wheelguard.host.memo import Memo
from wheelguard.model import Import, Location, Outcome, Process

if TYPE_CHECKING:
    from wheelguard.environment.distribution import Dist, Owner
    from wheelguard.environment.environment import Environment
    from wheelguard.execution.samples import Sample
    from wheelguard.execution.stack_lines import StackLine
    from wheelguard.loader.bindings import Bindings, OpenAttempt
    from wheelguard.loader.search import LibrarySearch

Order = tuple[str, ...]
StepKind = Literal["start", "import", "script", "probe", "exit"]
#: How much of a real process's bindings was seen: each symbol, each file, or only what Python
#: opened and what was loaded in the end. A model of the loader gives the rest.
TraceLevel = Literal["symbols", "files", "model"]

#: Folders, addresses and numbers in a message, which can differ from one run to the next.
_VARYING_TEXT = re.compile(r"/\S*/|0x[0-9a-fA-F]+|\d+")


@dataclass(frozen=True)
class Step:
    """An import, the user's script, a built-in probe, or the interpreter's start or exit."""

    kind: StepKind
    name: str
    #: The module that is imported or probed.
    target: str | None = None
    #: The Python file of a script or a probe.
    file: str | None = None
    #: For a built-in probe, the function to call and the sample to give to that function.
    function: str | None = None
    sample: Sample | None = None
    #: Call the function, fork, and take the result of calling it again in the child.
    forks: bool = False
    #: The function takes no sample, and returns a result together with the right result.
    compares: bool = False
    #: The probe of a package that is no target runs only if the imports load one of these modules.
    needs: tuple[str, ...] = ()
    #: The script is a test's code: its asserts show their values, and all its output is kept.
    is_test: bool = False

    @classmethod
    def importing(cls, module: str) -> Step:
        """Make the step that imports a module."""
        return cls(kind="import", name=f"import {module}", target=module)

    def decodes_same_format(self, other: Step) -> bool:
        """Say whether two probes send samples of the same format through the same target."""
        if self.sample is None or other.sample is None:
            return False
        return self.sample.format == other.sample.format and self.target == other.target


START = Step(kind="start", name="start")
EXIT = Step(kind="exit", name="exit")


@dataclass(frozen=True)
class Job:
    """The modules to import, in order, and the scripts and probes to run after them."""

    order: Order
    probes: tuple[Step, ...] = ()


@dataclass(frozen=True)
class StateChange:
    """Something that an import changed for the whole process."""

    #: Every run records the first four kinds, and a run that inspects the state records all.
    kind: Literal[
        "variable", "flags", "floats", "locale",
        "c-variable", "signal", "blocked", "folder", "umask", "limit",
    ]  # fmt: skip
    #: The name of the variable or other setting. For the flags, their new value in words.
    name: str
    before: str | None = None
    value: str | None = None
    #: The line that made the change, or else the distribution whose code was running.
    location: Location | None = None
    author: Dist | None = None
    #: The import during which the change was made: a target, or a dependency of one.
    module: str = ""


class Frame(NamedTuple):
    """A line of Python on a stack."""

    file: str
    line: int
    function: str
    #: Where the running expression starts and ends, as lines and columns, if that is known.
    span: tuple[tuple[int, int], tuple[int, int]] | None = None


class AbsentName(NamedTuple):
    """An attribute or a submodule that some code has asked for in vain."""

    name: str
    #: The file that the module or the object is from, and the file whose code asked.
    origin: str
    asker: str
    #: The object is no module and no class, so it may have been an argument of the wrong type.
    is_of_instance: bool


class Complaint(NamedTuple):
    """A warning or an exception that came while an extension module started, hidden or not."""

    #: The path of the extension module.
    file: str
    text: str
    is_raised: bool


@dataclass(frozen=True)
class FailureSite:
    """Where a failure happened, and whose code was involved."""

    #: The user's innermost line.
    location: Location | None = None
    #: The native files of the crash or the hang, the innermost first, each with its owner.
    native: Mapping[str, Owner] = field(default_factory=dict)
    #: The owners of the native call that was running.
    called: frozenset[Owner] = frozenset()
    #: The owners whose calls gave the values in the failing statement.
    used: frozenset[Owner] = frozenset()
    #: The user's own code raised the exception, so the message is not a library's.
    is_users_message: bool = False
    #: The statement computes near the smallest floating-point numbers.
    has_tiny_floats: bool = False


@dataclass(frozen=True)
class IllegalInstruction:
    """An instruction that the processor has refused, and the file that it is in."""

    #: The path as the kernel gives it, with all links followed.
    file: str
    #: The bytes from the start of the instruction. They may go on beyond its end.
    code: bytes
    #: As ``uname`` gives it in the process.
    machine: str
    #: An emulator ran the code, so this host's processor says nothing about it.
    is_emulated: bool = False

    @classmethod
    def from_event(cls, event: Mapping[str, Any]) -> IllegalInstruction:
        """Read what the ``InstructionCatcher`` of a process has reported."""
        return cls(
            file=event["file"],
            code=bytes.fromhex(event["code"]),
            machine=event["machine"],
            is_emulated=event["is_emulated"],
        )


class Spawning(enum.Enum):
    """Whether a program that forks its workers could spawn them."""

    POSSIBLE = enum.auto()
    #: Each spawned worker would run the script's own work again.
    NEEDS_MAIN_GUARD = enum.auto()
    #: The program forks without multiprocessing, as with ``os.fork``.
    NO_START_METHOD = enum.auto()


@dataclass(frozen=True)
class LostThreads:
    """A forked worker never woke in a file whose threads had stayed behind in its parent."""

    #: The path as the kernel gives it, with all links followed.
    file: str
    spawning: Spawning


@dataclass(frozen=True, eq=False)
class Failure:
    """An exception, a crash, a hang, a wrong result or a bare exit status."""

    step: Step
    outcome: Outcome
    detail: str
    #: What was printed during the step.
    output: str = ""
    stack: str = ""
    #: The lines of Python on the stack, the outermost first.
    frames: tuple[Frame, ...] = ()
    #: The frames in the worker from which a pool has passed the exception on.
    worker_frames: tuple[Frame, ...] = ()
    #: The exception's class, and then its bases.
    classes: tuple[str, ...] = ()
    #: The messages of the exceptions that led to this exception.
    causes: str = ""
    #: The module that a ``ModuleNotFoundError`` was about.
    missing: str | None = None
    absent: AbsentName | None = None
    signal: int | None = None
    #: For SIGILL, the instruction, if it could be seen.
    instruction: IllegalInstruction | None = None
    site: FailureSite = FailureSite()
    lost_threads: tuple[LostThreads, ...] = ()
    #: The script ended well, but without calling its tests.
    is_empty_probe: bool = False

    @property
    def text(self) -> str:
        """The failure's message, the step's output, and the messages of earlier exceptions."""
        return f"{self.detail}\n{self.output}\n{self.causes}"

    @property
    def summary(self) -> str:
        """The first line of the detail, and the next line if the first only introduces it."""
        lines = [line.strip() for line in self.detail.splitlines() if line.strip()]
        if not lines:
            return ""
        if len(lines) > 1 and lines[0].endswith(":"):
            return f"{lines[0]} {lines[1]}"
        return lines[0]

    @property
    def symptom(self) -> tuple[str, str]:
        """The outcome, and the detail without the parts that differ from run to run."""
        return self.outcome, _VARYING_TEXT.sub("", paths.slashed(self.detail))

    @property
    def key(self) -> Hashable:
        """A value that is equal for the same failure in two runs."""
        if self.outcome == "timeout":
            # A process that hangs may be on any line of its loop.
            return self.step.name, self.outcome

        lines = []
        for frame in self.frames:
            if frame.file != "<string>" or not self.step.target:
                lines.append((frame.file, frame.line))
        if self.step.kind == "import":
            # It does not matter who asked for the import, so only the innermost line counts.
            lines = lines[-1:]
        # The lines tell two failures apart better than their messages do.
        place = tuple(lines) if lines else self.symptom
        exception_class = self.classes[:1]
        return self.step.name, self.outcome, exception_class, place

    def mentions(self, word: str) -> bool:
        """Say whether the failure's text contains a name."""
        return mentions(self.text, word)


def mentions(text: str, word: str) -> bool:
    """Say whether a text contains a name, with or without "lib", and not inside a longer name."""
    pattern = rf"(?<![a-z0-9])(?:lib)?{re.escape(word)}(?![a-z])"
    return re.search(pattern, text, re.IGNORECASE) is not None


@dataclass(frozen=True)
class StepResult:
    """How one step ended."""

    step: Step
    failure: Failure | None = None
    #: What was printed during the step.
    output: str = ""
    #: Why the build cannot run this probe. That is no failure.
    unavailable: str | None = None
    #: The probe is unavailable through an error that may be a fault of the package.
    is_untested: bool = False
    #: How far the pixels are from the sample's, out of 255: on average, and at most.
    distance: tuple[float, float] | None = None
    seconds: float = 0.0
    changes: tuple[StateChange, ...] = ()
    #: For each fork, the files in which other threads were waiting; None if that is not known.
    forks: tuple[frozenset[str] | None, ...] = ()
    #: The step ran another program, which has neither the imports nor an experiment's changes.
    has_children: bool = False

    @property
    def outcome(self) -> Outcome:
        """How the step ended, in the word that a report uses."""
        if self.failure:
            return self.failure.outcome
        if self.unavailable:
            return "unavailable"
        return "ok"


@dataclass(frozen=True, eq=False)
class LoadRequest:
    """A call of ``dlopen``, or of ``ctypes.util.find_library``."""

    #: A path or a library's name. For ``find_library("magic")``, that is ``libmagic.so``.
    name: str
    has_failed: bool
    is_lookup: bool = False
    #: What the loader did. None for ``find_library``, which does not ask the loader.
    attempt: OpenAttempt | None = None
    #: The lines of Python that asked, the outermost first. Empty for a call by native code.
    stack: tuple[StackLine, ...] = ()
    #: None in the user's command.
    step: Step | None = None

    @property
    def path(self) -> str | None:
        """The file that the loader found, whether it could be loaded or not."""
        return self.attempt.path if self.attempt else None


class Role(NamedTuple):
    """What a process is to the user's command."""

    kind: Literal["main", "worker", "kernel"] = "main"
    #: The name of the program that the process runs, or for which the process works.
    program: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class ProcessRecord(Memo):
    """The imports and the bindings of one process, whether predicted or observed."""

    #: The modules in import order, each with its distribution.
    targets: Mapping[str, Dist | None]
    #: None where the loader was not traced.
    bindings: Bindings | None = None
    search: LibrarySearch | None = None

    @property
    def order(self) -> Order:
        """The modules that the process imports."""
        return tuple(self.targets)

    @property
    def loaded(self) -> list[Dist]:
        """The distributions whose native code the process loaded."""
        if self.bindings is None or self.search is None:
            return []
        site = self.search.catalog.site
        owners = dict.fromkeys(site.owner(path) for path in self.bindings.objects)
        return [owner for owner in owners if owner]


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictedRecord(ProcessRecord):
    """A process that the model of the loader has predicted."""

    #: The imports alone load the files, and no later call is needed.
    is_reached: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class ObservedRecord(ProcessRecord):
    """A process that really ran."""

    is_command: ClassVar[bool] = False

    #: A step that the process did not reach has no result.
    results: tuple[StepResult, ...]
    output: str = ""
    environment: Environment | None = None
    #: For each module that has loaded native code or changed state, the outermost import above it.
    importers: Mapping[str, str] = field(default_factory=dict)
    trace_level: TraceLevel = "symbols"
    #: Only a process that has failed has these.
    requests: tuple[LoadRequest, ...] = ()
    complaints: tuple[Complaint, ...] = ()

    @property
    def failures(self) -> list[Failure]:
        """The failures of the steps, in the order in which the steps ran."""
        return [result.failure for result in self.results if result.failure]

    @property
    def passed(self) -> set[str]:
        """The names of the steps that ran and passed."""
        names = {result.step.name for result in self.results if result.outcome == "ok"}
        return names - {failure.step.name for failure in self.failures}

    @property
    def last_step_kind(self) -> StepKind:
        """The kind of step at which the process ended."""
        return self.results[-1].step.kind if self.results else "start"

    def with_only_targets(self, modules: Sequence[str]) -> ObservedRecord:
        """Return the record with fewer targets, so that its fixes name only these modules."""
        results = [result for result in self.results if result.step.target in (None, *modules)]
        targets = {name: self.targets[name] for name in modules}
        return dataclasses.replace(self, targets=targets, results=tuple(results))


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderRecord(ObservedRecord):
    """A process that wheelguard started for one import order."""

    job: Job
    #: The targets that the job's scripts have imported themselves.
    self_imported: frozenset[str] = frozenset()
    #: Native code closed the trace's descriptor, so this process ran without a trace.
    lost_trace: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class CommandRecord(ObservedRecord):
    """One process of the user's command."""

    is_command: ClassVar[bool] = True

    process: Process
    role: Role
    #: By distribution, the imports that loaded its native code.
    imports: Mapping[str, tuple[Import, ...]] = field(default_factory=dict)
    #: How the process ended, if it neither failed nor simply returned.
    ending: str = ""


def is_subsequence(some: Sequence[object], whole: Sequence[object]) -> bool:
    """Say whether every item of ``some`` is in ``whole``, and in the same order."""
    # A search in an iterator goes on where the last search has stopped.
    rest = iter(whole)
    return all(item in rest for item in some)
