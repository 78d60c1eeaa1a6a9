"""Find the environments that a command's processes ran in."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter, own_variables
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.journals import Journal
from wheelguard.execution.events import read_events
from wheelguard.host.cache import stamp
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.loader.search import Search

_PREFIX = re.compile(rb"calling init: (/.*)/lib(?:64)?/python[\d.]+t?/(?:site|dist)-packages/")
_HEAD_START_ROUNDS = 30


@dataclass
class ProcessEnvironments:
    """Each is read once for all processes and reruns, unless the command installs into it."""

    _known: dict[object, tuple[Environment, Search, list[str]]] = field(default_factory=dict)

    def of(self, journal: Journal) -> tuple[Environment, Search]:
        """Return a process's environment. Raises if its interpreter is unknown or gone."""
        if start := journal.start:
            python, variables = start["executable"], dict(start["environment"])
            folders = variables.get("PYTHONPATH", "").split(os.pathsep)
            folders = [os.path.join(start["cwd"], each) for each in folders if each]
            folders = [each for each in folders if each != start["hooks"]]
        elif found := _PREFIX.search(journal.whole_trace()):
            python, variables, folders = os.fsdecode(found[1]), own_variables(), []
        else:
            raise WheelguardError("this Python could not be watched, and loaded no package")
        # The program may have added a folder of packages to its path.
        for entry in (entry for event in journal.all("path") for entry in event["entries"]):
            if not entry.endswith("-packages") and any(Path(entry).glob("*.dist-info")):
                folders.append(entry)
        variables["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))
        for name in ("LD_DEBUG", "LD_DEBUG_OUTPUT", "WHEELGUARD_PADDING"):
            variables.pop(name, None)

        key = python, *map(variables.get, ["PYTHONPATH", "LD_LIBRARY_PATH", "GLIBC_TUNABLES"])
        known = self._known.get(key)
        if known is None or _stamps(known[0].interpreter) != known[2]:
            interpreter = find_interpreter(python, inert=True, variables=variables)
            stamps, site = _stamps(interpreter), installed(interpreter)
            search = search_of(interpreter, Catalog(site))
            known = self._known[key] = Environment(interpreter, site), search, stamps
        return known[0].with_variables(variables), known[1]

    def read_ahead(self, folder: Path, has_ended: threading.Event) -> None:
        """Read what a command loads as it starts, when it hardly uses a second core."""
        sizes: dict[Path, int] = {}
        for _ in range(_HEAD_START_ROUNDS):
            if has_ended.wait(0.5):
                return
            # Workers mostly load the same again, and they come when the cores are busy.
            for file in sorted(folder.glob("[0-9]*/events"), key=lambda f: int(f.parent.name))[:1]:
                with contextlib.suppress(OSError, WheelguardError):
                    if sizes.get(file) != (size := file.stat().st_size):
                        sizes[file] = size
                        self._read_libraries(file, has_ended)

    def _read_libraries(self, events: Path, has_ended: threading.Event) -> None:
        journal = Journal(0, events.parent, events.with_name("no trace"), read_events(events))
        if opens := journal.all("open"):
            catalog = self.of(journal)[1].catalog
            for dist in catalog.site.behind(each["file"] for each in opens):
                if not has_ended.is_set():
                    catalog.files(dist)


def _stamps(interpreter: Interpreter) -> list[str]:
    return [stamp(entry) for entry in interpreter.path if entry.endswith("-packages")]
