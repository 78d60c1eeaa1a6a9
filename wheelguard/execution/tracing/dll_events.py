"""Trace a process on Windows: which file answered for each DLL, and on whose behalf."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelguard.execution.events import EventLog
from wheelguard.execution.tracing.debugger import LOADED, Debugger
from wheelguard.execution.tracing.tracer import READING, LoadTracer
from wheelguard.loader.bindings import Bindings, Loaded, LoadReason
from wheelguard.loader.search import Search


@dataclass
class DllTracer(LoadTracer):
    """A virtual environment's python.exe only starts the real one, so the child tells its id."""

    level = "files"
    _debugger: Debugger | None = None

    def plan(self) -> Mapping[str, object]:
        return {"pid_file": f"{self.prefix}.pid"}

    def attach(self) -> bool:
        if not self._debugger and (pid := self._pid()):
            self._debugger = Debugger(pid, f"{self.prefix}.{pid}")
            self._debugger.start()
        return self._debugger is not None and self._debugger.is_ready.is_set()

    def close(self) -> None:
        if self._debugger:
            self._debugger.must_stop.set()
            self._debugger.join()

    def bindings(self, log: EventLog, pid: int, search: Search) -> Bindings | None:
        trace = Path(f"{self.prefix}.{self._pid()}")
        if not (log.all("start") and trace.exists()):
            return None
        executable = log.environment.interpreter.executable
        objects = {executable: Loaded(executable, executable, executable, None, 0, LoadReason())}
        began, needed_by = log.all("start")[0]["time"], dict[str, Loaded]()
        with READING:
            for file, time in _loads(trace.read_bytes()).items():
                path, name = log.resolve(file), _base_name(file)
                if search.is_runtime(path) and not log.environment.site.owner(path):
                    continue
                user = needed_by.pop(name, None)
                root = user.root if user else executable if time < began else path
                parent = user.path if user else None
                objects[path] = Loaded(path, name, root, parent, time, LoadReason())
                if binary := search.catalog.get(path):
                    wanted = dict.fromkeys(binary.native.needed, objects[path])
                    # What an earlier load has left open was not found, or is loaded on demand.
                    needed_by = {**wanted, **needed_by} if user else wanted
            return search.with_bindings(log.with_reasons(Bindings(executable, objects, (), {})))

    def _pid(self) -> int | None:
        with contextlib.suppress(OSError):
            if (text := Path(f"{self.prefix}.pid").read_text("ascii")).endswith("\n"):
                return int(text)
        return None


def _base_name(path: str) -> str:
    return path.rpartition("/")[2].lower()


def _loads(trace: bytes) -> dict[str, int]:
    """Return each DLL with its offset in the trace.

    An unloaded DLL stays, since a failed import unloads all of its own. It goes only if another
    file takes its name afterwards.
    """
    loads: dict[str, int] = {}
    unloaded: dict[str, str] = {}
    for offset, line in _lines(trace):
        path = line[1:]
        if line.startswith(LOADED):
            if (earlier := unloaded.pop(_base_name(path), path)) != path:
                loads.pop(earlier, None)
            loads.setdefault(path, offset)
        else:
            unloaded[_base_name(path)] = path
    return loads


def _lines(trace: bytes) -> Iterator[tuple[int, str]]:
    offset = 0
    for line in trace.split(b"\n")[:-1]:
        yield offset, line.decode(errors="surrogatepass")
        offset += len(line) + 1
