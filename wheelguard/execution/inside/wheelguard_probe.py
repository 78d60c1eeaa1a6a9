"""Record what goes wrong under the user's probe, but never reaches the probe's own thread.

Every process of the probe appends to one journal. ``hidden_failures.py`` decides what counts.
"""

from __future__ import annotations

import faulthandler
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_calls as calls
    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
    from wheelguard.execution.inside import wheelguard_subprocesses as subprocesses
    from wheelguard.execution.inside import wheelguard_workers as workers
else:
    import wheelguard_calls as calls
    import wheelguard_events as events
    import wheelguard_hooks as hooks
    import wheelguard_subprocesses as subprocesses
    import wheelguard_workers as workers

#: What a spawned worker runs first. It leaves the path and the bytecode setting as they were.
START_IN_WORKER = """
import sys
setting = sys.dont_write_bytecode
sys.dont_write_bytecode = True
sys.path.insert(0, folder)
import wheelguard_probe
sys.path.remove(folder)
sys.dont_write_bytecode = setting
wheelguard_probe.ProbeWatcher(journal).install_in_spawned_worker(step, awaited)
"""


class SpawnedStart:
    """Starts a watcher in the process that unpickles this object."""

    def __init__(self, names: dict[str, object]) -> None:
        self.names = names

    def __reduce__(self) -> tuple[object, ...]:
        return exec, (START_IN_WORKER, self.names)


def noting_exception(real: Callable[[], str], record: Callable[..., None]) -> Callable[[], str]:
    """Wrap the function that formats the exception of a thread."""

    def format_exception() -> str:
        record(sys.exc_info()[1], "thread")
        return real()

    return format_exception


