"""Record what happens in a process, in the one format that ``check`` and ``run`` share.

Each event is a Python literal on a line of its own, appended to a file. Packages can then close
descriptors or print what they like, and everything up to a crash is kept.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, ModuleType, TracebackType
    from typing import Any, TypeAlias

    from wheelguard.execution.inside import wheelguard_hooks as hooks
    from wheelguard.execution.inside import wheelguard_misfits as misfits
    from wheelguard.execution.inside import wheelguard_os as system
    from wheelguard.execution.inside import wheelguard_state as state

    # An event is a literal, so its parts are plain tuples. The reader gives the fields their names.
    #: The fields of ``stack_lines.StackLine``.
    RecordedLine: TypeAlias = tuple[str, int, str | None, str | None]
    #: The line and the column at which an expression starts, and those at which it ends.
    RecordedSpan: TypeAlias = tuple[tuple[int, int], tuple[int, int]]
    #: The fields of ``records.Frame``.
    RecordedFrame: TypeAlias = tuple[str, int, str, RecordedSpan | None]
else:
    import wheelguard_hooks as hooks
    import wheelguard_misfits as misfits
    import wheelguard_os as system
    import wheelguard_state as state

MOST_FRAMES = 60
MOST_CAUSES = 10
LONGEST_MESSAGE = 4000
#: CALL_FUNCTION, CALL_FUNCTION_KW, CALL_FUNCTION_EX and CALL_METHOD, in Python 3.7 to 3.10.
OLD_CALL_OPCODES = (131, 141, 142, 161)
BYTES_PER_INSTRUCTION = 2
#: A span that no call has.
EMPTY_SPAN = ((0, 0), (0, 0))
#: The function of the import system that is on the stack for each running import.
IMPORT_FUNCTION = "_find_and_load_unlocked"
#: The names of the sources that are in no file, and that have been recorded.
RECORDED_SOURCES: set[str] = set()


class Recorder:
    """Turns the hooks' calls into events. A subclass says where the events go."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.pid = os.getpid()
        #: No event is written twice, so the file does not grow with the running time.
        self.known_events: set[object] = set()
        self.read_state: Callable[[], state.State] = state.visible_state
        self.last_state = self.read_state()
        self.initial_flags = system.dlopen_flags()
        self.recorded_path: list[str] = []
        #: The files that are being opened, each with whether that was recorded.
        self.open_calls: list[tuple[str, bool]] = []
        self.packages = hooks.PackageTracker()

    @property
    def trace(self) -> str:
        """The file to which the loader writes this process's trace."""
        return f"{self.plan['trace']}.{self.pid}"

    def send(self, event: str, **fields: object) -> None:
        """Write an event."""
        raise NotImplementedError

    def install(self) -> None:
        """Record native loads, forks, changes of state, and the exceptions that Python ignores."""
        loads = hooks.LoadHooks(
            self.plan,
            on_opening=quietly(self.on_opening),
            on_opened=quietly(self.on_opened),
            on_initialised=quietly(self.check_state),
            on_complaint=quietly(self.on_complaint),
        )
        loads.install()
        if self.plan["inspects"]:
            self.read_state = state.WholeStateReader().read
            self.last_state = self.read_state()
            self.packages.install(quietly(self.check_state))

        hooks.watch_lookups(quietly(self.on_lookup))
        hooks.watch_variables(quietly(self.on_variable_change))
        if os.name == "posix":
            loads.watch_flags(quietly(self.on_flags_change))
            os.register_at_fork(before=quietly(self.on_fork))
        hooks.patch_after_import("threading", quietly(self.watch_threads))
        if hasattr(sys, "unraisablehook"):  # from 3.8 on
            sys.unraisablehook = hooks.after_call(sys.unraisablehook, quietly(self.on_unraisable))

    def is_new(self, *key: object) -> bool:
        """Say whether a key comes for the first time, and remember the key."""
        if key in self.known_events:
            return False
        self.known_events.add(key)
        return True

    def record_exception(self, error: BaseException, **fields: object) -> None:
        self.send("exception", **describe(error), **fields)

    def record_change(
        self, kind: str, name: str, *, before: str | None, value: str | None, **origin: object
    ) -> None:
        """Record a change of state. ``origin`` has its ``line``, or its file as ``author``."""
        self.send("change", change=(kind, name, before, value), stack=stack(), **origin)

    def check_state(self, author: str | None = None) -> None:
        """Record what has changed since the last look. The file ``author`` ran meanwhile."""
        author = author or self.packages.current_file
        before = self.last_state
        after = self.read_state()
        self.last_state = after
        if before == after:
            return
        for key in sorted(before.keys() | after.keys()):
            if before.get(key) != after.get(key):
                kind, name = key
                self.record_change(
                    kind, name, before=before.get(key), value=after.get(key), author=author
                )

    def on_opening(
        self, *, file: str, route: str, is_global: bool, line: tuple[str, int] | None
    ) -> None:
        # If another file is being opened, its code is what has run until now.
        outer_file = self.open_calls[-1][0] if self.open_calls else None
        is_new = self.is_new("open", file, is_global)
        self.open_calls.append((file, is_new))
        self.check_state(outer_file)
        if is_new:
            self.record_path()
            self.send("open", stack=stack(), file=file, route=route, is_global=is_global, line=line)

    def on_opened(self) -> None:
        file, was_recorded = self.open_calls.pop()
        if was_recorded:
            self.send("opened")
        self.check_state(file)

    def on_complaint(self, file: str | None, complaint: str | BaseException) -> None:
        """Record a warning or an exception of an extension module that is starting."""
        text = complaint if isinstance(complaint, str) else message(complaint)
        # The modules that are importing this one get the same complaint afterwards.
        if file and self.is_new("complaint", text):
            is_raised = not isinstance(complaint, str)
            self.send("complaint", module=file, text=text[:LONGEST_MESSAGE], is_raised=is_raised)

    def on_lookup(self, name: str, is_found: bool) -> None:
        lines = stack()
        if self.is_new("lookup", name, is_found, tuple(lines)):
            self.record_lookup(name=name, is_found=is_found, stack=lines)

    def record_lookup(self, **fields: object) -> None:
        self.send("lookup", **fields)

    def record_path(self) -> None:
        """Record ``sys.path``, if it has changed."""
        if sys.path != self.recorded_path:
            self.recorded_path = list(sys.path)
            self.send("path", entries=[os.path.abspath(entry) for entry in sys.path])

    def on_flags_change(self) -> None:
        self.record_change(
            "flags",
            system.dlopen_flags_in_words(),
            before=str(self.initial_flags),
            value=str(sys.getdlopenflags()),
            line=hooks.caller(),
        )

    def on_variable_change(self, name: str, before: str | None, value: str | None) -> None:
        self.record_change("variable", name, before=before, value=value, line=hooks.caller())

    def on_fork(self) -> None:
        if self.is_new("fork", tuple(stack())):
            # The plan of a command has no such key, since commands are watched only on Linux.
            has_proc = self.plan.get("facilities", "linux") == "linux"
            waiting = system.openmp_files_with_threads() if has_proc else None
            self.send("fork", waiting=waiting, **describe_fork())

    def on_unraisable(self, event: Any) -> None:
        """Record an exception in an exit handler or a bare thread. Finalizers do not count."""
        context = str(event.err_msg)
        is_counted = "atexit" in context or "thread started" in context
        if is_counted and isinstance(event.exc_value, Exception):
            self.record_exception(event.exc_value, is_ignored=True)

    def watch_threads(self, threading: ModuleType) -> None:
        """Record each exception that ends a thread."""
        # Python 3.7 has no hook, but it formats such an exception through one function.
        name = "excepthook" if hasattr(threading, "excepthook") else "_format_exc"
        real = getattr(threading, name)

        def hook(*arguments: Any) -> Any:
            error = sys.exc_info()[1]
            if error is not None and not isinstance(error, SystemExit):
                quietly(self.record_exception)(error, is_ignored=True)
            return real(*arguments)

        setattr(threading, name, hook)


