"""Watch a process that runs the user's code for another process: a kernel, or a worker."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

    from wheelguard.execution.inside import wheelguard_events as events
    from wheelguard.execution.inside import wheelguard_hooks as hooks
else:
    import wheelguard_events as events
    import wheelguard_hooks as hooks

# Some libraries generate code without end.
MOST_SOURCES = 1000
LONGEST_SOURCE = 100_000
#: An entry of ``linecache.cache`` has this many fields, unless it is yet to be loaded.
CACHE_ENTRY_FIELDS = 4


def watch_handlers(recorder: events.Recorder) -> None:
    """Record an exception whose handler reads source lines, or writes to another process.

    That is how a program with no use for ``traceback`` reports an exception. The handler may be
    doing something else, so such an exception counts only if the command's end quotes it.
    """

    @events.quietly
    def record_handled_exception() -> None:
        error = sys.exc_info()[1]
        if isinstance(error, Exception) and not events.is_importing():
            recorder.record_exception(error, is_glimpsed=True)

    def patch_linecache(module: ModuleType) -> None:
        report_use_in_handler(module, "getlines", record_handled_exception)

    def patch_connection(module: ModuleType) -> None:
        report_use_in_handler(module._ConnectionBase, "send", record_handled_exception)

    def patch_queues(module: ModuleType) -> None:
        for queue_class in (module.Queue, module.JoinableQueue, module.SimpleQueue):
            report_use_in_handler(queue_class, "put", record_handled_exception)

    hooks.patch_after_import("linecache", events.quietly(patch_linecache))
    hooks.patch_after_import("multiprocessing.connection", events.quietly(patch_connection))
    hooks.patch_after_import("multiprocessing.queues", events.quietly(patch_queues))


def report_use_in_handler(holder: Any, name: str, report: Callable[[], None]) -> None:
    """Wrap a function of a module or a class, to report each call while an exception is handled."""
    real = getattr(holder, name)

    def call(*arguments: Any, **options: Any) -> Any:
        if sys.exc_info()[1] is not None:
            report()
        try:
            return real(*arguments, **options)
        except BaseException as error:
            hooks.hide_own_frames(error)
            raise

    # This does the work of functools.wraps without its import. pickle needs the names.
    vars(call)["__wrapped__"] = real
    call.__name__ = real.__name__
    call.__qualname__ = real.__qualname__
    call.__module__ = real.__module__
    call.__doc__ = real.__doc__
    setattr(holder, name, call)


def watch_sources(recorder: events.Recorder) -> None:
    """Record code that is in no file, before it runs. A kernel gives each cell to ``linecache``."""
    record = events.quietly(record_source)

    class RecordingCache(dict):  # type: ignore[type-arg]
        def __setitem__(self, name: str, entry: Any) -> None:
            super().__setitem__(name, entry)
            writer = sys._getframe(1).f_globals.get("__name__")
            if writer != "linecache":  # it stores files, and the sources of zipped modules
                record(recorder, name, entry)

        def __reduce__(self) -> Any:
            return dict, (dict(self),)

    def patch_linecache(module: ModuleType) -> None:
        vars(module)["cache"] = RecordingCache(module.cache)

    hooks.patch_after_import("linecache", events.quietly(patch_linecache))


def record_source(recorder: events.Recorder, name: str, entry: Any) -> None:
    """Record an entry of ``linecache.cache``, if it holds new code that is in no file."""
    if len(entry) != CACHE_ENTRY_FIELDS:
        return
    _size, modified_time, lines, _full_name = entry
    if modified_time is not None or os.path.exists(name):
        return
    if name in events.RECORDED_SOURCES or len(events.RECORDED_SOURCES) >= MOST_SOURCES:
        return
    if events.is_importing():  # a library generates this code, so it is no cell
        return

    text = "".join(lines)
    if len(text) < LONGEST_SOURCE:
        events.RECORDED_SOURCES.add(name)
        recorder.send("source", name=name, text=text)
