"""The program that runs in the interpreter under test (3.7 or later): ``child.py PLAN_FILE``.

Whatever native code is loaded first changes the result, so this file imports only modules that
are built in or pure Python. That rules out ``json``, ``struct``, ``shutil`` and ``typing``.

It reports by appending one Python literal a line to a file. The packages can then close
descriptors or print what they like, and everything up to a crash is kept.
"""

from __future__ import annotations

import _imp
import ast
import faulthandler
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# The foreign function interfaces, and the function through which each one opens a library.
OPENERS = {"_ctypes": ("dlopen", "ctypes"), "_cffi_backend": ("load_library", "cffi")}
GO_BETWEENS = (
    "ctypes",
    "cffi",
    "importlib",
    "_frozen_importlib",
    "_frozen_importlib_external",
    "os",
    "collections",
)
# The line that last set the dlopen flags (under None), and each environment variable.
SET_AT: dict[str | None, tuple[str, int] | None] = {}
STV_HIDDEN = b"\2"
PROBE_FILES: dict[str, dict[str, Any]] = {}


class Channel:
    """Writes events, each with how much the loader and the packages had written by then."""

    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan
        self.pid = os.getpid()
        self.trace = f"{plan['trace']}.{self.pid}"
        self.stacks = os.open(plan["stacks"], os.O_WRONLY | os.O_APPEND)
        faulthandler.enable(self.stacks)
        faulthandler.register(plan["stack_signal"], self.stacks)

    def send(self, event: str, **fields: object) -> None:
        if os.getpid() == self.pid:
            fields.update(event=event, time=size(self.trace), printed=size(self.plan["output"]))
            file = os.open(self.plan["events"], os.O_WRONLY | os.O_APPEND)
            os.write(file, (ascii(fields) + "\n").encode())
            os.close(file)
        if self.plan["insist"]:  # take the fatal signals back from a package that handles them
            faulthandler.disable()
            faulthandler.enable(self.stacks)


def guard_descriptors(channel: Channel) -> None:
    """Keep ours open: else the loader would write its trace into whichever file is opened next."""
    kept = {channel.stacks}
    for number in range(3, 32):
        if os.path.realpath(f"/proc/self/fd/{number}") == os.path.realpath(channel.trace):
            kept.add(number)
    close, close_range = os.close, os.closerange

    def closerange(low: int, high: int) -> None:
        for number in sorted(kept):
            if low <= number < high:
                close_range(low, number)
                low = number + 1
        close_range(low, high)

    vars(os).update(close=lambda fd: None if fd in kept else close(fd), closerange=closerange)


def size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0


def caller() -> tuple[str, int] | None:
    """The line that asked for a library, past the machinery that passed the request on."""
    frame: Any = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        file = frame.f_code.co_filename  # code from exec has a name that is no path
        if frame.f_globals is not globals() and package not in GO_BETWEENS and os.path.isabs(file):
            return file, frame.f_lineno
        frame = frame.f_back
    return None


def mirrored(plan: dict[str, Any], path: Any) -> Any:
    """The scratch copy of a library, in an experiment that has one."""
    if plan["mirrors"] and isinstance(path, (str, bytes, os.PathLike)):
        folder, name = os.path.split(os.fsdecode(path))
        if folder and os.path.realpath(folder) in plan["mirrors"]:
            return os.path.join(plan["mirrors"][os.path.realpath(folder)], name)
    return path


def veil(plan: dict[str, Any], path: Any) -> list[tuple[int, bytes]]:
    """Hide the symbols that opening this file must not find, and return how to show them again."""
    name = (
        os.path.basename(os.fsdecode(path)) if isinstance(path, (str, bytes, os.PathLike)) else None
    )
    changes = []
    for root, provider, offsets in plan["veils"]:
        if os.path.basename(root) == name:
            with open("/proc/self/maps", errors="surrogateescape") as maps:
                rows = [line.rstrip("\n").split(None, 5) for line in maps]
            for row in (row for row in rows if row[5:] == [os.path.realpath(provider)]):
                low, high = (int(end, 16) for end in row[0].split("-"))
                places = (low + offset - int(row[2], 16) for offset in offsets)
                changes += [(place, STV_HIDDEN) for place in places if low <= place < high]
    return write_memory(changes)[::-1]


