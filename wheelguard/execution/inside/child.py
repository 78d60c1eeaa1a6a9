"""Carry out one order of ``check``, step by step: ``child.py BYTECODE_FOLDER PLAN_FILE``.

The folder is for the bytecode of this program's own modules, which all runs of a check share.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wheelguard.execution.inside import child_systems
    from wheelguard.execution.inside import wheelguard_bytecode as bytecode
    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
    from wheelguard.execution.inside import wheelguard_os as system
    from wheelguard.execution.inside import wheelguard_overrides as overrides
    from wheelguard.execution.inside.wheelguard_probe import ProbeWatcher
else:
    HERE = os.path.dirname(os.path.realpath(__file__))
    bytecode_setting = sys.dont_write_bytecode
    sys.path.insert(0, HERE)
    sys.dont_write_bytecode = True  # wheelguard may be installed in the environment under test
    import wheelguard_bytecode as bytecode

    # Compiling these modules can take longer than the import of a small package.
    own_bytecode = None
    # A worker that multiprocessing spawns runs this file too: under another name, with no folder.
    if __name__ == "__main__":
        bytecode_folder = sys.argv.pop(1)
        if hasattr(sys, "pycache_prefix"):  # from 3.8 on
            own_bytecode = bytecode.BytecodeCache(bytecode_folder)
            own_bytecode.install()
    import child_systems
    import wheelguard_events as events
    import wheelguard_hooks as hooks
    import wheelguard_os as system
    import wheelguard_overrides as overrides

    if own_bytecode:
        own_bytecode.uninstall()
    del sys.modules["child_systems"]  # a package may have a module of this name
    sys.dont_write_bytecode = bytecode_setting
    sys.path[:] = [entry for entry in sys.path if os.path.normpath(entry) != HERE]

STDIN = 0
#: The global names of each probe file that has been run, by its path.
PROBE_NAMESPACES: dict[str, dict[str, Any]] = {}
#: Python does not wait for daemon threads, and some never end. Those of a script get this long,
#: and so do the processes that a script has not waited for.
DAEMON_SECONDS = 1.0
#: An error with one of these words is about a native file, and not about an old release's API.
LOADER_WORDS = (".so", ".dylib", "DLL load failed")
#: A TypeError with some of these words says that a function has other parameters.
SIGNATURE_WORDS = ("keyword argument", "positional argument", "() takes ", "required argument")
LONGEST_VALUE = 99


class StepRecorder(events.Recorder):
    """Marks each event with its step, and with how much had been printed by then."""

    def __init__(self, plan: dict[str, Any]) -> None:
        super().__init__(plan)
        self.platform = child_systems.SYSTEMS[plan["facilities"]](plan)
        self.platform.prepare()
        self.trace_descriptors = self.platform.descriptors_of(self.trace)
        #: The number of the running step. It is -1 before the first.
        self.step = -1
        self.step_began_at = 0.0
        self.children_before_step: object = None
        #: The step in which each thread was started.
        self.thread_steps: dict[Any, int] = {}
        #: Those of the watched modules that the imports have loaded.
        self.imported: set[str] = set()
        self.probe_watcher: ProbeWatcher | None = None
        self.open_stacks_file()
        if "instructions" in plan:
            self.catch_illegal_instructions()

    @property
    def is_in_fork(self) -> bool:
        return os.getpid() != self.pid

    def open_stacks_file(self) -> None:
        self.stacks_descriptor = os.open(self.plan["stacks"], os.O_WRONLY | os.O_APPEND)
        faulthandler.enable(self.stacks_descriptor)
        self.platform.watch_for_hangs(self.stacks_descriptor)

    def catch_illegal_instructions(self) -> None:
        """Have this process and its forks write down the instruction that gives SIGILL."""

        def report(fields: dict[str, Any]) -> None:
            events.append(self.plan["instructions"], {"step": self.step, **fields})

        self.instruction_catcher = import_own("wheelguard_cpu").InstructionCatcher(
            report, is_emulated=system.is_emulated(self.plan["stack_signal"])
        )
        events.quietly(self.instruction_catcher.install)()

    def send(self, event: str, **fields: object) -> None:
        if not self.is_in_fork:
            self.write_event(event, fields)
        if self.plan["insist"]:  # take the fatal signals back from a package that handles them
            faulthandler.disable()
            faulthandler.enable(self.stacks_descriptor)

    def write_event(self, event: str, fields: dict[str, object]) -> None:
        # Native code can close descriptors behind the back of guard_descriptors.
        has_trace = all(leads_to(descriptor, self.trace) for descriptor in self.trace_descriptors)
        if not leads_to(self.stacks_descriptor, self.plan["stacks"]):
            self.open_stacks_file()
        record = {
            "event": event,
            "step": self.step,
            **fields,
            "lost_trace": not has_trace,
            "time": system.file_size(self.trace),
            "printed": system.file_size(self.plan["output"]),
        }
        events.append(self.plan["events"], record)

    def record_change(
        self, kind: str, name: str, *, before: str | None, value: str | None, **origin: object
    ) -> None:
        """Record what the targets' imports change. An inspection adds the imports of scripts."""
        is_import_step = self.step < self.plan["imports"]
        # Only an inspection knows which packages are being imported.
        if is_import_step or self.packages.is_inside_package:
            super().record_change(kind, name, before=before, value=value, **origin)

    def record_exception(self, error: BaseException, **fields: object) -> None:
        """Count a thread's exception against the step that started the thread."""
        if "is_ignored" in fields and "threading" in sys.modules:
            thread = sys.modules["threading"].current_thread()
            fields["step"] = self.thread_steps.get(thread, self.step)
        super().record_exception(error, **fields)

    def record_lookup(self, **fields: object) -> None:
        if self.is_in_fork and self.probe_watcher:  # a fork writes only to the probe's journal
            self.probe_watcher.send("lookup", **fields)
        else:
            super().record_lookup(**fields)

    def watch_probes(self) -> ProbeWatcher:
        """Return the watcher of the user's scripts. A run with no script does not pay for one."""
        if self.probe_watcher is None:
            watcher: ProbeWatcher = import_own("wheelguard_probe").ProbeWatcher(
                self.plan["journal"]
            )
            watcher.install(self.stacks_descriptor)
            self.probe_watcher = watcher
        return self.probe_watcher

    def begin_step(self) -> None:
        self.note_new_threads()
        self.step += 1
        self.send("step")
        self.platform.restart_clock(self.stacks_descriptor)
        self.step_began_at = time.monotonic()
        self.children_before_step = self.platform.children_activity()

    def note_new_threads(self) -> None:
        if "threading" not in sys.modules:
            return
        threading = sys.modules["threading"]
        for thread in threading.enumerate():
            if thread is not threading.main_thread():
                self.thread_steps.setdefault(thread, self.step)

    def end_step(self, step: dict[str, Any], result: dict[str, Any]) -> None:
        events.quietly(self.check_state)()
        fields: dict[str, object] = {
            "seconds": time.monotonic() - self.step_began_at,
            "children": self.platform.children_activity() != self.children_before_step,
        }
        if step["kind"] != "probe":
            present = [name for name in self.plan["watched"] if name in sys.modules]
            fields["imported"] = present
            if step["kind"] == "import":
                self.imported.update(present)
        self.send("done", **fields, **result)

    def list_images(self) -> None:
        """Record the loaded images, when no step is left that ctypes could disturb."""
        if not self.plan.get("lists_images"):
            return
        # With no process id, nothing is recorded: what ctypes loads is not the packages' doing.
        self.pid = 0
        try:
            files = child_systems.loaded_images()
        finally:
            self.pid = os.getpid()
        self.send("images", files=files)


