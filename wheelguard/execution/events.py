"""Read the events of one process, and answer questions about what the process did.

``inside/wheelguard_events.py`` writes them, in an import order and in the user's command alike.
"""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from wheelguard.environment.distribution import Dist, Owner
from wheelguard.environment.environment import Environment
from wheelguard.execution.records import Complaint, StateChange, Step
from wheelguard.execution.stack_lines import StackLine, stack_of
from wheelguard.host import paths
from wheelguard.loader.bindings import Bindings
from wheelguard.model import Import, Location
from wheelguard.text.python_source import parse_literal

Event = dict[str, Any]


class EventTarget(NamedTuple):
    """The module on whose behalf an event happened."""

    name: str
    #: The module's distribution, where the event's stack shows it.
    dist: Dist | None = None


class _ChangeKey(NamedTuple):
    """One setting of the process, as one target has changed it."""

    target: str
    kind: str
    name: str


def read_events(file: Path) -> list[Event]:
    """Read the events in a file.

    A kill can cut the last line short, and the loader's trace can stray in. Such lines are skipped.
    """
    *lines, _unfinished = file.read_text("ascii", "replace").split("\n")
    return [_parse_event(line) for line in lines if line.startswith("{")]


@functools.lru_cache(maxsize=2048)
def _parse_event(line: str) -> Event:
    """Parse a line once. A file is read many times, and each fork has a copy of its parent's."""
    event: Event = parse_literal(line)
    return event


