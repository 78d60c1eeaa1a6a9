"""A model of the loader of Windows, which predicts the file that answers for each DLL name.

A DLL that is opened by its path is loaded even if another has its base name, but imports keep
going to the first. Delayed imports are bound at once. A file with a missing DLL still loads,
because the user's system may have that DLL.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import dirname

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings, Loaded, LoadReason, Open
from wheelguard.loader.windows import system_dlls
from wheelguard.loader.windows.search import DllSearch


@dataclass(frozen=True)
class WindowsModel:
    """Predicts the bindings of CPython's processes on Windows."""

    search: DllSearch

    def predict(self, opens: Iterable[Open]) -> Bindings:
        """Return the bindings of a new process that opens these files and adds these folders."""
        process = _Process(self.search)
        for call in opens:
            process.open(call)
        links = process.links
        return Bindings("python.exe", process.objects, (), self.search.bound(links), links)


class _Process:
    def __init__(self, search: DllSearch) -> None:
        self.search = search
        self.objects: dict[str, Loaded] = {}
        self.links: dict[str, dict[str, str]] = {}
        self._clock = itertools.count(1)
        self._added_folders: list[str] = []
        #: The loaded-module list. None stands for a DLL of the system that cannot be read.
        self._by_name: dict[str, BinaryFile | None] = {}

    def open(self, call: Open) -> None:
        if call.added_folder:
            self._added_folders.append(call.added_folder)
        elif call.file:
            by_path = "/" in call.file
            file = self.search.find(call.file, ()) if by_path else self._find(call.file.lower(), ())
            if file and file.path not in self.objects:
                self._load(file, call.cause)

    def _load(self, root: BinaryFile, cause: LoadReason) -> None:
        chains: list[tuple[BinaryFile, ...]] = [(root,)]
        self._map(chains[0], cause)
        for chain in chains:
            links = self.links[chain[0].path]
            for name in chain[0].native.needed:
                if file := self._find(name, chain):
                    links[name] = file.path
                    if file.path not in self.objects:
                        chains.append((file, *chain))
                        self._map(chains[-1], cause)

    def _map(self, chain: tuple[BinaryFile, ...], cause: LoadReason) -> None:
        file, name = chain[0], chain[0].name.lower()
        parent = chain[1].path if chain[1:] else None
        time = next(self._clock)
        self.objects[file.path] = Loaded(file.path, name, chain[-1].path, parent, time, cause)
        self.links[file.path] = {}
        self._by_name.setdefault(name, file)

    def _find(self, name: str, chain: tuple[BinaryFile, ...]) -> BinaryFile | None:
        if system_dlls.is_runtime(name):
            return None
        if name in self._by_name:
            return self._by_name[name]
        search, meant = self.search, self.search.find(name, chain)
        # The order of the added folders is not specified, so a package's own folder comes first.
        added = sorted(self._added_folders, key=lambda f: not meant or f != dirname(meant.path))
        folders = [dirname(root.path) for root in chain[-1:]]
        folders += () if system_dlls.is_guaranteed(name) else added
        file = search.in_folders(name, folders, chain) or meant
        if not file and (system_dlls.is_redistributable(name) or system_dlls.is_guaranteed(name)):
            self._by_name[name] = None
        return file
