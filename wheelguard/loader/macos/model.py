"""A model of dyld 4, which predicts the bindings among the images of packages.

An ordinary import is bound to the library that the linker recorded for it. Flat lookups and weak
definitions are looked up in all images in load order, except in those that were themselves opened
with ``RTLD_LOCAL``. Python's imports and cffi do not pass that flag, and ctypes does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings, Loaded, LoadReason, Open
from wheelguard.loader.macos.search import RPATH, DyldSearch

_PYTHON_API = ("Py", "_Py")


def flat_lookups(file: BinaryFile) -> frozenset[str]:
    """Return a file's flat lookups, without those that the interpreter answers."""
    return frozenset(name for name in file.macho.flat_lookups if not name.startswith(_PYTHON_API))


@dataclass(frozen=True)
class DyldModel:
    """Predicts the bindings of CPython's processes on macOS."""

    search: DyldSearch

    def predict(self, opens: Iterable[Open]) -> Bindings:
        """Return the bindings of a new process that makes these ``dlopen`` calls."""
        process = _Process(self.search)
        for call in opens:
            process.open(call)
        return Bindings("python", process.objects, (), process.bound, process.links)


class _Process:
    def __init__(self, search: DyldSearch) -> None:
        self.search = search
        self.objects: dict[str, Loaded] = {}
        self.links: dict[str, dict[str, str]] = {}
        self.bound: dict[str, dict[str, frozenset[str]]] = {}
        self._clock = itertools.count(1)
        self._by_install_name: dict[str, BinaryFile] = {}
        #: In load order, whether each image takes part in flat and weak lookups.
        self._is_visible: dict[BinaryFile, bool] = {}

    def open(self, call: Open) -> None:
        if not (root := self.search.find(call.file, ()) if call.file else None):
            return
        is_visible = call.is_global or call.cause.route != "ctypes"
        new = [] if root in self._is_visible else self._load(root, call.cause)
        self._is_visible[root] = is_visible or (self._is_visible[root] and not new)
        for file in new:
            self._look_up(file)

    def _load(self, root: BinaryFile, cause: LoadReason) -> list[BinaryFile]:
        """Load all dylibs of a file, and then the dylibs of each of those in turn."""
        new, pending = [root], list[tuple[BinaryFile, ...]]([(root,)])
        self._map(pending[0], root.path, cause)
        while pending:
            chain, added = pending.pop(), []
            user = chain[0]
            for dylib in user.macho.dylibs:
                if file := self._find(dylib.path, chain):
                    if file not in self._is_visible:
                        added.append(file)
                        self._map((file, *chain), dylib.path, cause)
                    self.links[user.path][dylib.path.rpartition("/")[2]] = file.path
                    self._bind(user, file, user.macho.imports_by_dylib.get(dylib.path, frozenset()))
            new += added
            pending += ((file, *chain) for file in reversed(added))
        return new

    def _find(self, path: str, chain: tuple[BinaryFile, ...]) -> BinaryFile | None:
        """A loaded image answers for an ``@rpath`` name that is its install name."""
        loaded = self._by_install_name.get(path) if path.startswith(RPATH) else None
        return loaded or self.search.find(path, chain)

    def _map(self, chain: tuple[BinaryFile, ...], name: str, cause: LoadReason) -> None:
        file, parent = chain[0], chain[1].path if chain[1:] else None
        time = next(self._clock)
        self.objects[file.path] = Loaded(file.path, name, chain[-1].path, parent, time, cause)
        self.links[file.path], self.bound[file.path] = {}, {}
        self._is_visible[file] = True
        if install_name := file.macho.install_name:
            self._by_install_name.setdefault(install_name, file)

    def _look_up(self, user: BinaryFile) -> None:
        flat, weak = user.shared(flat_lookups), user.macho.weak_lookups
        if not (flat or weak):
            return
        visible = [file for file, is_visible in self._is_visible.items() if is_visible]
        in_order = [f for f, is_visible in self._is_visible.items() if is_visible or f is user]
        self._bind_first(user, flat, [(file, file.native.exports) for file in in_order])
        # A definition that is not weak wins over an earlier weak one.
        merging = [file for file in visible if file.macho.weak_definitions]
        offers = [(file, file.native.strong_exports) for file in merging]
        offers += ((file, file.macho.weak_definitions) for file in merging)
        self._bind_first(user, weak, [*offers, (user, user.native.exports)])

    def _bind_first(
        self,
        user: BinaryFile,
        wanted: frozenset[str],
        offers: Iterable[tuple[BinaryFile, frozenset[str]]],
    ) -> None:
        for provider, offered in offers:
            if hits := wanted & offered:
                self._bind(user, provider, hits)
                wanted -= hits

    def _bind(self, user: BinaryFile, provider: BinaryFile, symbols: frozenset[str]) -> None:
        bound = self.bound[user.path]
        bound[provider.path] = bound[provider.path] | symbols if provider.path in bound else symbols