class EventLog:
    """The events of one process, in terms of its environment.

    An import order has ``steps``, and an event's step tells its target. In a command, the event's
    stack tells the target.
    """

    def __init__(
        self,
        events: Sequence[Event],
        environment: Environment,
        cwd: str,
        steps: Sequence[Step] = (),
    ) -> None:
        self.events = events
        self.environment = environment
        self.cwd = cwd
        self._steps = steps

    @property
    def is_import_order(self) -> bool:
        """Whether the process ran an import order, and not the user's command."""
        return bool(self._steps)

    def all(self, kind: str) -> list[Event]:
        """Return the events of one kind."""
        return [event for event in self.events if event["event"] == kind]

    @cached_property
    def start_time(self) -> int | None:
        """The size of the loader's trace when the recording began, or None if it never began."""
        starts = self.all("start")
        return starts[0]["time"] if starts else None

    @cached_property
    def sources(self) -> dict[str, str]:
        """The code that the process kept in memory and in no file, such as a notebook's cells."""
        return {event["name"]: event["text"] for event in self.all("source")}

    def resolve(self, file: str) -> str:
        """Return the canonical form of a path that the process used."""
        if file.startswith("<"):  # such as <string>
            return file
        path = paths.slashed(os.path.join(self.cwd, file))
        # An import order runs in a scratch folder that has links to the user's files.
        if self.is_import_order and path.startswith(f"{self.cwd}/"):
            path = paths.real(path)
        return self.environment.site.resolve(path)

    def owner(self, file: str) -> Owner:
        """Return the owner of a file."""
        return self.environment.owner(self.resolve(file))

    def label(self, file: str) -> str:
        """Name a file as in its wheel, or relative to the working folder."""
        label = self.environment.site.label(self.resolve(file))
        return label.removeprefix(f"{paths.absolute('.')}/")

    def location(self, line: tuple[str, int] | None) -> Location | None:
        """Turn an event's file and line number into a location for the report."""
        if not line:
            return None
        file, number = line
        return Location(self.label(file), number)

    @cached_property
    def targets(self) -> list[EventTarget | None]:
        """For each event, the module on whose behalf it happened."""
        if self.is_import_order:
            return [self._target_of_step(event["step"]) for event in self.events]
        return [self._target_on_stack(event) for event in self.events]

    def changes(self) -> defaultdict[str, tuple[StateChange, ...]]:
        """Return what each target's import left changed, after all that it did and took back.

        The changes of the imports in a script have the empty name.
        """
        by_target: defaultdict[str, tuple[StateChange, ...]] = defaultdict(tuple)
        for key, change in self._net_changes().items():
            if change.before != change.value:
                by_target[key.target] += (change,)
        return by_target

    def complaints(self) -> tuple[Complaint, ...]:
        """Return what the extension modules warned of or raised while they started."""
        return tuple(
            Complaint(self.resolve(event["module"]), event["text"], event["is_raised"])
            for event in self.all("complaint")
        )

    def importers(self) -> dict[str, str]:
        """Return, for each module on a recorded stack, the outermost library import above it."""
        importers: dict[str, str] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            modules = []
            if target and self.is_import_order:  # no line on the stack imports a target
                modules.append(target.name)
            for line in stack_of(event):
                if line.module and self._dist(line.origin):
                    modules.append(line.module)

            for module in modules:
                importers.setdefault(module, modules[0])
        return importers

    def forks(self, step: int | None = None) -> tuple[frozenset[str] | None, ...]:
        """For each fork, name the files in which other threads were waiting, if that is known."""
        forks = []
        for event in self.all("fork"):
            if event.get("step") == step:
                files = event["waiting"]
                forks.append(None if files is None else frozenset(files))
        return tuple(forks)

    def imports(self, bindings: Bindings | None) -> dict[str, tuple[Import, ...]]:
        """Return, by distribution, the chain of imports that first loaded its native code."""
        chains: dict[str, tuple[Import, ...]] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            if "stack" not in event:
                continue
            dists = [self._dist(event.get("file"))]
            if target:
                dists.append(target.dist)
            for dist in dists:
                if dist and dist.name not in chains:
                    chains[dist.name] = self._import_chain(stack_of(event), target)

        if bindings is None:
            return chains
        # A library that another distribution's file needs shares that distribution's chain.
        for loaded in bindings.objects.values():
            owner = self._dist(loaded.path)
            root_owner = self._dist(loaded.root)
            if owner and root_owner and root_owner.name in chains:
                chains.setdefault(owner.name, chains[root_owner.name])
        return chains

    def _dist(self, file: str | None) -> Dist | None:
        if not file:
            return None
        return self.environment.site.owner(self.resolve(file))

    def _is_users_python(self, file: str) -> bool:
        """Say whether a file is the user's, and no part of a package with native code."""
        return self._dist(file) is None and self.owner(file).kind == "user"

    def _target_of_step(self, number: int) -> EventTarget | None:
        if not 0 <= number < len(self._steps):  # the start or the exit
            return None
        name = self._steps[number].target
        return EventTarget(name) if name else None

    def _target_on_stack(self, event: Event) -> EventTarget | None:
        """Find the outermost import of the acting file's distribution, or else of any library."""
        author = event.get("author")
        if author and self._is_users_python(author):
            return None

        stack = stack_of(event)
        imported = []
        for line in stack:
            if line.module and line.origin and not self._is_users_python(line.origin):
                imported.append(EventTarget(line.module, self._dist(line.origin)))
        if not imported:
            return None

        acting_dist = self._dist(author or event.get("file", stack[-1].file))
        if acting_dist is not None:
            for target in imported:
                if target.dist is acting_dist:
                    return target
        return imported[0]

    def _net_changes(self) -> dict[_ChangeKey, StateChange]:
        """Merge each target's changes of a setting into one, from the first value to the last."""
        merged: dict[_ChangeKey, StateChange] = {}
        for event, target in zip(self.events, self.targets, strict=True):
            if event["event"] != "change":
                continue
            importing = self._target_on_stack(event) or target
            if importing is None:
                continue

            kind, name, before, value = event["change"]
            target_name = target.name if target else ""
            module = _responsible_module(target_name, importing)
            # The flags are one setting, though their name is their new value in words.
            key = _ChangeKey(target_name, kind, name="" if kind == "flags" else name)
            earlier = merged.get(key)
            if earlier is not None:
                before = earlier.before
                if target_name and module != earlier.module:  # several modules had a part in it
                    module = target_name

            merged[key] = StateChange(
                kind=kind,
                name=name,
                before=before,
                value=value,
                location=self.location(event.get("line")),
                author=self._dist(event.get("author")),
                module=module,
            )
        return merged

    def _import_chain(
        self, stack: Sequence[StackLine], target: EventTarget | None
    ) -> tuple[Import, ...]:
        """List the lines from the user's innermost one before any import, down to the target."""
        lines = []
        users_line = self._users_line_before_imports(stack)
        if users_line is not None:
            lines.append(users_line)
        for line in stack:
            if line.module and line not in lines:
                lines.append(line)
            if target and line.module == target.name:
                break
        return tuple(
            Import(line.module, Location(self.label(line.file), line.number)) for line in lines
        )

    def _users_line_before_imports(self, stack: Sequence[StackLine]) -> StackLine | None:
        """Find the user's innermost line that makes the outermost import, or leads to it."""
        users_line = None
        for line in stack:
            # A line of generated code is of use only if it imports, or if its text was recorded.
            is_generated = line.file.startswith("<") and line.file not in self.sources
            if (line.module or not is_generated) and self.owner(line.file).kind == "user":
                users_line = line
            if line.module:
                break
        return users_line


def _responsible_module(target_name: str, importing: EventTarget) -> str:
    """Name the import that a change counts against: the target, or one of its dependencies.

    Within the target's own package, the whole target counts. A later module of that package may
    set the same value again, which no event would show.
    """
    if not target_name:
        return importing.name
    if importing.dist is None:
        return target_name
    packages = {module.partition(".")[0] for module in (importing.name, *importing.dist.modules)}
    if target_name.partition(".")[0] in packages:
        return target_name
    return importing.name