def write_memory(changes: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """Returns what was there. The pages are private, so no file is touched."""
    before = []
    if changes:
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            for place, byte in changes:
                before.append((place, os.pread(memory.fileno(), 1, place)))
                os.pwrite(memory.fileno(), byte, place)
    return before


def watch_loads(channel: Channel) -> None:
    """Report who opens each library: the loader's trace cannot name a line of Python."""
    set_flags = sys.setdlopenflags

    def setdlopenflags(flags: int) -> None:
        set_flags(flags)
        SET_AT[None] = caller()

    def opener(real: Callable[..., Any], route: str) -> Callable[..., Any]:
        def open_library(*arguments: Any) -> Any:
            if route == "import":
                flags, line = sys.getdlopenflags(), SET_AT.get(None)
            else:
                flags, line = (arguments[1] if len(arguments) > 1 else 0), caller()
            is_global = isinstance(flags, int) and bool(flags & os.RTLD_GLOBAL)
            channel.send("open", route=route, is_global=is_global, line=line)
            veiled = []
            try:
                if route == "import":
                    path = arguments[0].origin = mirrored(channel.plan, arguments[0].origin)
                else:
                    path = mirrored(channel.plan, arguments[0])
                    arguments = (path, *arguments[1:])
                veiled = veil(channel.plan, path)
                return real(*arguments)
            finally:
                write_memory(veiled)
                channel.send("opened")

        return open_library

    def hook(module: ModuleType) -> None:
        if getattr(module, "__name__", None) in OPENERS:
            function, route = OPENERS[module.__name__]
            setattr(module, function, opener(getattr(module, function), route))

    def initialiser(real: Callable[[ModuleType], int]) -> Any:
        def initialise(module: ModuleType) -> int:
            result = real(module)
            hook(module)
            return result

        return initialise

    sys.setdlopenflags = setdlopenflags
    _imp.create_dynamic = opener(_imp.create_dynamic, "import")
    _imp.exec_dynamic = initialiser(_imp.exec_dynamic)
    _imp.exec_builtin = initialiser(_imp.exec_builtin)
    for name in OPENERS.keys() & sys.modules.keys():  # a .pth file came first
        hook(sys.modules[name])
    if "ctypes" in sys.modules:
        vars(sys.modules["ctypes"])["_dlopen"] = sys.modules["_ctypes"].dlopen


def watch_state(channel: Channel) -> None:
    """Report each fork, and note who sets each environment variable."""
    environ: Any = type(os.environ)
    set_variable = environ.__setitem__

    def setitem(self: Any, key: str, value: str) -> None:
        set_variable(self, key, value)
        SET_AT[key] = caller()

    environ.__setitem__ = setitem
    os.register_at_fork(before=lambda: channel.send("fork", waiting=waiting_in()))


def waiting_in() -> list[str] | None:
    """The names of the files in whose code the other threads sleep; None if Linux does not say."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            spans = [
                (line.split()[0].split("-"), line.rstrip().rpartition("/")[2])
                for line in maps
                if "omp" in line
            ]
        places, threads = [], os.listdir("/proc/self/task") if spans else []
        if len(threads) > 1 and os.uname().machine != "x86_64":
            return None  # elsewhere a thread sleeps in the C library, whoever it belongs to
        for thread in threads if len(threads) > 1 else ():
            for _ in range(20):  # an idle thread spins for a moment before it sleeps
                with open(f"/proc/self/task/{thread}/syscall") as file:
                    last = file.read().split()[-1]
                if last != "running":
                    places.append(int(last, 16))
                    break
                time.sleep(0.005)
            else:
                return None
    except (OSError, IndexError):
        return None
    return [
        name
        for (low, high), name in spans
        if any(int(low, 16) <= at < int(high, 16) for at in places)
    ]


def float_mode(one: float = 1.0, tiny: float = sys.float_info.min, small: float = 2.0**-60) -> str:
    if tiny / 4 == 0 or tiny / 4 * one == 0:
        return "flush-to-zero"
    return "nearest" if one + small == one == one - small else "directed rounding"


def execute(path: str, namespace: dict[str, Any]) -> None:
    namespace["__file__"] = path
    with open(path, "rb") as file:
        code = compile(file.read(), path, "exec", dont_inherit=True)
    exec(code, namespace)


def run_import(step: dict[str, Any]) -> dict[str, Any]:
    variables, floats, flags = dict(os.environ), float_mode(), sys.getdlopenflags()
    namespace: dict[str, Any] = {}
    for source in step["before"]:
        exec(source, namespace)
    __import__(step["target"])
    for source in step["after"]:
        exec(source, namespace)
    changes: list[tuple[Any, ...]] = [
        ("variable", name, variables.get(name), os.environ.get(name), SET_AT.get(name))
        for name in sorted({*variables, *os.environ})
        if variables.get(name) != os.environ.get(name)
    ]
    if float_mode() != floats:
        changes.append(("floats", float_mode(), floats, None, None))
    if sys.getdlopenflags() != flags:
        names = ("RTLD_LAZY", "RTLD_NOW", "RTLD_GLOBAL", "RTLD_DEEPBIND")
        words = " | ".join(name for name in names if sys.getdlopenflags() & getattr(os, name, 0))
        changes.append(("flags", words, str(flags), None, SET_AT.get(None)))
    return {"changes": changes}


def run_script(step: dict[str, Any]) -> dict[str, Any]:
    """As ``python FILE`` would, except that an exception in a thread fails it too."""
    module = sys.modules["__main__"] = type(sys)("__main__")
    sys.argv[:] = [step["file"]]
    sys.path.insert(0, os.path.dirname(step["file"]))
    import threading

    in_threads: list[BaseException] = []
    vars(threading)["excepthook"] = lambda failure: in_threads.append(failure.exc_value)
    try:
        execute(step["file"], vars(module))
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    for error in in_threads:
        if not isinstance(error, SystemExit):
            raise error
    return {}


def run_probe(step: dict[str, Any]) -> dict[str, Any]:
    if step["file"] not in PROBE_FILES:
        PROBE_FILES[step["file"]] = {"__name__": "wheelguard_probe"}
        execute(step["file"], PROBE_FILES[step["file"]])
    result = PROBE_FILES[step["file"]][step["function"]](step["sample"])
    if isinstance(result, str):
        return {"unavailable": result}
    pixels = memoryview(result)
    with open(step["pixels"], "wb") as file:
        file.write(pixels.tobytes())
    if step["forks"]:
        repeat_in_fork({**step, "forks": False})
    return {"shape": pixels.shape, "format": pixels.format}


def repeat_in_fork(step: dict[str, Any]) -> None:
    """As a data loader's worker would. Its pixels replace the parent's."""
    import warnings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # from 3.12 on, about threads
        pid = os.fork()
    if not pid:
        try:
            run_probe(step)
        except BaseException as error:
            print(describe(error)["stack"], file=sys.stderr, flush=True)
            os._exit(1)
        os._exit(0)
    status = os.waitpid(pid, 0)[1]
    if os.WIFSIGNALED(status):
        raise ChildProcessError(f"the forked worker was killed by signal {os.WTERMSIG(status)}")
    if status:
        raise ChildProcessError("the forked worker failed")


def describe(error: BaseException) -> dict[str, Any]:
    import traceback

    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename != __file__]
    lines = traceback.format_exception(type(error), error, error.__traceback__ if frames else None)
    chain = [error]
    for each in chain:
        chain += [
            cause for cause in [each.__cause__ or each.__context__] if cause and cause not in chain
        ]
    causes = (traceback.format_exception_only(type(each), each) for each in chain[1:])
    return {
        "causes": "".join(line for each in causes for line in each),
        "error": [kind.__name__ for kind in type(error).__mro__],
        "detail": "".join(traceback.format_exception_only(type(error), error)).strip(),
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "stack": "".join(line for line in lines if not line.startswith(f'  File "{__file__}"')),
    }


def main() -> None:
    sys.path[:] = [
        entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))
    ]
    with open(sys.argv.pop(), encoding="ascii") as file:
        plan = ast.literal_eval(file.read())
    for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT"):  # programs that the packages start are not traced
        os.environ.pop(name, None)
    channel = Channel(plan)
    guard_descriptors(channel)
    watch_loads(channel)
    watch_state(channel)
    actions = {"import": run_import, "script": run_script, "probe": run_probe}
    for step in plan["steps"]:
        channel.send("begin")
        start = time.monotonic()
        try:
            result = actions[step["kind"]](step)
        except BaseException as error:
            if os.getpid() != channel.pid:
                raise
            result = describe(error)
        if os.getpid() != channel.pid:  # a fork that came back here has no steps of its own
            return
        channel.send("end", seconds=time.monotonic() - start, **result)
        if "error" in result and step["kind"] == "import":
            break


if __name__ == "__main__":
    this = sys.modules[__name__]  # stays alive when a script takes the name __main__
    main()
