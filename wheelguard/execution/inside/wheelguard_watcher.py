"""Keep the journal of one process of the user's command, and stay out of its way."""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_cpu as cpu
    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
    from wheelguard.execution.inside import wheelguard_hosts as hosts
    from wheelguard.execution.inside import wheelguard_os as system
    from wheelguard.execution.inside import wheelguard_overrides as overrides
else:
    import wheelguard_cpu as cpu
    import wheelguard_events as events
    import wheelguard_hooks as hooks
    import wheelguard_hosts as hosts
    import wheelguard_os as system
    import wheelguard_overrides as overrides

#: Programs and shells claim low descriptors unasked, so ours start here.
FIRST_DESCRIPTOR = 230
# A process waits for its tracer for about a second at most.
TRACER_CHECKS = 2000
TRACER_CHECK_SECONDS = 0.0005

CO_GENERATOR = 0x20
CO_COROUTINE = 0x80
CO_ASYNC_GENERATOR = 0x200
RESUMABLE_CODE = CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR


class JournalWriter(events.Recorder):
    """Writes the events of one process to a folder of its own. A fork starts with its parent's."""

    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        self.history: list[dict[str, Any]] = []
        #: The traces of the process's ancestors, each with its length at the fork.
        self.inherited_traces: list[tuple[str, int]] = []
        #: ``begin`` points this descriptor to the file of the process, and does so again in a fork.
        self.stacks_descriptor = os.open(os.devnull, os.O_WRONLY)
        self.trace_descriptors = system.descriptors_of(self.trace)
        self.instruction_catcher = cpu.InstructionCatcher(
            lambda fields: self.send("illegal instruction", **fields), is_emulated=True
        )

    @property
    def folder(self) -> str:
        return f"{self.plan['folder']}/{self.pid}"

    @property
    def inherited_lengths(self) -> list[int]:
        return [length for _, length in self.inherited_traces]

    def begin(self, *, is_fork: bool) -> None:
        """Make the files of this process, and wait until wheelguard traces it."""
        os.makedirs(self.folder, exist_ok=True)
        redirect({self.stacks_descriptor}, f"{self.folder}/stacks")
        first_event = {
            "event": "begin",
            "parent": os.getppid(),
            "inherited": self.inherited_lengths,
            "is_fork": is_fork,
        }
        for event in (first_event, *self.history):
            events.append(f"{self.folder}/events", event)
        self.wait_for_tracer()

    def wait_for_tracer(self) -> None:
        """Ask for a tracer, and wait for it: a worker can crash within a millisecond."""
        # Without O_NONBLOCK, opening the pipe would hang once wheelguard has ended.
        pipe = os.open(self.plan["bell"], os.O_WRONLY | os.O_NONBLOCK)
        os.write(pipe, b"%d\n" % self.pid)
        os.close(pipe)
        for _ in range(TRACER_CHECKS):
            if os.path.exists(f"{self.folder}/seen"):
                return
            time.sleep(TRACER_CHECK_SECONDS)

    def begin_fork(self) -> None:
        """Give a forked child files of its own: it would go on writing into its parent's trace."""
        parent_trace = self.trace
        self.pid = os.getpid()
        self.history = [event for event in self.history if event["event"] != "exception"]
        if self.trace_descriptors:
            self.inherit_trace(parent_trace)
        self.begin(is_fork=True)

    def inherit_trace(self, parent_trace: str) -> None:
        """Start a new trace, and keep links to the earlier ones, whose files may be deleted."""
        traces = [*self.inherited_traces, (parent_trace, system.file_size(parent_trace))]
        os.makedirs(self.folder, exist_ok=True)
        self.inherited_traces = []
        for number, (path, length) in enumerate(traces):
            link = f"{self.folder}/trace-{number}"
            os.link(path, link)
            self.inherited_traces.append((link, length))
        redirect(self.trace_descriptors, self.trace)

    def record_change(
        self, kind: str, name: str, *, before: str | None, value: str | None, **origin: object
    ) -> None:
        """Record only what imports change, since a program may change its state without end."""
        if not origin.get("line") and not origin.get("author"):
            return
        lines = events.stack()
        is_in_import = any(module for _file, _number, module, _origin in lines)
        if is_in_import and self.is_new(kind, name, value, lines[-1]):
            super().record_change(kind, name, before=before, value=value, **origin)

    def record_exception(self, error: BaseException, **fields: object) -> None:
        """Record each kind of exception from one line once, since a loop may raise without end."""
        line = raising_line(error)
        if line is None:
            return
        # The same exception is recorded again if it then turns out to matter more.
        weight = ("is_fatal" in fields, "is_glimpsed" in fields)
        if self.is_new(self.pid, type(error).__name__, line, weight):
            super().record_exception(error, **fields)

    def send(self, event: str, **fields: object) -> None:
        if os.getpid() != self.pid:  # native code can fork without telling Python
            return
        trace_size = sum(self.inherited_lengths) + system.file_size(self.trace)
        record = {"event": event, "time": trace_size, **fields}
        self.history.append(record)
        events.append(f"{self.folder}/events", record)


