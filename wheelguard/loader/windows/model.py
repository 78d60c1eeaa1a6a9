"""A model of the loader of Windows, which predicts the file that is used for each DLL name.

A DLL that is opened by its path is loaded even if another has its base name, but imports keep
going to the first. Delayed imports are bound at once. A file with a missing DLL still loads,
because the user's system may have that DLL.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import dirname

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings, LoadedObject, LoadReason, OpenCall
from wheelguard.loader.windows import system_dlls
from wheelguard.loader.windows.search import DllSearch


@dataclass(frozen=True)
class WindowsModel:
    """Predicts the bindings of CPython's processes on Windows."""

    search: DllSearch

    def predict(self, opens: Iterable[OpenCall]) -> Bindings:
        """Return the bindings of a new process that opens these files and adds these folders."""
        process = _WindowsProcess(self.search)
        for call in opens:
            process.open(call)
        return Bindings(
            executable="python.exe",
            objects=process.objects,
            global_loads=(),
            bound=self.search.bound(process.links),
            links=process.links,
        )


class _WindowsProcess:
    """The state of the loader of Windows in one simulated process."""

    def __init__(self, search: DllSearch) -> None:
        self._search = search
        self.objects: dict[str, LoadedObject] = {}
        self.links: dict[str, dict[str, str]] = {}
        self._clock = itertools.count(1)
        self._added_folders: list[str] = []
        #: The loaded-module list. None stands for a DLL of the system that cannot be read.
        self._by_name: dict[str, BinaryFile | None] = {}

    def open(self, call: OpenCall) -> None:
        """Simulate one call of ``LoadLibrary`` or of ``os.add_dll_directory``."""
        if call.added_folder:
            self._added_folders.append(call.added_folder)
            return
        if not call.file:
            return
        if "/" in call.file:
            file = self._search.find(call.file, chain=())
        else:
            file = self._find_by_name(call.file.lower(), chain=())
        if file is not None and file.path not in self.objects:
            self._load(file, call.cause)

    def _load(self, root: BinaryFile, cause: LoadReason) -> None:
        """Load a file and its dependencies, breadth first."""
        self._map(root, cause)
        pending: deque[tuple[BinaryFile, ...]] = deque([(root,)])
        while pending:
            chain = pending.popleft()
            user = chain[0]
            for name in user.native.needed:
                file = self._find_by_name(name, chain)
                if file is None:
                    continue
                self.links[user.path][name] = file.path
                if file.path not in self.objects:
                    self._map(file, cause, needed_by=chain)
                    pending.append((file, *chain))

    def _map(
        self, file: BinaryFile, cause: LoadReason, needed_by: tuple[BinaryFile, ...] = ()
    ) -> None:
        """Add a file to the process."""
        name = file.name.lower()
        self.objects[file.path] = LoadedObject(
            path=file.path,
            name=name,
            root=needed_by[-1].path if needed_by else file.path,
            parent=needed_by[0].path if needed_by else None,
            time=next(self._clock),
            cause=cause,
        )
        self.links[file.path] = {}
        self._by_name.setdefault(name, file)

    def _find_by_name(self, name: str, chain: tuple[BinaryFile, ...]) -> BinaryFile | None:
        """Return the DLL that the loader uses for a base name, if its file can be read."""
        if system_dlls.is_never_searched(name):
            return None
        if name in self._by_name:
            return self._by_name[name]

        intended = self._search.find(name, chain)
        folders = self._folders_for(name, chain, intended)
        if file := self._search.in_folders(name, folders, chain):
            return file
        if intended is not None:
            return intended
        if system_dlls.is_usually_installed(name):
            # The system's copy is loaded, and it wins over any copy that a later package ships.
            self._by_name[name] = None
        return None

    def _folders_for(
        self, name: str, chain: tuple[BinaryFile, ...], intended: BinaryFile | None
    ) -> list[str]:
        """Return the folders of packages that are searched for a DLL, in order."""
        folders = []
        if chain:
            opened = chain[-1]
            folders.append(dirname(opened.path))
        if system_dlls.comes_with_python(name):
            return folders
        # The order of the added folders is not specified, so a package's own folder comes first.
        own_folder = dirname(intended.path) if intended else None
        folders.extend(folder for folder in self._added_folders if folder == own_folder)
        folders.extend(folder for folder in self._added_folders if folder != own_folder)
        return folders
