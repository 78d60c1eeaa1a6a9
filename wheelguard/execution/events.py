"""Read the events of one process, and join them with the loader's trace.

``inside/wheelguard_events.py`` writes them, in an import order and in the user's command alike.
"""

from __future__ import annotations

import bisect
import dataclasses
import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from wheelguard.environment.distribution import SYSTEM, Dist, Owner
from wheelguard.environment.environment import Environment
from wheelguard.environment.ownership import walk
from wheelguard.execution.records import StateChange, Step
from wheelguard.host import paths
from wheelguard.loader.bindings import Bindings, LoadReason
from wheelguard.loader.linux import trace
from wheelguard.model import Import, Location
from wheelguard.text.python_source import parse_literal

Event = dict[str, Any]
_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/")
_WINDOWS_FOLDER = re.compile(r"(?i)[a-z]:/windows/")


class _Line(NamedTuple):
    """A line that is running, with the module that it imports and that module's file."""

    file: str
    number: int
    module: str | None
    origin: str | None


def read_events(file: Path) -> list[Event]:
    """Read the complete lines: a kill can cut the last one short, and the loader can stray in."""
    lines = file.read_text("ascii", "replace").split("\n")[:-1]
    return [_event(line) for line in lines if line.startswith("{")]


@functools.lru_cache(maxsize=2048)
def _event(line: str) -> Event:
    """Parse a line once. A file is read many times, and each fork has a copy of its parent's."""
    event: Event = parse_literal(line)
    return event


