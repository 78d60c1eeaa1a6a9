"""Choose the search rules and the model of the loader, for an interpreter or for some files."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import NamedTuple

from wheelguard.binary.native_file import System
from wheelguard.environment.interpreter import Interpreter, own_host
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux import hosts as glibc_hosts
from wheelguard.loader.linux.model import GlibcModel
from wheelguard.loader.macos.model import DyldModel
from wheelguard.loader.macos.search import DyldSearch
from wheelguard.loader.search import LibrarySearch, LoaderModel
from wheelguard.loader.windows.model import WindowsModel
from wheelguard.loader.windows.search import DllSearch
from wheelguard.model import Host

_WINDOWS_NOTE = (
    "For Windows, the model assumed CPython 3.8 or later and a current Visual C++ Redistributable. "
    "The DLLs of the system were not read."
)
_MACOS_NOTE = (
    "For macOS, the model assumed dyld 4 (macOS 12 or later). Its libraries were not read."
)
_INTERPRETER_NOTE = (
    "The model took the interpreter, the system's libraries and LD_* from this host."
)
_ROOT_NOTE = (
    "The model took the system's libraries and LD_* from the root. Whether Python itself starts "
    "there was not checked."
)
_BARE_GLIBC_NOTE = "The model assumed glibc and an interpreter that links no other library."
_NO_SYSTEM_LIBRARIES_NOTE = (
    "This host has no libraries of the wheels' architecture, so no conflict with the "
    "system's libraries could be predicted."
)


def search_of(interpreter: Interpreter, catalog: Catalog) -> LibrarySearch:
    """Return the search rules of a process of this interpreter."""
    if interpreter.system == "linux":
        return glibc_hosts.search_of(interpreter, catalog)
    return model_of(interpreter, catalog).search


def model_of(interpreter: Interpreter, catalog: Catalog) -> LoaderModel:
    """Return the model of the loader for a real interpreter of this host."""
    if interpreter.system == "windows":
        return WindowsModel(DllSearch(catalog, host_folders=_windows_folders(interpreter)))
    if interpreter.system == "macos":
        return DyldModel(DyldSearch(catalog, use_host=True))
    return glibc_hosts.model_of(interpreter, catalog)


def _windows_folders(interpreter: Interpreter) -> tuple[str, ...]:
    """Return the folder of python.exe and System32, with forward slashes."""
    # Windows ignores case in the names of environment variables.
    variables = {name.upper(): value for name, value in interpreter.variables.items()}
    system_root = variables.get("SYSTEMROOT", "C:/Windows")
    folders = [os.path.dirname(interpreter.stdlib), f"{system_root}/System32"]
    return tuple(folder.replace("\\", "/") for folder in folders)


class ChosenModel(NamedTuple):
    """A model, and a note for the report on what the model assumes."""

    model: LoaderModel
    assumptions: str


class Models:
    """The models for the files of one site. Files of the same kind share one model."""

    def __init__(self, catalog: Catalog, interpreter: Interpreter | None, host: Host) -> None:
        self._catalog = catalog
        self._interpreter = interpreter
        self._host = host
        #: The first file of each kind that a model was asked for.
        self._examples: dict[Hashable, BinaryFile | None] = {}

    def model_for(self, example: BinaryFile | None) -> ChosenModel:
        """Return the model for files like ``example``.

        That is the interpreter's model if the interpreter can load the file, or else the model of a
        plain CPython.
        """
        kind = example.native.kind if example else None
        first_example = self._examples.setdefault(kind, example)
        return self._choose(first_example)

    @cached_method
    def _choose(self, example: BinaryFile | None) -> ChosenModel:
        system = self._system_of(example)
        if system == "windows":
            return ChosenModel(WindowsModel(DllSearch(self._catalog)), _WINDOWS_NOTE)
        if system == "macos":
            return ChosenModel(DyldModel(DyldSearch(self._catalog)), _MACOS_NOTE)
        model = self._interpreter_model()
        if self._catalog.site.linux.is_root:
            return ChosenModel(model or self._root_model(), _ROOT_NOTE)
        if model is not None and _can_load(model, example):
            if model.search.is_python_absent:
                return ChosenModel(model, f"{_BARE_GLIBC_NOTE} The system is this host.")
            return ChosenModel(model, _INTERPRETER_NOTE)
        return self._bare_model(example)

    def _system_of(self, example: BinaryFile | None) -> System:
        if example is not None:
            return example.native.system
        if self._interpreter is not None:
            return self._interpreter.system
        return "linux"

    @cached_method
    def _interpreter_model(self) -> GlibcModel | None:
        """Return the model of the site's interpreter, if there is one and it runs on Linux."""
        if self._interpreter is None or self._interpreter.system != "linux":
            return None
        return glibc_hosts.model_of(self._interpreter, self._catalog)

    @cached_method
    def _root_model(self) -> GlibcModel:
        return glibc_hosts.root_model(self._catalog)

    def _bare_model(self, example: BinaryFile | None) -> ChosenModel:
        model = glibc_hosts.bare_model(
            self._catalog,
            like=example,
            tunables=self._host.environment.get("GLIBC_TUNABLES", ""),
            libc=self._host.libc,
        )
        if model.search.use_system:
            host = self._interpreter or own_host()
            libraries_note = f"The system's libraries are this host's ({host.libc})."
        else:
            libraries_note = _NO_SYSTEM_LIBRARIES_NOTE
        return ChosenModel(model, f"{_BARE_GLIBC_NOTE} {libraries_note}")


def _can_load(model: GlibcModel, file: BinaryFile | None) -> bool:
    """Tell whether a file is of the same kind as the model's executable. No file always fits."""
    if file is None:
        return True
    if not model.startup:
        return False
    return model.startup[0].native.kind == file.native.kind
