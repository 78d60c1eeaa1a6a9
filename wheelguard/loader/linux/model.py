"""A model of glibc's loader, which predicts from the files alone what a trace would record.

Every reference is bound at once, as Python's imports and ctypes ask. An object with a missing
library still loads, because the user's system may have that library.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import (
    Bindings,
    GlobalLoad,
    LoadedObject,
    LoadReason,
    OpenCall,
    add_symbols,
)
from wheelguard.loader.linux.lookup import Lookup, SymbolResolver, VersionedSymbols
from wheelguard.loader.linux.search import GlibcSearch, expand_origin

_PLACEHOLDER_EXECUTABLE = "python"


class GlibcModel:
    """Predicts the bindings of processes that start with the same files."""

    def __init__(self, search: GlibcSearch, startup: Sequence[BinaryFile]) -> None:
        """``startup`` is the executable and the preloaded files, or substitutes for them."""
        self.search = search
        self.startup = startup
        self.resolver = SymbolResolver()

    def predict(self, opens: Iterable[OpenCall]) -> Bindings:
        """Return the bindings of a new process that makes these ``dlopen`` calls."""
        process = _GlibcProcess(self)
        for call in opens:
            process.open(call)
        return Bindings(
            executable=process.executable,
            objects=process.objects,
            global_loads=tuple(process.global_loads),
            bound=process.bound,
        )


class _GlibcProcess:
    """The state of glibc's loader in one simulated process."""

    def __init__(self, model: GlibcModel) -> None:
        self._search = model.search
        self._resolver = model.resolver
        executable = model.search.executable
        self.executable = executable.path if executable else _PLACEHOLDER_EXECUTABLE
        self.objects: dict[str, LoadedObject] = {}
        self.global_loads: list[GlobalLoad] = []
        self.bound: dict[str, dict[str, frozenset[str]]] = {}

        self._clock = itertools.count(1)
        #: The loaded objects, by their sonames and by the names that they were requested with.
        self._by_name: dict[str, BinaryFile] = {}
        self._by_identity: dict[str, BinaryFile] = {}
        #: Each object, then the object that first needed it, and so on.
        self._chains: dict[BinaryFile, tuple[BinaryFile, ...]] = {}
        #: The direct dependencies of each object whose dependencies have been loaded.
        self._needs: dict[BinaryFile, list[BinaryFile]] = {}
        #: The object that provides each ``STB_GNU_UNIQUE`` symbol to the whole process.
        self._unique_providers: dict[str, BinaryFile] = {}
        #: The global scope. The dictionary serves as an ordered set.
        self._global_scope: dict[BinaryFile, None] = {}
        self._start(model.startup)

    def _start(self, startup: Sequence[BinaryFile]) -> None:
        """Load the files of the start-up. They and their dependencies form the global scope."""
        cause = LoadReason(at_startup=True)
        files = [
            self._map(file, name=file.path, root=self.executable, cause=cause) for file in startup
        ]
        scope = self._load(files, root=self.executable, cause=cause, is_deep=False)
        self._global_scope = dict.fromkeys(scope)

    def open(self, call: OpenCall) -> None:
        """Simulate one call of ``dlopen``."""
        file = self._find_opened(call.file) if call.file else None
        if call.file is None or file is None:
            # The user's system may have the file, so the rules still hear of a global load.
            if call.is_global:
                self._record_global_load(call.file, [], call.cause)
            return
        if not self._can_load(file):
            return

        file = self._map(file, name=call.file, root=file.path, cause=call.cause)
        # Opening a loaded object again changes something only if that makes the object global.
        if file in self._needs and not call.is_global:
            return
        scope = self._load([file], root=file.path, cause=call.cause, is_deep=call.is_deep)
        if call.is_global:
            added = [member for member in scope if member not in self._global_scope]
            if added:
                self._global_scope.update(dict.fromkeys(added))
                self._record_global_load(file.path, added, call.cause)

    def _find_opened(self, name: str) -> BinaryFile | None:
        if name in self._by_name:
            return self._by_name[name]
        return self._search.find(name, chain=())

    def _can_load(self, file: BinaryFile) -> bool:
        """Tell whether a file is of the same kind as the first object of the global scope."""
        if not self._global_scope:
            return True
        first = next(iter(self._global_scope))
        return file.native.kind == first.native.kind

    def _record_global_load(
        self, root: str | None, added: list[BinaryFile], cause: LoadReason
    ) -> None:
        paths = tuple(file.path for file in added)
        self.global_loads.append(GlobalLoad(root, paths, time=next(self._clock), cause=cause))

    def _map(
        self,
        file: BinaryFile,
        *,
        name: str,
        root: str,
        cause: LoadReason,
        needed_by: tuple[BinaryFile, ...] = (),
    ) -> BinaryFile:
        """Add a file to the process, and return the loaded object.

        A file that is already loaded, or a link to such a file, only gets one more name.
        """
        identity = self._search.catalog.site.identity(file.path)
        file = self._by_identity.setdefault(identity, file)
        if file.path not in self.objects:
            self.objects[file.path] = LoadedObject(
                path=file.path,
                name=name,
                root=root,
                parent=needed_by[0].path if needed_by else None,
                time=next(self._clock),
                cause=cause,
            )
            self._chains[file] = (file, *needed_by)
        if name:
            self._by_name.setdefault(name, file)
        if file.native.soname:
            self._by_name.setdefault(file.native.soname, file)
        return file

    def _load(
        self, files: list[BinaryFile], *, root: str, cause: LoadReason, is_deep: bool
    ) -> list[BinaryFile]:
        """Load the dependencies breadth first, bind the new objects, and return the local scope."""
        local_scope = list(files)
        seen = set(files)
        new = []
        for file in local_scope:  # the list grows during the loop
            if file not in self._needs:
                new.append(file)
                self._needs[file] = self._map_needs(file, root, cause)
            for need in self._needs[file]:
                if need not in seen:
                    seen.add(need)
                    local_scope.append(need)
        if new:
            self._relocate(new, local_scope, is_deep=is_deep)
        return local_scope

    def _map_needs(self, user: BinaryFile, root: str, cause: LoadReason) -> list[BinaryFile]:
        """Add an object's direct dependencies to the process, and return those that exist."""
        chain = self._chains[user]
        needs = []
        for needed in user.native.needed:
            name = expand_origin(needed, user.path)
            # glibc reuses a loaded object of the same name, whatever the search path says.
            if name in self._by_name:
                needs.append(self._by_name[name])
            elif file := self._search.find(name, chain):
                needs.append(self._map(file, name=name, root=root, cause=cause, needed_by=chain))
        return needs

    def _relocate(
        self, new: list[BinaryFile], local_scope: list[BinaryFile], *, is_deep: bool
    ) -> None:
        """Bind the references of the objects that one load has added."""
        if is_deep:
            scope = [*local_scope, *self._global_scope]
        else:
            scope = [*self._global_scope, *local_scope]
        scope = list(dict.fromkeys(scope))
        for file in self._relocation_order(new):
            # An object with DT_SYMBOLIC looks in itself first, except under RTLD_DEEPBIND.
            if file.elf.symbolic and not is_deep:
                self._bind(file, [file, *scope])
            else:
                self._bind(file, scope)

    def _relocation_order(self, new: list[BinaryFile]) -> list[BinaryFile]:
        """Return the new objects with dependencies first. The order decides on unique symbols.

        This is the depth-first sorting of glibc 2.35 and later. It starts from the end of the list,
        and puts the opened object last, even in a cycle.
        """
        opened, *dependencies = new
        unvisited = set(dependencies)
        order = []
        # Each entry is an object, and whether its dependencies are in the order already.
        stack = [(file, False) for file in dependencies]
        while stack:
            file, is_ready = stack.pop()
            if is_ready:
                order.append(file)
            elif file in unvisited:
                unvisited.remove(file)
                stack.append((file, True))
                for need in reversed(self._needs[file]):
                    if need in unvisited:
                        stack.append((need, False))
        order.append(opened)
        return order

    def _bind(self, user: BinaryFile, scope: list[BinaryFile]) -> None:
        """Look up an object's references in a scope, and record their providers."""
        bound = self._with_unique_providers(self._resolver.bind(user, scope))
        protected = user.shared(VersionedSymbols).protected
        if protected:
            bound = {provider: symbols - protected for provider, symbols in bound.items()}
            add_symbols(bound, user, protected)
        self.bound[user.path] = {
            provider.path: symbols for provider, symbols in bound.items() if symbols
        }

    def _with_unique_providers(self, lookup: Lookup) -> dict[BinaryFile, frozenset[str]]:
        """Move each unique symbol to the object in which the process first found that symbol.

        The first lookup of a unique symbol decides its provider, for all scopes and versions.
        """
        bound = dict(lookup.found)
        for provider, symbols in lookup.unique.items():
            moved: dict[BinaryFile, set[str]] = defaultdict(set)
            for symbol in symbols:
                first_provider = self._unique_providers.setdefault(symbol, provider)
                if first_provider is not provider:
                    moved[first_provider].add(symbol)
            for first_provider, names in moved.items():
                bound[provider] = bound[provider] - names
                add_symbols(bound, first_provider, frozenset(names))
        return bound
