"""A model of glibc's loader, which predicts from the files alone what a trace would record.

Every reference is bound at once, as Python's imports and ctypes ask. An object with a missing
library still loads, because the user's system may have that library.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings, GlobalLoad, Loaded, LoadReason, Open
from wheelguard.loader.linux.lookup import SymbolResolver, VersionedSymbols
from wheelguard.loader.linux.search import GlibcSearch, expand

_PLACEHOLDER_EXECUTABLE = "python"


class GlibcModel:
    """Predicts the bindings of processes that start with the same files."""

    def __init__(self, search: GlibcSearch, startup: Sequence[BinaryFile]) -> None:
        """``startup`` is the executable and the preloaded files, or substitutes for them."""
        self.search = search
        self.startup = startup
        self.resolver = SymbolResolver()

    def predict(self, opens: Iterable[Open]) -> Bindings:
        """Return the bindings of a new process that makes these ``dlopen`` calls."""
        process = _Process(self)
        for call in opens:
            process.open(call)
        return Bindings(process.executable, process.objects, tuple(process.loads), process.bound)


class _Process:
    def __init__(self, model: GlibcModel) -> None:
        self.search, self.resolver = model.search, model.resolver
        self.executable = (
            model.search.executable.path if model.search.executable else _PLACEHOLDER_EXECUTABLE
        )
        self.objects: dict[str, Loaded] = {}
        self.loads: list[GlobalLoad] = []
        self.bound: dict[str, dict[str, frozenset[str]]] = {}
        self._clock = itertools.count(1)
        self._by_name: dict[str, BinaryFile] = {}
        self._by_identity: dict[str, BinaryFile] = {}
        self._chains: dict[BinaryFile, tuple[BinaryFile, ...]] = {}
        self._needs: dict[BinaryFile, list[BinaryFile]] = {}
        self._unique: dict[str, BinaryFile] = {}
        self._global: dict[BinaryFile, None] = {}
        cause = LoadReason(at_startup=True)
        first = [self._map(file, file.path, (), self.executable, cause) for file in model.startup]
        self._global = dict.fromkeys(self._load(first, self.executable, cause, is_deep=False))

    def open(self, call: Open) -> None:
        file = call.file and (self._by_name.get(call.file) or self.search.find(call.file, ()))
        kinds = {each.native.kind for each in list(self._global)[:1]}
        added: list[BinaryFile] = []
        if call.file and file and kinds <= {file.native.kind}:
            file = self._map(file, call.file, (), file.path, call.cause)
            if file in self._needs and not call.is_global:
                return
            scope = self._load([file], file.path, call.cause, is_deep=call.is_deep)
            added = [each for each in scope if call.is_global and each not in self._global]
            self._global.update(dict.fromkeys(added))
        if call.is_global and (added or not file):
            root = file.path if file else call.file
            paths = tuple(each.path for each in added)
            self.loads.append(GlobalLoad(root, paths, next(self._clock), call.cause))

    def _map(
        self,
        file: BinaryFile,
        name: str,
        chain: tuple[BinaryFile, ...],
        root: str,
        cause: LoadReason,
    ) -> BinaryFile:
        """Add a file to the process. An already loaded file, or a link to it, only adds a name."""
        file = self._by_identity.setdefault(self.search.catalog.site.identity(file.path), file)
        if file.path not in self.objects:
            parent = chain[0].path if chain else None
            self.objects[file.path] = Loaded(
                file.path, name, root, parent, next(self._clock), cause
            )
            self._chains[file] = (file, *chain)
        for each in filter(None, (name, file.native.soname)):
            self._by_name.setdefault(each, file)
        return file

    def _load(
        self, first: list[BinaryFile], root: str, cause: LoadReason, *, is_deep: bool
    ) -> list[BinaryFile]:
        """Load the dependencies breadth first, bind the new objects, and return the local scope."""
        scope, seen, new = list(first), set(first), []
        for file in scope:
            if file not in self._needs:
                new.append(file)
                self._needs[file] = [
                    need
                    for name in file.native.needed
                    if (need := self._map_needed(name, file, root, cause))
                ]
            for need in self._needs[file]:
                if need not in seen:
                    seen.add(need)
                    scope.append(need)
        order = [*scope, *self._global] if is_deep else [*self._global, *scope]
        for file in self._dependencies_first(new):
            self._bind(file, [file, *order] if file.elf.symbolic and not is_deep else order)
        return scope

    def _map_needed(
        self, name: str, user: BinaryFile, root: str, cause: LoadReason
    ) -> BinaryFile | None:
        name = expand(name, user.path)
        if name in self._by_name:
            return self._by_name[name]
        file = self.search.find(name, self._chains[user])
        return file and self._map(file, name, self._chains[user], root, cause)

    def _dependencies_first(self, new: list[BinaryFile]) -> list[BinaryFile]:
        """Return the order of relocation, which decides whose unique symbols are kept.

        This is the sorting of glibc 2.35 and later. The first file is last, even in a cycle.
        """
        order, unseen = [], set(new[1:])
        stack = [(file, False) for file in new]
        while stack:
            file, is_done = stack.pop()
            if is_done:
                order.append(file)
            elif file in unseen:
                unseen.remove(file)
                stack += [(file, True), *((need, False) for need in reversed(self._needs[file]))]
        return [*order, *new[:1]]

    def _bind(self, user: BinaryFile, scope: list[BinaryFile]) -> None:
        found = dict(self.resolver.bind(user, tuple(dict.fromkeys(scope))))
        for provider, symbols in list(found.items()):
            # The first lookup of a unique symbol decides its provider, for all scopes and versions.
            moved: dict[BinaryFile, set[str]] = {}
            for symbol in provider.elf.symbols.unique & symbols:
                if (first := self._unique.setdefault(symbol, provider)) is not provider:
                    moved.setdefault(first, set()).add(symbol)
            if moved:
                found[provider] = found[provider].difference(*moved.values())
            for first, names in moved.items():
                found[first] = found.get(first, frozenset()) | names
        if protected := user.shared(VersionedSymbols).protected:
            found = {file: names - protected for file, names in found.items()}
            found[user] = found.get(user, frozenset()) | protected
        self.bound[user.path] = {file.path: names for file, names in found.items() if names}