def append(path: str, event: dict[str, Any]) -> None:
    """Append an event to a file. The file is opened anew, since a package may close descriptors."""
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    try:
        os.write(descriptor, (ascii(event) + "\n").encode())
    finally:
        os.close(descriptor)


def quietly(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap a hook, so that a full disk or the end of wheelguard cannot raise in the program."""

    def call(*arguments: Any, **options: Any) -> None:
        try:  # noqa: SIM105 (contextlib is not loaded yet)
            function(*arguments, **options)
        except Exception:
            pass

    return call


def stack() -> list[RecordedLine]:
    """List each running line, the outermost first, with the module that it imports and its file.

    Compiled code has no lines, so a line stands once for each import that is made below it.
    """
    lines: list[RecordedLine] = []
    # The imports since the last line, the innermost first, each with its module's file.
    imports: list[tuple[str, str | None]] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == IMPORT_FUNCTION:
            add_import(imports, frame)
        elif not hooks.is_machinery(frame) or is_users_code_in_no_file(frame):
            file = file_of(frame)
            for module, origin in imports:
                lines.append((file, frame.f_lineno, module, origin))
            if not imports:
                lines.append((file, frame.f_lineno, None, None))
            imports = []
        frame = frame.f_back
    lines.reverse()
    return lines


def add_import(imports: list[tuple[str, str | None]], frame: FrameType) -> None:
    """Add the import that a frame of the import system is carrying out."""
    module = frame.f_locals["name"]
    origin = getattr(frame.f_locals.get("spec"), "origin", None)
    # The import of a submodule first imports its package. The two count as one import.
    if imports and module.startswith(f"{imports[-1][0]}."):
        _package, origin = imports.pop()
    imports.append((module, origin))


def describe_fork() -> dict[str, Any]:
    """Say whether multiprocessing makes the running fork, and under which line of the script."""
    has_start_method = False
    main_line = None
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        module = frame.f_globals.get("__name__")
        if module == "multiprocessing.popen_fork":
            has_start_method = True
        elif module == "__main__" and not hooks.is_own_frame(frame):
            # The outermost line stays. That is the one at the script's top level.
            main_line = (file_of(frame), frame.f_lineno)
        frame = frame.f_back
    return {"has_start_method": has_start_method, "main_line": main_line}


def is_importing() -> bool:
    """Say whether an import is running in this thread."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code.co_name == IMPORT_FUNCTION:
            return True
        frame = frame.f_back
    return False


def is_users_code_in_no_file(frame: FrameType) -> bool:
    """Say whether a frame runs code from ``-c``, from standard input, or from a cell."""
    file = frame.f_code.co_filename
    if file in ("<string>", "<stdin>"):
        return True
    return file.startswith("<") and frame.f_globals.get("__name__") == "__main__"


def file_of(frame: FrameType) -> str:
    """Return the absolute path of a frame's file, or the name of code that is in no file."""
    file = frame.f_code.co_filename
    if file.startswith("<") or file in RECORDED_SOURCES:
        return file
    if not os.path.exists(file):  # Cython names a source that is not installed
        file = frame.f_globals.get("__file__") or file
    return os.path.abspath(file)


def describe(error: BaseException) -> dict[str, Any]:
    """Return an exception and those behind it as plain data."""
    chain = exception_chain(error)[:MOST_CAUSES]
    return {
        "classes": class_names(error),
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "chain": [(message(link), traceback_frames(link.__traceback__)) for link in chain],
        "absent": absent_name(error),
    }


def absent_name(error: BaseException) -> tuple[str, str, str, bool] | None:
    """Return the fields of ``records.AbsentName``, if an exception is about such a name."""
    for link in exception_chain(error)[:MOST_CAUSES]:
        try:
            found = misfits.absent_name(link)
        except Exception:  # the objects are a package's, and may be of any make
            found = None
        if found:
            name, origin, frame, is_instance = found
            return name, os.path.abspath(origin), file_of(frame), is_instance
        # Any other exception may have come in the code that does without the name.
        if link.__cause__ is None and not isinstance(link, ImportError):
            break
    return None


def exception_chain(error: BaseException) -> list[BaseException]:
    """List an exception and all that led to it, the nearest first, and each only once."""
    chain = [error]
    for current in chain:  # the list grows during the loop
        for cause in direct_causes(current):
            if not any(cause is known for known in chain):
                chain.append(cause)
    return chain


def direct_causes(error: BaseException) -> list[BaseException]:
    causes = []
    cause = error.__cause__ or error.__context__
    if cause is not None:
        causes.append(cause)
    # The name also finds the backport of exception groups, which is a class of its own.
    if "ExceptionGroup" in class_names(error):
        causes.extend(getattr(error, "exceptions", ()))
    return causes


def class_names(error: BaseException) -> list[str]:
    """Name an exception's class and all its bases."""
    return [base.__name__ for base in type(error).__mro__]


def message(error: BaseException) -> str:
    """Return an exception's class and text, as the last line of a traceback has them."""
    error_class = type(error)
    name = error_class.__name__
    if error_class.__module__ not in ("builtins", "__main__"):
        name = f"{error_class.__module__}.{name}"

    try:
        text = str(error).strip()
    except Exception:
        text = ""
    if not text:
        return name
    if len(text) > LONGEST_MESSAGE:  # a quoted traceback has its own message at the end
        half = LONGEST_MESSAGE // 2
        text = f"{text[:half]}\n...\n{text[-half:]}"
    return f"{name}: {text}"


def traceback_frames(entry: TracebackType | None) -> list[RecordedFrame]:
    """List the innermost frames of a traceback, the outermost of those first."""
    frames = []
    while entry is not None:
        frame = entry.tb_frame
        frames.append((file_of(frame), entry.tb_lineno or 0, frame.f_code.co_name, span(entry)))
        entry = entry.tb_next
    return frames[-MOST_FRAMES:]


def span(entry: TracebackType) -> RecordedSpan | None:
    """Return where the expression that was running starts and ends, as lines and columns.

    Before Python 3.11 there are no columns. Then None stands for any call on the line.
    """
    code: Any = entry.tb_frame.f_code
    if entry.tb_lasti < 0 or not code.co_code:
        return None
    if not hasattr(code, "co_positions"):
        was_calling = code.co_code[entry.tb_lasti] in OLD_CALL_OPCODES
        return None if was_calling else EMPTY_SPAN

    positions = list(code.co_positions())
    line, last_line, column, last_column = positions[entry.tb_lasti // BYTES_PER_INSTRUCTION]
    if column is None:
        return None
    return (line, column), (last_line, last_column)