def import_own(name: str) -> Any:
    """Import a module from this folder, and leave the path and the bytecode setting as they are."""
    setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, hooks.HERE)
    try:
        return __import__(name)
    finally:
        sys.path.remove(hooks.HERE)
        sys.dont_write_bytecode = setting


def leads_to(descriptor: int, path: str) -> bool:
    """Say whether a descriptor is still open on a file."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def compile_file(path: str, namespace: dict[str, Any], *, is_test: bool = False) -> Any:
    """Compile a file that is to run in a namespace. The asserts of a test show their values."""
    namespace["__file__"] = path
    with open(path, "rb") as file:
        source = file.read()
    if not is_test:
        return compile(source, path, "exec", dont_inherit=True, optimize=0)
    rewriter: dict[str, Any] = {"__name__": "wheelguard_assert_values"}
    exec(compile_file(os.path.join(hooks.HERE, "assert_values.py"), rewriter), rewriter)
    return rewriter["compile_test"](source, path, namespace)


def run_import(step: dict[str, Any]) -> None:
    __import__(step["target"])


def run_script(step: dict[str, Any], recorder: StepRecorder) -> None:
    """Run a file as ``python FILE`` would."""
    module_type = type(sys)
    module = module_type("__main__")
    sys.modules["__main__"] = module
    sys.argv[:] = [step["file"]]
    sys.path.insert(0, os.path.dirname(step["file"]))
    # A .pth file or an import may have set the variable, and the script's workers would get it.
    if "PYTHONOPTIMIZE" in os.environ:
        del os.environ["PYTHONOPTIMIZE"]

    code = compile_file(step["file"], vars(module), is_test=step["is_test"])
    watcher = recorder.watch_probes()
    watcher.begin_script(recorder.step, code)
    try:
        exec(code, vars(module))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    finally:
        if not recorder.is_in_fork:
            watcher.end_script(code, vars(module))


def probe_function(step: dict[str, Any]) -> Any:
    """Return the function of a probe. Each probe file is run only once."""
    file = step["file"]
    if file not in PROBE_NAMESPACES:
        PROBE_NAMESPACES[file] = {"__name__": "wheelguard_probe"}
        exec(compile_file(file, PROBE_NAMESPACES[file]), PROBE_NAMESPACES[file])
    return PROBE_NAMESPACES[file][step["function"]]


def run_probe(step: dict[str, Any]) -> dict[str, Any]:
    """Run a probe that decodes a sample, and leave its pixels in a file for wheelguard to judge."""
    function = probe_function(step)
    result = function(step["sample"])
    if isinstance(result, str):
        return {"unavailable": result}

    pixels = memoryview(result)
    with open(step["pixels"], "wb") as file:
        file.write(pixels.tobytes())
    if step["forks"]:
        repeat_in_fork({**step, "forks": False})
    return {"shape": pixels.shape, "format": pixels.format}


def run_comparison(step: dict[str, Any], *, is_control: bool) -> dict[str, Any]:
    """Run a probe that returns its result together with the right result.

    The control, which imports one package alone, shows whether a release has what the probe calls.
    """
    function = probe_function(step)
    try:
        found, expected = function()
    except (AttributeError, ImportError, NotImplementedError, TypeError) as error:
        text = f"{error} {error.__context__}"
        is_loader_error = any(word in text for word in LOADER_WORDS)
        if is_loader_error or not is_control:
            raise
        is_untested = not shows_missing_feature(error, step["file"])
        return {"unavailable": events.message(error), "is_untested": is_untested}

    if found == expected:
        return {}
    return {"mismatch": f"got {repr(found)[:LONGEST_VALUE]}, not {repr(expected)[:LONGEST_VALUE]}"}


def shows_missing_feature(error: Exception, probe_file: str) -> bool:
    """Say whether an error shows that a release lacks what a probe calls, and not a fault."""
    if isinstance(error, NotImplementedError):
        return True

    # A missing name or a wrong signature is noticed before the package's own code runs.
    entry = error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        is_lookup = code.co_name == "__getattr__" or hooks.is_machinery(entry.tb_frame)
        if code.co_filename != probe_file and not is_lookup:
            return False
        entry = entry.tb_next

    if isinstance(error, ImportError):
        # The release lacks a part of its own, unless the whole of another package is missing.
        return (error.name or "").partition(".")[0] in sys.modules
    if isinstance(error, AttributeError):
        return "'NoneType' object" not in str(error)  # a call has returned nothing
    return any(words in str(error) for words in SIGNATURE_WORDS)


def repeat_in_fork(step: dict[str, Any]) -> None:
    """Repeat a probe as a data loader's worker would. Its pixels replace the parent's."""
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # from 3.12 on, about threads
        pid = os.fork()
    if pid == 0:
        try:
            run_probe(step)
        except BaseException as error:
            print(events.message(error), file=sys.stderr, flush=True)
            os._exit(1)
        os._exit(0)

    _, status = os.waitpid(pid, 0)
    if os.WIFSIGNALED(status):
        raise ChildProcessError(f"the forked worker was killed by signal {os.WTERMSIG(status)}")
    if status != 0:
        raise ChildProcessError("the forked worker failed")


def run_exit(recorder: StepRecorder) -> None:
    """Wait for the threads and run the exit handlers. At exit, Python ignores their exceptions."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    deadline = time.monotonic() + DAEMON_SECONDS
    for thread, number in recorder.thread_steps.items():
        if thread.daemon and recorder.plan["steps"][number]["kind"] == "script":
            events.quietly(thread.join)(max(deadline - time.monotonic(), 0))

    watcher = recorder.probe_watcher
    if watcher:
        watcher.step = recorder.step
    try:
        atexit._run_exitfuncs()
    except Exception as error:  # before Python 3.10
        recorder.record_exception(error)
    if watcher:
        events.quietly(watcher.finish)(DAEMON_SECONDS)


