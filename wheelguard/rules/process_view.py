"""Join the loader's record of one process with the files and their owners."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.execution.records import (
    Complaint,
    Failure,
    ObservedRecord,
    ProcessRecord,
    StepResult,
)
from wheelguard.host.memo import Memo
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, GlobalLoad
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.model import Location
from wheelguard.rules.parties import distinct


@dataclass(frozen=True, eq=False)
class ProcessView(Memo):
    """One process, as the input of every rule."""

    #: The targets in import order, each with its distribution.
    targets: Mapping[str, Dist | None]
    bindings: Bindings
    search: LibrarySearch
    #: How the steps ended. None for a process that was only predicted.
    results: tuple[StepResult, ...] | None = None
    #: For a module of a real process, the outermost import that led to it.
    importers: Mapping[str, str] = field(default_factory=dict)
    #: What the extension modules of a real process said while they started.
    complaints: tuple[Complaint, ...] = ()
    #: The Python of a real process.
    interpreter: Interpreter | None = None
    #: The results of ``closure``, which the rules ask for very often.
    _closures: dict[str, list[BinaryFile]] = field(default_factory=dict)

    @classmethod
    def of(cls, record: ProcessRecord) -> ProcessView:
        """Make the view of a record that has bindings."""
        assert record.bindings is not None
        assert record.search is not None
        bindings = record.search.with_bindings(record.bindings)
        if isinstance(record, ObservedRecord):
            return cls(
                record.targets,
                bindings,
                record.search,
                results=record.results,
                importers=record.importers,
                complaints=record.complaints,
                interpreter=record.environment.interpreter if record.environment else None,
            )
        return cls(record.targets, bindings, record.search)

    @property
    def order(self) -> tuple[str, ...]:
        """The targets in import order."""
        return tuple(self.targets)

    @property
    def system(self) -> System:
        """The operating system that the process runs on."""
        return self.search.system

    @property
    def glibc_search(self) -> GlibcSearch:
        """The search rules, for code that is only about Linux."""
        assert isinstance(self.search, GlibcSearch)
        return self.search

    @property
    def is_observed(self) -> bool:
        """Whether the process really ran, and was not only predicted."""
        return self.results is not None

    @property
    def failures(self) -> list[Failure]:
        """The failures of the process's steps."""
        if self.results is None:
            return []
        return [result.failure for result in self.results if result.failure]

    @cached_property
    def catalog(self) -> Catalog:
        """The catalog that reads the files."""
        return self.search.catalog

    @cached_property
    def files(self) -> list[BinaryFile]:
        """The files that are loaded and can be read, in load order."""
        files = (self.catalog.get(path) for path in self.bindings.objects)
        return [file for file in files if file]

    @cached_property
    def distributions(self) -> list[Dist]:
        """The distributions of the targets, and those whose native code is loaded."""
        owners = list(self.targets.values())
        owners.extend(self.owner(path) for path in self.bindings.objects)
        return distinct(owners)

    def owner(self, path: str) -> Dist | None:
        """Return the distribution that installed an object."""
        return self.catalog.site.owner(path)

    def link(self, user: BinaryFile, name: str) -> str | None:
        """On Windows and macOS, return the file that the loader chose for a needed name."""
        return self.bindings.links.get(user.path, {}).get(name)

    def is_runtime(self, path: str) -> bool:
        """Say whether an object is the interpreter or the C library, which all must share."""
        if path == self.bindings.executable:
            return True
        return self.search.is_runtime(path) and self.owner(path) is None

    def module_of(self, dist: Dist) -> str | None:
        """Name the module to import in order to load a distribution. A target is preferred."""
        for target, owner in self.targets.items():
            if owner is dist:
                return target
        return dist.modules[0] if dist.modules else None

    def loader_of(self, path: str) -> Dist | None:
        """Return an object's owner, or the distribution that loaded a system library."""
        owner = self.owner(path)
        if owner:
            return owner
        loaded = self.bindings.objects.get(path)
        return self.owner(loaded.root) if loaded else None

    def module_for(self, path: str) -> str | None:
        """Name the module to import in order to load an object."""
        dist = self.loader_of(path)
        if dist:
            return self.module_of(dist)

        loaded = self.bindings.objects[path]
        target = loaded.cause.target
        if target and self.targets.get(target) is None:
            # The target has no distribution either, like a module of the standard library.
            return target

        folder, _, file_name = loaded.root.rpartition("/")
        if folder.endswith("/lib-dynload"):  # the standard library's extension modules
            return file_name.partition(".")[0]
        return None

    def reordering(self, first: str | None, second: str | None) -> tuple[str, str] | None:
        """Return two modules as an import order, if both are known and they differ."""
        if not first or not second or first == second:
            return None
        return first, second

    def targets_using(self, paths: Iterable[str]) -> frozenset[str]:
        """Name the targets that loaded some objects, or that own them."""
        users = set()
        owners = set()
        for path in paths:
            owners.add(self.loader_of(path))
            loaded = self.bindings.objects.get(path)
            if loaded and loaded.cause.target:
                users.add(loaded.cause.target)
        for target, dist in self.targets.items():
            if dist and dist in owners:
                users.add(target)
        return frozenset(users)

    def depends(self, one: Dist | None, other: Dist | None) -> bool:
        """Say whether either distribution requires the other, and so means to share code."""
        if one is None or other is None:
            return False
        return other.name in one.requires or one.name in other.requires

    def chain(self, file: BinaryFile) -> list[BinaryFile]:
        """List an object, the object that needed it, and so on up to the one that was opened."""
        objects = self.bindings.objects
        files = [file]
        loaded = objects[file.path]
        while loaded.path != loaded.root:
            if loaded.parent is None or loaded.parent not in objects:
                break
            loaded = objects[loaded.parent]
            parent = self.catalog.get(loaded.path)
            if parent is None or parent in files:
                break
            files.append(parent)
        return files

    def opener(self, load: GlobalLoad) -> Dist | None:
        """Return who asked for a global load: the owner of the line, or else of the file."""
        author = self.author(load.cause.location)
        if author:
            return author
        return self.owner(load.root) if load.root else None

    def caller(self, load: GlobalLoad) -> Dist | None:
        """Return who made a global load, also if native code has opened a system library."""
        opener = self.opener(load)
        if opener:
            return opener
        root = self.bindings.objects.get(load.root) if load.root else None
        if root is None or root.parent is None:
            return None
        return self.loader_of(root.parent)

    def author(self, location: Location | None) -> Dist | None:
        """Return the distribution that a line of source is in."""
        return self.catalog.site.author(location.file) if location else None

    def failure_saying(self, pattern: str) -> Failure | None:
        """Return the first failure whose text matches a regular expression."""
        for failure in self.failures:
            if re.search(pattern, failure.text):
                return failure
        return None

    def last_opened(self, failure: Failure, without: Dist | None = None) -> BinaryFile | None:
        """Return the extension that a failing step opened last, ignoring one distribution.

        If the step opened no extension, return the last that any step opened.
        """
        opened = [
            loaded
            for loaded in self.bindings.objects.values()
            if loaded.path == loaded.root and self.owner(loaded.path) not in (None, without)
        ]
        if not opened:
            return None
        for loaded in reversed(opened):
            if loaded.cause.target == failure.step.target:
                return self.catalog.get(loaded.path)
        return self.catalog.get(opened[-1].path)

    def suspects_of(self, failure: Failure | None) -> list[Dist]:
        """Return the distribution of a failing step's target, or else those of all targets."""
        if failure is None or failure.step.target is None:
            return [dist for dist in self.targets.values() if dist]
        dist = self.targets.get(failure.step.target)
        return [dist] if dist else []

    def closure(self, path: str) -> list[BinaryFile]:
        """List an object and all that it needs, in the loader's search order."""
        if path not in self._closures:
            self._closures[path] = self._search_breadth_first(path)
        return self._closures[path]

    def _search_breadth_first(self, root: str) -> list[BinaryFile]:
        files = []
        pending = deque([root])
        seen = {root}
        while pending:
            file = self.catalog.get(pending.popleft())
            if file is None:
                continue
            files.append(file)
            for name in file.native.needed:
                path = self.by_name.get(name)
                if path and path not in seen:
                    seen.add(path)
                    pending.append(path)
        return files

    def through_global_scope(self, user: str, provider: str) -> bool:
        """Say whether a binding came from the global scope, and not from the user's ``dlopen``."""
        objects = self.bindings.objects
        if user not in objects or provider not in objects:
            return False
        if objects[provider].root == self.bindings.executable:
            # Everything that is loaded at start-up is global.
            return True
        load = self.made_global.get(provider)
        if load is None:
            return False
        if load.time < objects[user].time:
            return True
        # A lazy reference meets the global scope as it is at the first call.
        return self.is_apart(user, provider)

    def is_apart(self, user: str, provider: str) -> bool:
        """Say whether an object was loaded by a ``dlopen`` that does not need another object."""
        root = self.bindings.objects[user].root
        return all(file.path != provider for file in self.closure(root))

    @cached_property
    def made_global(self) -> dict[str, GlobalLoad]:
        """The load that put each object into the global scope, after start-up."""
        loads = {}
        for load in self.bindings.global_loads:
            for path in load.paths:
                loads[path] = load
        return loads

    @cached_property
    def reached(self) -> dict[str, Dist | None]:
        """The objects that can be called, each with the distribution that it works for.

        A copy of a library that another shadows completely is loaded, but is never reached.
        """
        roots = dict.fromkeys(loaded.root for loaded in self.bindings.objects.values())
        reached = {path: self.owner(path) for path in roots}
        # The roots that have an owner are popped first. So a system library that the interpreter
        # uses too is still credited to a distribution.
        pending = sorted(reached, key=lambda path: reached[path] is not None)
        while pending:
            user = pending.pop()
            for provider in self.bindings.bound.get(user, ()):
                if provider not in reached:
                    reached[provider] = self.owner(provider) or reached[user]
                    pending.append(provider)
        return reached

    @cached_property
    def by_name(self) -> dict[str, str]:
        """For each name or soname, the first object that has it: the loader reuses that object."""
        paths: dict[str, str] = {}
        for path, loaded in self.bindings.objects.items():
            paths.setdefault(loaded.name, path)
            file = self.catalog.get(path)
            if file and file.native.soname:
                paths.setdefault(file.native.soname, path)
        return paths