def redirect(descriptors: set[int], path: str) -> None:
    """Make some descriptors append to another file."""
    source = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for descriptor in descriptors:
        os.dup2(source, descriptor, inheritable=False)
    os.close(source)


def raising_line(error: BaseException) -> tuple[str, int] | None:
    """Return the file and the number of the line that raised an exception, if it was raised."""
    entry = error.__traceback__
    if entry is None:
        return None
    while entry.tb_next is not None:
        entry = entry.tb_next
    return entry.tb_frame.f_code.co_filename, entry.tb_lineno


def was_uncaught(error: BaseException) -> bool:
    """Say whether an exception went all the way up to the program's outermost frame."""
    if error.__traceback__ is None:
        return False
    outermost = error.__traceback__.tb_frame
    # The frame of a generator or a coroutine has no caller either, once it has ended.
    if outermost.f_code.co_flags & RESUMABLE_CODE:
        return False
    return outermost.f_back is None


def watch_exit(journal: JournalWriter) -> None:
    """Record the end of the process, and the exception that caused it."""
    real_exit = os._exit

    def at_exit() -> None:
        error = getattr(sys, "last_value", None)  # pytest also puts a test's failure there
        if error is not None and was_uncaught(error):
            journal.record_exception(error, is_fatal=True)
        journal.send("exit", status=None)

    def exit_at_once(status: int) -> None:
        events.quietly(journal.send)("exit", status=status)
        real_exit(status)

    hooks.replace_os_function("_exit", exit_at_once)
    atexit.register(events.quietly(at_exit))


def clean_printed_tracebacks() -> None:
    """Keep the hooks' frames out of the traceback of an uncaught exception, before Python 3.11."""
    real_show = sys.excepthook
    if sys.version_info >= (3, 11) or real_show is not sys.__excepthook__:
        return

    def show_exception(error_class: Any, error: BaseException, traceback: Any) -> None:
        hooks.hide_own_frames(error)
        real_show(error_class, error, error.__traceback__)

    # Programs compare the two, to learn whether another library has set a hook.
    vars(sys).update(excepthook=show_exception, __excepthook__=show_exception)


def watch_formatted_exceptions(journal: JournalWriter) -> None:
    """Record each exception that is given to ``traceback``, as workers and test runners do."""

    def create(cls: type, *arguments: Any, **options: Any) -> Any:
        is_cause_of_another = options.get("_seen")
        if not is_cause_of_another:
            error = arguments[1] if len(arguments) > 1 else options.get("exc_value")
            events.quietly(journal.record_exception)(error)
        return object.__new__(cls)

    def patch_traceback(module: ModuleType) -> None:
        # The backport of exception groups replaces __init__, so the hook is in __new__.
        module.TracebackException.__new__ = staticmethod(create)

    hooks.patch_after_import("traceback", events.quietly(patch_traceback))


def watch_children(journal: JournalWriter, hooks_folder: str) -> None:
    """Watch each fork, and each new Python even if it is given a PYTHONPATH of its own."""

    def patch_subprocess(module: ModuleType) -> None:
        real = module.Popen.__init__

        def initialise(self: Any, args: Any, *rest: Any, **options: Any) -> None:
            env = os.environ if options.get("env") is None else options["env"]
            if starts_python(args) and hooks_folder not in str(env.get("PYTHONPATH", "")):
                options["env"] = with_first_on_path(env, hooks_folder)
            try:
                real(self, args, *rest, **options)
            except BaseException as error:
                hooks.hide_own_frames(error)
                raise

        vars(initialise)["__wrapped__"] = real
        module.Popen.__init__ = initialise

    os.register_at_fork(after_in_child=events.quietly(journal.begin_fork))
    hooks.patch_after_import("subprocess", events.quietly(patch_subprocess))


def starts_python(args: object) -> bool:
    """Guess whether the ``args`` of ``subprocess.Popen`` start a Python."""
    if isinstance(args, (list, tuple)):
        return bool(args) and "python" in repr(args[0])
    return "python" in repr(args)