def wait_for_supervisor(plan: dict[str, Any]) -> None:
    """Wait until wheelguard can find whatever this process starts. It then closes our input."""
    if "pid_file" in plan:
        with open(plan["pid_file"], "w", encoding="ascii") as file:
            print(os.getpid(), file=file)
    os.read(STDIN, 1)
    with open(os.devnull, "rb") as no_input:
        os.dup2(no_input.fileno(), STDIN)


def start_recording(plan: dict[str, Any]) -> StepRecorder:
    """Prepare the process for its steps, and install the hooks."""
    for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):  # programs that the packages start are not traced
        os.environ.pop(name, None)
    if plan["bytecode"] is not None:
        bytecode.BytecodeCache(plan["bytecode"]).install()
    sys.path += plan["own_code"]

    recorder = StepRecorder(plan)
    recorder.send("start")
    hooks.guard_descriptors({recorder.stacks_descriptor, *recorder.trace_descriptors})
    recorder.install()
    overrides.override_imports(plan)
    return recorder


def is_needed(step: dict[str, Any], imported: set[str]) -> bool:
    """Say whether a step is to run. The probe of a package that is no target needs that package."""
    return not step["needs"] or not imported.isdisjoint(step["needs"])


def main() -> None:
    with open(sys.argv.pop(), encoding="ascii") as file:
        plan = eval(file.read())  # wheelguard has written this literal, and ast is slow to import
    wait_for_supervisor(plan)
    recorder = start_recording(plan)

    # The steps are called from here, so that a package has as few of our frames above it as it can.
    for step in plan["steps"]:
        recorder.begin_step()
        result = {}
        has_failed = False
        try:
            overrides.run_prelude(plan)
            if step["kind"] == "import":
                run_import(step)
            elif step["kind"] == "script":
                run_script(step, recorder)
            elif is_needed(step, recorder.imported):
                if step["compares"]:
                    result = run_comparison(step, is_control=plan["imports"] == 1)
                else:
                    result = run_probe(step)
        except BaseException as error:
            if recorder.is_in_fork:
                raise
            recorder.record_exception(error, is_fatal=True)
            has_failed = True

        if recorder.is_in_fork:  # a fork that came back here has no steps of its own
            return
        recorder.end_step(step, result)
        if has_failed and step["kind"] == "import":
            break
    else:
        recorder.begin_step()
        run_exit(recorder)
    events.quietly(recorder.list_images)()


if __name__ == "__main__":
    this_module = sys.modules[__name__]  # stays alive when a script takes the name __main__
    main()