class EventLog:
    """The events of one process, in terms of its environment."""

    def __init__(
        self,
        events: Sequence[Event],
        environment: Environment,
        cwd: str,
        steps: Sequence[Step] = (),
    ) -> None:
        """An import order has ``steps``. In a command, the stack of an event tells its target."""
        self.events, self.environment, self.cwd = events, environment, cwd
        self._steps = steps

    def all(self, kind: str) -> list[Event]:
        """Return the events of one kind."""
        return [event for event in self.events if event["event"] == kind]

    @cached_property
    def sources(self) -> dict[str, str]:
        """The code that the process kept in memory and in no file, such as a notebook's cells."""
        return {event["name"]: event["text"] for event in self.all("source")}

    def resolve(self, file: str) -> str:
        """Return the one spelling of a path that the process used."""
        if file.startswith("<"):
            return file
        path = paths.slashed(os.path.join(self.cwd, file))
        if self._steps and path.startswith(f"{self.cwd}/"):  # that folder has links to the user's
            path = paths.real(path)
        return self.environment.site.resolve(path)

    def owner(self, file: str) -> Owner:
        """Say whose a file is."""
        return self.environment.owner(self.resolve(file))

    def label(self, file: str) -> str:
        """Name a file as in its wheel, or relative to the working folder."""
        return self.environment.site.label(self.resolve(file)).removeprefix(
            f"{paths.absolute('.')}/"
        )

    def location(self, line: tuple[str, int] | None) -> Location | None:
        """Turn an event's file and line into a location for the report."""
        return Location(self.label(line[0]), line[1]) if line else None

    @cached_property
    def targets(self) -> list[tuple[str, Dist | None] | None]:
        """For each event, the module on whose behalf it happened, and that one's distribution."""
        if not self._steps:
            return list(map(self._importing, self.events))
        names = [*(step.target for step in self._steps), None]  # the last is for start and exit
        return [(name, None) if (name := names[event["step"]]) else None for event in self.events]

    def bindings(self, stream: BinaryIO) -> Bindings | None:
        """Read the loader's trace, and give each load its reason. None if there is no trace."""
        head = stream.read(next((event["time"] for event in self.all("start")), -1))
        began = len(head)
        start, program = _last_program(head + stream.readline(), began)
        if not program:
            return None
        executable = self.environment.interpreter.executable
        stream.seek(start)
        found = trace.parse(stream, executable, self.resolve, program)
        return self.with_reasons(found, start, began)

    def with_reasons(self, found: Bindings, start: int = 0, began: int | None = None) -> Bindings:
        """Give each load its reason. The times count from the offset ``start`` in the trace."""
        began = self.all("start")[0]["time"] if began is None else began
        self.find_own_code(found)
        times, states = zip((0, (None, None)), *self._states(), strict=True)

        def reason(root: str | None, time: int, *, is_global: bool) -> LoadReason:
            target, call = states[bisect.bisect_right(times, start + time) - 1]
            if not self.events and (dist := self.environment.site.owner(root or "")):
                return LoadReason(next(iter(dist.modules), None))
            # A global load inside a local one is the work of a library's constructor.
            if call is None or (is_global and not call["is_global"]):
                return LoadReason(target, at_startup=bool(self.events) and start + time < began)
            return LoadReason(
                target,
                self.location(call["line"]),
                call["route"],
                opened=paths.slashed(call["file"]),
            )

        objects = {
            path: dataclasses.replace(each, cause=reason(each.root, each.time, is_global=False))
            for path, each in found.objects.items()
        }
        loads = tuple(
            dataclasses.replace(each, cause=reason(each.root, each.time, is_global=True))
            for each in found.global_loads
        )
        return dataclasses.replace(found, objects=objects, global_loads=loads)

    def changes(self) -> dict[str, tuple[StateChange, ...]]:
        """Return what each target's import left changed, after all that it did and took back.

        The changes of the imports in a script have the empty name.
        """
        net: dict[tuple[str, str, str], StateChange] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            if event["event"] == "change" and (inner := self._importing(event) or target):
                kind, name, before, value = event["change"]
                key = target[0] if target else "", kind, "" if kind == "flags" else name
                # A later module of the same package may set the same value again, unseen.
                own = (inner[0], *inner[1].modules) if inner[1] else [key[0]]
                is_own = key[0].partition(".")[0] in (name.partition(".")[0] for name in own)
                module = key[0] if key[0] and is_own else inner[0]
                if earlier := net.get(key):
                    before = earlier.before
                    module = module if module == earlier.module else key[0] or module
                origin = self.location(event.get("line")), self._dist(event.get("author"))
                net[key] = StateChange(kind, name, before, value, *origin, module)
        changes: dict[str, tuple[StateChange, ...]] = defaultdict(tuple)
        for (name, _, _), change in net.items():
            if change.before != change.value:
                changes[name] += (change,)
        return changes

    def importers(self) -> dict[str, str]:
        """Return, for each module on a recorded stack, the outermost library import above it."""
        found: dict[str, str] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            modules = [target[0]] if target and self._steps else []  # no line imports a target
            modules += [e.module for e in _stack(event) if e.module and self._dist(e.origin)]
            found = {**dict.fromkeys(modules, "".join(modules[:1])), **found}
        return found

    def forks(self, step: int | None = None) -> tuple[frozenset[str] | None, ...]:
        """For each fork, name the files in which other threads were waiting, if that is known."""
        waiting = (event["waiting"] for event in self.all("fork") if event.get("step") == step)
        return tuple(None if files is None else frozenset(files) for files in waiting)

    def imports(self, bindings: Bindings | None) -> dict[str, tuple[Import, ...]]:
        """Return, by distribution, the chain of imports that first loaded its native code."""
        chains: dict[str, tuple[Import, ...]] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            if "stack" in event:
                for dist in filter(None, [self._dist(event.get("file")), target and target[1]]):
                    chains.setdefault(dist.name, self._chain(_stack(event), target and target[0]))
        for loaded in bindings.objects.values() if bindings else ():
            owner, root = self._dist(loaded.path), self._dist(loaded.root)
            if owner and root and root.name in chains:
                chains.setdefault(owner.name, chains[root.name])
        return chains

    def _dist(self, file: str | None) -> Dist | None:
        return self.environment.site.owner(self.resolve(file)) if file else None

    def find_own_code(self, bindings: Bindings) -> None:
        """Make a party of each extension or library that is the user's own."""
        for event in self.all("open"):
            path, lines = self.resolve(event["file"]), _stack(event)
            if path not in bindings.objects or self.owner(path) is not SYSTEM:
                continue
            root, top = os.path.split(path)
            if event["route"] != "import":
                is_users = not lines or self.owner(lines[-1].file).kind == "user"
                prefix = os.path.dirname(os.path.dirname(self.environment.interpreter.stdlib))
                if (
                    not is_users
                    or path.startswith((*_SYSTEM_FOLDERS, f"{prefix}/lib/"))
                    or _WINDOWS_FOLDER.match(path)
                ):
                    continue
            while os.path.exists(f"{root}/__init__.py"):
                root, top = os.path.split(root)
            needs = (each.path for each in bindings.objects.values() if each.root == path)
            beside = [
                need.removeprefix(f"{root}/")
                for need in needs
                if need.startswith(f"{root}/") and self.owner(need) is SYSTEM
            ]
            name = top.partition(".")[0]
            self.environment.site.add_own_code(name, root, [*walk(root, top), *beside])

    def _importing(self, event: Event) -> tuple[str, Dist | None] | None:
        """Find the outermost module of the file's own distribution, or else of any library."""
        stack = _stack(event)
        found = [
            (line.module, self._dist(line.origin))
            for line in stack
            if line.module and line.origin
            if self._dist(line.origin) or self.owner(line.origin).kind != "user"
        ]
        author = event.get("author")
        if author and not self._dist(author) and self.owner(author).kind == "user":
            return None
        owner = self._dist(author or event.get("file", stack[-1].file)) if stack else None
        own = (each for each in found if owner and each[1] is owner)
        return next(own, found[0] if found else None)

    def _chain(self, stack: Sequence[_Line], target: str | None) -> tuple[Import, ...]:
        """List the lines from the user's innermost one before any import, down to the target."""
        first = next((at for at, line in enumerate(stack) if line.module), len(stack))
        names = [line.module for line in stack]
        last = names.index(target) + 1 if target and target in names else len(stack)
        before = (
            line
            for line in stack[: first + 1]
            if line.module or line.file[0] != "<" or line.file in self.sources
        )
        own = [line for line in before if self.owner(line.file).kind == "user"][-1:]
        lines = dict.fromkeys([*own, *(line for line in stack[first:last] if line.module)])
        return tuple(Import(e.module, Location(self.label(e.file), e.number)) for e in lines)

    def _states(self) -> Iterator[tuple[int, tuple[str | None, Event | None]]]:
        """Yield, from each offset in the trace on, the target and the call of ``dlopen``."""
        calls: list[tuple[str | None, Event]] = []
        for event, target in zip(self.events, self.targets, strict=True):
            if event["event"] == "open":
                calls.append((target and target[0], event))
            elif event["event"] == "opened":
                del calls[-1:]
            between = target[0] if target and self._steps else None
            yield event.get("time", 0), calls[-1] if calls else (between, None)


def _stack(event: Event) -> list[_Line]:
    return [_Line(*line) for line in event.get("stack", ())]


def _last_program(text: bytes, end: int) -> tuple[int, bytes]:
    """Find where the last program before an offset starts, and its name: exec keeps the file."""
    mark = b"\ttransferring control: "
    at = text.rfind(mark, 0, end)
    if at < 0:
        return 0, b""
    program = text[at + len(mark) : text.index(b"\n", at)]
    earlier = text.rfind(mark, 0, at) + 1
    first = re.compile(rb"\tfile=.*needed by " + re.escape(program) + rb" \[").search(text, earlier)
    return first.start() if first else earlier, program
