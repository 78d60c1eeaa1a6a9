"""Trace a process on Windows: which file answered for each DLL, and on whose behalf."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelguard.execution.events import EventLog
from wheelguard.execution.load_reasons import with_reasons
from wheelguard.execution.tracing.debugger import LOADED, Debugger
from wheelguard.execution.tracing.tracer import CATALOG_LOCK, LoadTracer
from wheelguard.loader.bindings import Bindings, LoadedObject, LoadReason
from wheelguard.loader.search import LibrarySearch


@dataclass
class DllTracer(LoadTracer):
    """Traces the DLLs of a process by attaching a debugger to it.

    A virtual environment's python.exe only starts the real one, so the child tells its own id.
    """

    level = "files"
    _debugger: Debugger | None = None

    def plan(self) -> Mapping[str, object]:
        return {"pid_file": f"{self.prefix}.pid"}

    def attach(self) -> bool:
        if self._debugger is None:
            pid = self._child_pid()
            if not pid:
                return False
            self._debugger = Debugger(pid, f"{self.prefix}.{pid}")
            self._debugger.start()
        return self._debugger.is_ready.is_set()

    def close(self) -> None:
        if self._debugger is not None:
            self._debugger.must_stop.set()
            self._debugger.join()

    def bindings(self, log: EventLog, pid: int, search: LibrarySearch) -> Bindings | None:
        trace = Path(f"{self.prefix}.{self._child_pid()}")
        if log.start_time is None or not trace.exists():
            return None

        with CATALOG_LOCK:
            loads = _load_times(trace.read_bytes())
            bindings = Bindings(
                executable=log.environment.interpreter.executable,
                objects=_loaded_objects(loads, log, search, start_time=log.start_time),
                global_loads=(),
                bound={},
            )
            return search.with_bindings(with_reasons(bindings, log, start_time=log.start_time))

    def _child_pid(self) -> int | None:
        """Return the id that the child has written, or None if the line is not complete yet."""
        try:
            text = Path(f"{self.prefix}.pid").read_text("ascii")
        except OSError:
            return None
        return int(text) if text.endswith("\n") else None


def _loaded_objects(
    loads: Mapping[str, int], log: EventLog, search: LibrarySearch, *, start_time: int
) -> dict[str, LoadedObject]:
    """Work out which file needed each DLL. The debug events tell only the order of the loads."""
    executable = log.environment.interpreter.executable
    objects = {
        executable: LoadedObject(
            path=executable,
            name=executable,
            root=executable,
            parent=None,
            time=0,
            cause=LoadReason(),
        )
    }
    needed_by: dict[str, LoadedObject] = {}
    for file, time in loads.items():
        path = log.resolve(file)
        if search.is_runtime(path) and not log.environment.site.owner(path):
            continue

        name = _base_name(file)
        parent = needed_by.pop(name, None)
        if parent is not None:
            root = parent.root
        elif time < start_time:
            root = executable
        else:
            root = path
        loaded = LoadedObject(
            path=path,
            name=name,
            root=root,
            parent=parent.path if parent else None,
            time=time,
            cause=LoadReason(),
        )
        objects[path] = loaded

        binary = search.catalog.get(path)
        if binary:
            if parent is None:
                # What an earlier load still needs was not found, or is loaded on demand.
                needed_by.clear()
            for needed in binary.native.needed:
                needed_by.setdefault(needed, loaded)
    return objects


def _base_name(path: str) -> str:
    return path.rpartition("/")[2].lower()


def _load_times(trace: bytes) -> dict[str, int]:
    """Return each DLL with its offset in the trace.

    An unloaded DLL stays, since a failed import unloads all of its own. It goes only if another
    file takes its name afterwards.
    """
    loads: dict[str, int] = {}
    unloaded_by_name: dict[str, str] = {}
    for offset, line in _complete_lines(trace):
        sign, path = line[:1], line[1:]
        name = _base_name(path)
        if sign != LOADED:
            unloaded_by_name[name] = path
            continue

        replaced = unloaded_by_name.pop(name, None)
        if replaced is not None and replaced != path:
            loads.pop(replaced, None)
        loads.setdefault(path, offset)
    return loads


def _complete_lines(trace: bytes) -> Iterator[tuple[int, str]]:
    """Yield each complete line of a trace with its offset."""
    *lines, _unfinished = trace.split(b"\n")
    offset = 0
    for line in lines:
        yield offset, line.decode(errors="surrogatepass")
        offset += len(line) + 1
