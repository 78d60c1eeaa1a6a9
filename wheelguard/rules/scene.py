"""One process as the rules see it: the loader's record joined with the files and their owners."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from wheelguard.inventory.catalog import Catalog, Native
from wheelguard.loader.record import Bindings, GlobalLoad
from wheelguard.sources.distribution import Dist

T = TypeVar("T")

_RUNTIME = re.compile(r"(ld[-.\d]|linux-|lib(c|m|dl|rt|util|pthread|python[\d.]+[a-z]*)[.-])")


@dataclass(frozen=True, eq=False)
class Scene:
    """The input of every rule."""

    #: The targets in import order, each with its distribution.
    targets: Mapping[str, Dist | None]
    bindings: Bindings
    catalog: Catalog
    _closures: dict[str, list[Native]] = field(default_factory=dict)
    _shared: dict[Callable[[Scene], Any], Any] = field(default_factory=dict)

    def shared(self, analysis: Callable[[Scene], T]) -> T:
        """The result of an analysis that several rules need, worked out once."""
        if analysis not in self._shared:
            self._shared[analysis] = analysis(self)
        result: T = self._shared[analysis]
        return result

    def owner(self, path: str) -> Dist | None:
        """The distribution that installed an object."""
        return self.catalog.site.owner(path)

    def is_runtime(self, path: str) -> bool:
        """The interpreter and the C library, which everything is meant to share."""
        named = _RUNTIME.match(path.rpartition("/")[2]) is not None
        return path == self.bindings.executable or (named and self.owner(path) is None)

    def module_of(self, dist: Dist) -> str | None:
        """What to import in order to load a distribution."""
        typed = (module for module, owner in self.targets.items() if owner is dist)
        return next(typed, dist.modules[0] if dist.modules else None)

    def opener(self, load: GlobalLoad) -> Dist | None:
        """Who asked for a global load: the owner of the line, or else of the file."""
        if load.cause.location is None:
            return self.owner(load.root)
        dists = self.catalog.site.distributions.values()
        return next((dist for dist in dists if load.cause.location.file in dist.files), None)

    def closure(self, path: str) -> list[Native]:
        """An object and all that it needs, in the order in which the loader would search them."""
        if path not in self._closures:
            paths, files = [path], []
            for each in paths:
                if file := self.catalog.get(each):
                    files.append(file)
                    needs = (self._by_name.get(name) for name in file.elf.needed)
                    paths += [need for need in dict.fromkeys(needs) if need and need not in paths]
            self._closures[path] = files
        return self._closures[path]

    def through_global_scope(self, user: str, provider: str) -> bool:
        """Whether a binding took this route, and not that of the scope of its own ``dlopen``."""
        objects = self.bindings.objects
        if user not in objects or provider not in objects:
            return False
        if objects[provider].root == self.bindings.executable:
            return True
        if (load := self.made_global.get(provider)) is None:
            return False
        # A lazy reference meets the global scope as it is at the first call.
        return load.time < objects[user].time or all(
            file.path != provider for file in self.closure(objects[user].root)
        )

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
    def _by_name(self) -> dict[str, str]:
        """The loader answers a need with the first object that has that name or soname."""
        names: dict[str, str] = {}
        for path, loaded in self.bindings.objects.items():
            names.setdefault(loaded.name, path)
            if (file := self.catalog.get(path)) and file.elf.soname:
                names.setdefault(file.elf.soname, path)
        return names