def with_first_on_path(env: Any, folder: str) -> dict[Any, Any]:
    """Return a copy of some environment variables, with a folder at the start of PYTHONPATH."""
    entries = [folder]
    python_path = os.fsdecode(env.get("PYTHONPATH", ""))
    if python_path:
        entries.append(python_path)
    return {**env, "PYTHONPATH": os.pathsep.join(entries)}


def read_proc_strings(name: str) -> list[str]:
    """Read a file in ``/proc/self`` in which each string ends with a null byte."""
    with open(f"/proc/self/{name}", "rb") as file:
        *strings, _rest = os.fsdecode(file.read()).split("\0")
    return strings


def initial_variables() -> dict[str, str]:
    """Return the variables that the process was started with, before Python changed any."""
    variables = {}
    for entry in read_proc_strings("environ"):
        name, _, value = entry.partition("=")
        if name:
            variables[name] = value
    return variables


def start_again_traced(plan: dict[str, Any], variables: dict[str, str]) -> None:
    """Execute Python again with ``LD_DEBUG``, which the loader reads only at the start.

    No other program gets the variable: one that cannot open the file prints the trace instead.
    """
    program = os.readlink("/proc/self/exe")
    if "LD_DEBUG" in variables or not os.path.basename(program).startswith("python"):
        return
    if os.uname().machine == plan["machine"] and system.is_emulated(plan["stack_signal"]):
        # The host would run the program itself. Only a wrapper leads back into the emulator.
        if os.path.samefile(sys.executable, program):
            return
        program = sys.executable

    # The loader takes the first free descriptor for its trace, so the low ones are filled for now.
    padding = [os.open(os.devnull, os.O_RDONLY)]
    try:
        while padding[-1] < FIRST_DESCRIPTOR - 1:
            padding.append(os.dup(padding[0]))
        for descriptor in padding:
            os.set_inheritable(descriptor, True)

        command = read_proc_strings("cmdline")
        traced_variables = {
            **variables,
            "LD_DEBUG": plan["debug"],
            "LD_DEBUG_OUTPUT": plan["trace"],
            "WHEELGUARD_PADDING": " ".join(str(descriptor) for descriptor in padding),
        }
        try:
            os.execve(program, command, traced_variables)
        except OSError:  # a program of another machine, which a wrapper gives to an emulator
            os.execve(sys.executable, command, traced_variables)
    finally:
        for descriptor in padding:
            os.close(descriptor)


def open_journal(plan: dict[str, Any]) -> JournalWriter:
    """Begin the journal of this process, with its stacks in case of a crash or a hang."""
    # The journal comes before the padding goes, so that its descriptor is a high one too.
    journal = JournalWriter(plan)
    for descriptor in os.environ.pop("WHEELGUARD_PADDING", "").split():
        os.close(int(descriptor))
    for trace_descriptor in journal.trace_descriptors:
        os.set_inheritable(trace_descriptor, False)

    system.write_stacks_on(plan["stack_signal"], journal.stacks_descriptor)
    if not faulthandler.is_enabled():  # the user may have asked for the stacks on standard error
        faulthandler.enable(journal.stacks_descriptor)
    if system.is_emulated(plan["stack_signal"]):  # a tracer would see only the emulator's code
        events.quietly(journal.instruction_catcher.install)()
    journal.begin(is_fork=False)
    return journal


@events.quietly
def start(hooks_folder: str) -> None:
    """Start watching this process. ``sitecustomize`` calls this before the program runs."""
    with open(f"{hooks_folder}/plan", encoding="ascii") as file:
        plan = eval(file.read())  # ast is not free of native code everywhere
    variables = initial_variables()
    events.quietly(start_again_traced)(plan, variables)

    if os.environ.get("LD_DEBUG_OUTPUT") == plan["trace"]:
        del os.environ["LD_DEBUG"]
        del os.environ["LD_DEBUG_OUTPUT"]
    sys.path[:] = [entry for entry in sys.path if entry != hooks_folder]

    journal = open_journal(plan)
    journal.send(
        "start",
        executable=sys.executable,
        hooks=hooks_folder,
        clock=time.time(),
        command=read_proc_strings("cmdline"),
        environment=variables,
        cwd=os.getcwd(),
    )
    hooks.guard_descriptors({journal.stacks_descriptor, *journal.trace_descriptors})
    journal.install()
    clean_printed_tracebacks()
    watch_exit(journal)
    watch_formatted_exceptions(journal)
    hosts.watch_handlers(journal)
    hosts.watch_sources(journal)
    watch_children(journal, hooks_folder)
    overrides.override_imports(plan)