class ProbeWatcher:
    """Watches one process of a probe. A fork goes on with its parent's watcher."""

    def __init__(self, journal: str) -> None:
        self.journal = journal
        #: The number of the step that events count against: the latest script, or the exit.
        self.step = -1
        self.is_script_running = False
        self.known_exceptions: set[object] = set()
        #: The failed assertions of the tasks whose result nobody has asked for, by the task's id.
        self.unread_tasks: dict[int, tuple[object, BaseException, int]] = {}
        self.workers = workers.WorkerHooks(self.send, self.start_folder)
        self.calls = calls.CallTracer(self.send)

    def send(self, event: str, **fields: object) -> None:
        record = {"event": event, "pid": os.getpid(), "step": self.step, **fields}
        events.quietly(events.append)(self.journal, record)

    def start_folder(self) -> str | None:
        """Make a folder that traces the calls of a new Python, if a test may still run there."""
        awaited = self.calls.still_awaited()
        if not awaited or os.name != "posix" or events.is_importing():
            return None
        return subprocesses.write_start_folder(self.journal, self.step, awaited)

    def install(self, stacks_descriptor: int) -> None:
        """Install the hooks. faulthandler is writing to ``stacks_descriptor``."""

        def use_own_stacks_file() -> None:
            descriptor = self.open_stacks_file()
            os.dup2(descriptor, stacks_descriptor, inheritable=False)
            os.close(descriptor)

        if os.name == "posix":
            os.register_at_fork(after_in_child=events.quietly(use_own_stacks_file))
        # Unlike the hooks in sys, an audit hook cannot be replaced by the script.
        if hasattr(sys, "addaudithook"):  # from 3.8 on
            sys.addaudithook(self.on_audit_event)
        self.workers.install()

        patches = {
            "threading": self.watch_threads,
            "weakref": self.watch_weakref_finalizers,
            "multiprocessing.util": self.watch_multiprocessing_finalizers,
            "multiprocessing.process": self.watch_worker_exceptions,
            "multiprocessing.spawn": self.watch_spawned_workers,
            "multiprocessing.pool": self.watch_pool_tasks,
            "concurrent.futures._base": self.watch_futures,
            "asyncio.base_events": self.watch_event_loops,
            "unittest.runner": self.watch_unittest,
            "pytest": self.watch_pytest,
        }
        for name, patch in patches.items():
            hooks.patch_after_import(name, events.quietly(patch))

    def install_in_spawned_worker(self, step: int, awaited: dict[str, set[calls.Place]]) -> None:
        self.step = step
        self.is_script_running = True
        descriptor = self.open_stacks_file()
        faulthandler.enable(descriptor)
        self.install(descriptor)
        hooks.watch_lookups(events.quietly(self.on_lookup))
        self.calls.trace(awaited)

    def on_lookup(self, name: str, is_found: bool) -> None:
        self.send("lookup", name=name, is_found=is_found, stack=events.stack())

    def open_stacks_file(self) -> int:
        return os.open(f"{self.journal}.{os.getpid()}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def begin_script(self, step: int, code: CodeType) -> None:
        self.step = step
        self.is_script_running = True
        self.calls.begin_script(code)

    def end_script(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.is_script_running = False
        events.quietly(self.calls.end_script)(code, namespace)

    def finish(self, seconds: float) -> None:
        """Record what is known only at the end. Running workers get some time to end."""
        self.workers.collect_remaining(seconds)
        self.calls.finish()
        for _task, error, step in list(self.unread_tasks.values()):
            self.record_exception(error, "task", step=step)
        self.unread_tasks.clear()

    def record_exception(self, error: object, place: str, **fields: object) -> None:
        """Record an exception that has ended a thread, a finalizer or the like."""
        if not isinstance(error, BaseException):
            return
        if isinstance(error, SystemExit) and error.code in (None, 0):
            return
        description = events.describe(error)
        _message, frames = description["chain"][0]
        # A finalizer may raise without end.
        step = fields.get("step", self.step)
        key = (os.getpid(), step, self.is_script_running, type(error), tuple(frames))
        if key in self.known_exceptions:
            return
        self.known_exceptions.add(key)
        fields.setdefault("is_for_script", self.is_script_running and not events.is_importing())
        self.send("exception", place=place, **description, **fields)

    def on_audit_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sys.unraisablehook":
            _hook, unraisable = arguments
            events.quietly(self.record_exception)(unraisable.exc_value, "finalizer")
        elif event == "sys.excepthook":
            _hook, _error_class, error, _traceback = arguments
            events.quietly(self.record_exception)(error, "uncaught")

    def watch_threads(self, threading: Any) -> None:
        """Record the exception that ends a thread, whatever ``threading.excepthook`` is by then."""
        record = events.quietly(self.record_exception)
        if hasattr(threading, "_format_exc"):  # Python 3.7 has no hook
            threading._format_exc = noting_exception(threading._format_exc, record)
            return
        real_make = threading._make_invoke_excepthook

        def make_hook() -> Callable[[object], None]:
            real_hook = real_make()
            # The thread counts against the script that has made it.
            origin = {"step": self.step, "is_for_script": self.is_script_running}

            def hook(thread: object) -> None:
                record(sys.exc_info()[1], "thread", **origin)
                real_hook(thread)

            return hook

        threading._make_invoke_excepthook = make_hook

    def watch_weakref_finalizers(self, weakref: ModuleType) -> None:
        self.watch_finalizer_class(weakref.finalize, runner="_exitfunc")

    def watch_multiprocessing_finalizers(self, util: ModuleType) -> None:
        self.watch_finalizer_class(util.Finalize, runner="_run_finalizers")

    def watch_finalizer_class(self, finalizer_class: Any, *, runner: str) -> None:
        """Record the exceptions that the function ``runner`` only prints, at exit."""
        real = finalizer_class.__call__
        # A finalizer can run so late that the names of this module are gone.
        current_frame = sys._getframe
        record = events.quietly(self.record_exception)

        def call(*arguments: Any, **options: Any) -> Any:
            try:
                return real(*arguments, **options)
            except Exception as error:
                caller = current_frame().f_back
                if caller is not None and caller.f_code.co_name == runner:
                    record(error, "finalizer")
                raise

        finalizer_class.__call__ = call

    def watch_worker_exceptions(self, process_module: ModuleType) -> None:
        """Record the exception that ends a worker. multiprocessing only prints it."""
        real_bootstrap = process_module.BaseProcess._bootstrap

        def _bootstrap(process: Any, *arguments: Any, **options: Any) -> Any:
            real_run = process.run

            def run() -> None:
                try:
                    real_run()
                except SystemExit:
                    raise  # the parent learns of this through the exit status
                except BaseException as error:
                    events.quietly(self.record_exception)(error, "uncaught")
                    raise

            process.run = run
            return real_bootstrap(process, *arguments, **options)

        process_module.BaseProcess._bootstrap = _bootstrap

    def watch_spawned_workers(self, spawn: Any) -> None:
        """Add the watcher to the first data that a spawned worker gets from its parent."""
        real = spawn.get_preparation_data

        def get_preparation_data(name: str) -> dict[str, object]:
            names = {
                "folder": hooks.HERE,
                "journal": self.journal,
                "step": self.step,
                "awaited": self.calls.still_awaited(),
            }
            return {**real(name), "wheelguard": SpawnedStart(names)}

        spawn.get_preparation_data = get_preparation_data

    def note_task_result(self, task: object, result: object) -> None:
        # Programs drop other errors on purpose, as when they take the first of several answers.
        if isinstance(result, AssertionError):
            self.unread_tasks[id(task)] = (task, result, self.step)

    def watch_task_readers(self, task_class: type, *names: str) -> None:
        """Forget a task's error when one of some methods hands the error to the program."""

        def watched(real: Callable[..., Any]) -> Callable[..., Any]:
            def read(task: object, *arguments: Any, **options: Any) -> Any:
                try:
                    return real(task, *arguments, **options)
                finally:
                    self.unread_tasks.pop(id(task), None)

            return read

        for name in names:
            setattr(task_class, name, watched(getattr(task_class, name)))

    def watch_futures(self, futures: ModuleType) -> None:
        real_set_exception = futures.Future.set_exception
        real_cancel = futures.Future.cancel

        def set_exception(future: object, exception: object) -> None:
            if not hasattr(future, "_wheelguard_is_given_up"):
                self.note_task_result(future, exception)
            real_set_exception(future, exception)

        def cancel(future: Any) -> Any:
            # Executor.map hands the first error to the program, and gives up the other tasks.
            if isinstance(sys.exc_info()[1], Exception):
                future._wheelguard_is_given_up = True
                self.unread_tasks.pop(id(future), None)
            return real_cancel(future)

        futures.Future.set_exception = set_exception
        futures.Future.cancel = cancel
        self.watch_task_readers(futures.Future, "result", "exception")

    def watch_pool_tasks(self, pool: ModuleType) -> None:
        def watched(real: Callable[..., None]) -> Callable[..., None]:
            def _set(task: Any, index: int, outcome: tuple[bool, object]) -> None:
                has_succeeded, result = outcome
                if not has_succeeded and not task._error_callback:
                    self.note_task_result(task, result)
                real(task, index, outcome)

            return _set

        pool.ApplyResult._set = watched(pool.ApplyResult._set)
        pool.MapResult._set = watched(pool.MapResult._set)
        self.watch_task_readers(pool.ApplyResult, "get", "successful")

    def watch_event_loops(self, base_events: ModuleType) -> None:
        """Record the exceptions of tasks and callbacks that asyncio only logs."""
        real = base_events.BaseEventLoop.call_exception_handler
        record = events.quietly(self.record_exception)

        def call_exception_handler(loop: object, context: dict[str, object]) -> None:
            error = context.get("exception")
            # A loop that shuts down cancels its tasks, and some releases of asyncio log that.
            if type(error).__name__ != "CancelledError":
                record(error, "task", is_for_script=False)
            real(loop, context)

        base_events.BaseEventLoop.call_exception_handler = call_exception_handler

    def watch_unittest(self, runner_module: ModuleType) -> None:
        real = runner_module.TextTestRunner.run

        def run(runner: object, test: object) -> Any:
            result = real(runner, test)
            if not result.wasSuccessful():
                self.send("tests failed", runner="unittest")
            elif result.skipped:
                self.send("tests may be skipped")
            return result

        runner_module.TextTestRunner.run = run

    def watch_pytest(self, pytest: Any) -> None:
        real = pytest.main

        def main(*arguments: Any, **options: Any) -> Any:
            status = real(*arguments, **options)
            if status != 0:
                self.send("tests failed", runner="pytest")
            else:
                self.send("tests may be skipped")
            return status

        pytest.main = main
