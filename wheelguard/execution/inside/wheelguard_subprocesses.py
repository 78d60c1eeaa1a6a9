"""Follow a probe's tests into the Pythons that it starts, for as long as a test has not run."""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_calls as calls
    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
else:
    import wheelguard_calls as calls
    import wheelguard_events as events
    import wheelguard_hooks as hooks

#: The ``sitecustomize`` of one child. Like the file of that name, it gives way to the user's own.
START_IN_CHILD = """
import os, sys
here = os.path.dirname(os.path.abspath(__file__))
this_module = sys.modules.pop("sitecustomize")
sys.path[:] = [entry for entry in sys.path if entry != here]
if sys.version_info >= (3, 7):
    setting = sys.dont_write_bytecode
    sys.dont_write_bytecode = True
    sys.path.insert(0, {own_folder!a})
    try:
        __import__("wheelguard_subprocesses").watch_child(here, **{names!a})
    finally:
        sys.path.remove({own_folder!a})
        sys.dont_write_bytecode = setting
__import__("sitecustomize")
"""


def write_start_folder(journal: str, step: int, awaited: dict[str, set[calls.Place]]) -> str:
    """Make the folder that starts a tracer in a Python which has it on its path."""
    folder = os.path.abspath(f"{journal}-{os.urandom(8).hex()}")
    os.mkdir(folder)
    lists = {file: sorted(places) for file, places in awaited.items()}
    names = {"journal": journal, "step": step, "awaited": lists}
    with open(os.path.join(folder, "sitecustomize.py"), "w", encoding="ascii") as file:
        file.write(START_IN_CHILD.format(own_folder=hooks.HERE, names=names))
    return folder


def path_with(folder: str, variables: Any) -> str:
    """Return the ``PYTHONPATH`` of some variables, with a folder in front."""
    path = variables.get("PYTHONPATH")
    return f"{folder}{os.pathsep}{os.fsdecode(path)}" if path else folder


def start_with(folder: str, start: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call a function that starts a program, and put a folder on that program's path."""
    variables = options.get("env")
    if variables is not None:
        # With bytes for names, the program would get the variable twice, and must stay unwatched.
        if all(isinstance(name, str) for name in variables):
            options["env"] = {**variables, "PYTHONPATH": path_with(folder, variables)}
        return start(*arguments, **options)

    # These functions leave os.environ as it is, so the probe sees no change.
    posix = sys.modules["posix"]
    posix.putenv("PYTHONPATH", path_with(folder, os.environ))
    try:
        return start(*arguments, **options)
    finally:
        if "PYTHONPATH" in os.environ:
            posix.putenv("PYTHONPATH", os.environ["PYTHONPATH"])
        else:
            posix.unsetenv("PYTHONPATH")


class ChildCallTracer(calls.CallTracer):
    """Knows the probe's functions by name: a child may get them by another path, or as text."""

    def trace(self, awaited: dict[str, set[calls.Place]]) -> None:
        self.names = {name for places in awaited.values() for name, _line in places}
        super().trace(awaited)

    def awaited_call(self, frame: FrameType) -> tuple[str, calls.Place] | None:
        code = frame.f_code
        if code.co_name not in self.names:
            return None
        for file, places in list(self.awaited.items()):
            named = [place for place in list(places) if place[0] == code.co_name]
            if not named:
                continue
            if os.path.basename(code.co_filename) == os.path.basename(file):
                if calls.place_of(code) in named:
                    return file, calls.place_of(code)
            elif frame.f_globals.get("__name__") == "__main__" and calls.is_test_name(code.co_name):
                return file, named[0]
        return None


def watch_child(
    folder: str, *, journal: str, step: int, awaited: dict[str, list[calls.Place]]
) -> None:
    """Record the calls of the probe's tests in this process, and in the Pythons that it starts."""

    def send(event: str, **fields: object) -> None:
        record = {"event": event, "pid": os.getpid(), "step": step, **fields}
        events.quietly(events.append)(journal, record)

    def watch_programs(subprocess: Any) -> None:
        real = subprocess.Popen.__init__

        def initialise(*arguments: Any, **options: Any) -> None:
            if options.get("env") is None:
                real(*arguments, **options)
            else:
                start_with(folder, real, *arguments, **options)

        subprocess.Popen.__init__ = initialise

    # The program sees the variable as the probe has set it. Its own children inherit the folder.
    entries = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    if any(entry != folder for entry in entries):
        os.environ["PYTHONPATH"] = os.pathsep.join(entry for entry in entries if entry != folder)
    os.putenv("PYTHONPATH", path_with(folder, os.environ))
    hooks.patch_after_import("subprocess", events.quietly(watch_programs))

    tracer = ChildCallTracer(send)
    atexit.register(tracer.finish)
    send("tracing", folder=folder)
    tracer.trace({file: set(places) for file, places in awaited.items()})
