"""Join the loader's record of one process with the files and their owners."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure, ObservedRecord, ProcessRecord, StepResult
from wheelguard.host.memo import Memo
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, GlobalLoad
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import Search
from wheelguard.model import Location


@dataclass(frozen=True, eq=False)
class ProcessView(Memo):
    """One process, as the input of every rule."""

    #: The targets in import order, each with its distribution.
    targets: Mapping[str, Dist | None]
    bindings: Bindings
    search: Search
    #: How its steps ended. None for a process that was only predicted.
    results: tuple[StepResult, ...] | None = None
    #: For a module of a real process, the outermost import that led to it.
    importers: Mapping[str, str] = field(default_factory=dict)
    _closures: dict[str, list[BinaryFile]] = field(default_factory=dict)

    @classmethod
    def of(cls, record: ProcessRecord) -> ProcessView:
        """Make the view of a record that has bindings."""
        assert record.bindings is not None
        assert record.search is not None
        bindings = record.search.with_bindings(record.bindings)
        if isinstance(record, ObservedRecord):
            return cls(record.targets, bindings, record.search, record.results, record.importers)
        return cls(record.targets, bindings, record.search)

    @property
    def order(self) -> tuple[str, ...]:
        """The targets in import order."""
        return tuple(self.targets)

    @property
    def system(self) -> System:
        """The system that it runs on."""
        return self.search.system

    @property
    def glibc_search(self) -> GlibcSearch:
        """The search rules, for code that is only about Linux."""
        assert isinstance(self.search, GlibcSearch)
        return self.search

    @property
    def is_observed(self) -> bool:
        """Whether it was a real process."""
        return self.results is not None

    @property
    def failures(self) -> list[Failure]:
        """What went wrong in it."""
        return [result.failure for result in self.results or () if result.failure]

    @property
    def catalog(self) -> Catalog:
        """Where the files are read."""
        return self.search.catalog

    @cached_property
    def files(self) -> list[BinaryFile]:
        """The files that are loaded and can be read, in load order."""
        return list(filter(None, map(self.catalog.get, self.bindings.objects)))

    @cached_property
    def distributions(self) -> list[Dist]:
        """Those of the targets, and those whose native code is loaded."""
        owners = (*self.targets.values(), *map(self.owner, self.bindings.objects))
        return [dist for dist in dict.fromkeys(owners) if dist]

    def owner(self, path: str) -> Dist | None:
        """Return the distribution that installed an object."""
        return self.catalog.site.owner(path)

    def link(self, user: BinaryFile, name: str) -> str | None:
        """On Windows and macOS, return the file that has answered for a needed name."""
        return self.bindings.links.get(user.path, {}).get(name)

    def is_runtime(self, path: str) -> bool:
        """Say whether an object is the interpreter or the C library, which all must share."""
        return path == self.bindings.executable or (
            self.search.is_runtime(path) and self.owner(path) is None
        )

    def module_of(self, dist: Dist) -> str | None:
        """Name what to import in order to load a distribution."""
        typed = (module for module, owner in self.targets.items() if owner is dist)
        return next(typed, dist.modules[0] if dist.modules else None)

    def loader_of(self, path: str) -> Dist | None:
        """Return an object's owner, or the distribution that loaded a system library."""
        loaded = self.bindings.objects.get(path)
        return self.owner(path) or (self.owner(loaded.root) if loaded else None)

    def module_for(self, path: str) -> str | None:
        """Name what to import in order to load an object."""
        if dist := self.loader_of(path):
            return self.module_of(dist)
        loaded = self.bindings.objects[path]
        if loaded.cause.target and self.targets.get(loaded.cause.target) is None:
            return loaded.cause.target
        folder, _, name = loaded.root.rpartition("/")
        return name.partition(".")[0] if folder.endswith("/lib-dynload") else None

    def reordering(self, first: str | None, second: str | None) -> tuple[str, str] | None:
        """Return the advice to import one module before another, if it makes sense."""
        return (first, second) if first and second and first != second else None

    def targets_using(self, paths: Iterable[str]) -> frozenset[str]:
        """Name the targets that loaded some objects, or that own them."""
        objects, paths = self.bindings.objects, list(paths)
        owners = set(map(self.loader_of, paths)) - {None}
        loaders = (objects[path].cause.target for path in paths if path in objects)
        own = (name for name, dist in self.targets.items() if dist in owners)
        return frozenset(filter(None, (*loaders, *own)))

    def depends(self, one: Dist | None, other: Dist | None) -> bool:
        """Say whether one declares the other as a dependency, and so means to share."""
        return bool(one and other and (other.name in one.requires or one.name in other.requires))

    def chain(self, file: BinaryFile) -> list[BinaryFile]:
        """List an object, the one that needed it, and so on up to the one that was opened."""
        files, loaded = {file: None}, self.bindings.objects[file.path]
        while (
            loaded.path != loaded.root and loaded.parent and loaded.parent in self.bindings.objects
        ):
            loaded = self.bindings.objects[loaded.parent]
            if not (parent := self.catalog.get(loaded.path)) or parent in files:
                break
            files[parent] = None
        return list(files)

    def opener(self, load: GlobalLoad) -> Dist | None:
        """Say who asked for a global load: the owner of the line, or else of the file."""
        return self.author(load.cause.location) or self.owner(load.root or "")

    def caller(self, load: GlobalLoad) -> Dist | None:
        """Say who made a global load, also if native code has opened a system library."""
        root = self.bindings.objects.get(load.root or "")
        return self.opener(load) or (self.loader_of(root.parent or "") if root else None)

    def author(self, location: Location | None) -> Dist | None:
        """Return the distribution that a line of source is in."""
        return self.catalog.site.author(location.file) if location else None

    def failure_saying(self, pattern: str) -> Failure | None:
        """Return the first failure whose text matches."""
        return next((each for each in self.failures if re.search(pattern, each.text)), None)

    def last_opened(self, failure: Failure, without: Dist | None = None) -> BinaryFile | None:
        """Return the extension that a failing step opened last."""
        roots = [
            o
            for o in self.bindings.objects.values()
            if o.path == o.root and self.owner(o.path) not in (None, without)
        ]
        during = [each for each in roots if each.cause.target == failure.step.target]
        return self.catalog.get((during or roots)[-1].path) if roots else None

    def suspects_of(self, failure: Failure | None) -> list[Dist]:
        """Return the distribution of a step's target, or else those of all targets."""
        target = failure.step.target if failure else None
        return [d for name, d in self.targets.items() if d and target in (None, name)]

    def closure(self, path: str) -> list[BinaryFile]:
        """List an object and all that it needs, in the loader's search order."""
        if path not in self._closures:
            paths, seen, files = [path], {path}, []
            for each in paths:
                if file := self.catalog.get(each):
                    files.append(file)
                    for need in map(self.by_name.get, file.native.needed):
                        if need and need not in seen:
                            seen.add(need)
                            paths.append(need)
            self._closures[path] = files
        return self._closures[path]

    def through_global_scope(self, user: str, provider: str) -> bool:
        """Say whether a binding came from the global scope, and not from its own ``dlopen``."""
        objects = self.bindings.objects
        if user not in objects or provider not in objects:
            return False
        if objects[provider].root == self.bindings.executable:
            return True
        if (load := self.made_global.get(provider)) is None:
            return False
        # A lazy reference meets the global scope as it is at the first call.
        return load.time < objects[user].time or self.is_apart(user, provider)

    def is_apart(self, user: str, provider: str) -> bool:
        """Say whether an object was loaded by a ``dlopen`` that does not need another object."""
        return all(file.path != provider for file in self.closure(self.bindings.objects[user].root))

    @cached_property
    def made_global(self) -> dict[str, GlobalLoad]:
        """The load that put each object into the global scope, after start-up."""
        return {path: load for load in self.bindings.global_loads for path in load.paths}

    @cached_property
    def reached(self) -> dict[str, Dist | None]:
        """The objects that can be called, each with the distribution on whose behalf.

        A copy of a library that another shadows completely is loaded, but is never reached.
        """
        roots = {loaded.root: None for loaded in self.bindings.objects.values()}
        reached: dict[str, Dist | None] = {path: self.owner(path) for path in roots}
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
        """For each name or soname, the first object that has it: the loader reuses that one."""
        names: dict[str, str] = {}
        for path, loaded in self.bindings.objects.items():
            names.setdefault(loaded.name, path)
            if (file := self.catalog.get(path)) and file.native.soname:
                names.setdefault(file.native.soname, path)
        return names
