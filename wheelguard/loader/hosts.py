"""Choose the search rules and the model of the loader, for an interpreter or for some files."""

from __future__ import annotations

import os
from collections.abc import Hashable
from typing import NamedTuple

from wheelguard.environment.interpreter import Interpreter, own_host
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux import hosts as glibc_hosts
from wheelguard.loader.linux.model import GlibcModel
from wheelguard.loader.macos.model import DyldModel
from wheelguard.loader.macos.search import DyldSearch
from wheelguard.loader.search import Model, Search
from wheelguard.loader.windows.model import WindowsModel
from wheelguard.loader.windows.search import DllSearch
from wheelguard.model import Host

_WINDOWS = (
    "For Windows, the model assumed CPython 3.8 or later and a current Visual C++ Redistributable. "
    "The DLLs of the system were not read."
)
_MACOS = "For macOS, the model assumed dyld 4 (macOS 12 or later). Its libraries were not read."


def search_of(interpreter: Interpreter, catalog: Catalog) -> Search:
    """Return the search rules of a process of this interpreter."""
    if interpreter.system == "linux":
        return glibc_hosts.search_of(interpreter, catalog)
    return model_of(interpreter, catalog).search


def model_of(interpreter: Interpreter, catalog: Catalog) -> Model:
    """Model a real interpreter of this host."""
    match interpreter.system:
        case "windows":
            variables = {name.upper(): value for name, value in interpreter.variables.items()}
            system = f"{variables.get('SYSTEMROOT', 'C:/Windows')}/System32"
            folders = os.path.dirname(interpreter.stdlib), system
            return WindowsModel(DllSearch(catalog, tuple(f.replace("\\", "/") for f in folders)))
        case "macos":
            return DyldModel(DyldSearch(catalog, use_host=True))
    return glibc_hosts.model_of(interpreter, catalog)


class Chosen(NamedTuple):
    """A model, and a note for the report on what it assumes."""

    model: Model
    assumptions: str


class Models:
    """The models for the files of one site. Each is made once."""

    def __init__(self, catalog: Catalog, interpreter: Interpreter | None, host: Host) -> None:
        self._catalog, self._interpreter, self._host = catalog, interpreter, host
        self._examples: dict[Hashable, BinaryFile | None] = {}

    def like(self, example: BinaryFile | None) -> Chosen:
        """Return the interpreter's model if it can load a file, or else that of a plain CPython."""
        kind = example.native.kind if example else None
        self._examples.setdefault(kind, example)
        return self._of_kind(kind)

    @cached_method
    def _of_kind(self, kind: Hashable) -> Chosen:
        example, catalog = self._examples[kind], self._catalog
        own = self._interpreter.system if self._interpreter else None
        system = example.native.system if example else own or "linux"
        if system == "windows":
            return Chosen(WindowsModel(DllSearch(catalog)), _WINDOWS)
        if system == "macos":
            return Chosen(DyldModel(DyldSearch(catalog)), _MACOS)
        model = self._own_model() if own == system else None
        if model and kind in (None, *(file.native.kind for file in model.startup[:1])):
            note = "The model took the interpreter, the system's libraries and LD_* from this host."
            return Chosen(model, note)
        tunables = self._host.environment.get("GLIBC_TUNABLES", "")
        model = glibc_hosts.bare_model(catalog, example, tunables, self._host.libc)
        libc = (self._interpreter or own_host()).libc
        libraries = (
            f"The system's libraries are this host's ({libc})."
            if model.search.use_host
            else "This host has no libraries of the wheels' architecture, so no conflict with the "
            "system's libraries could be predicted."
        )
        note = (
            f"The model assumed glibc and an interpreter that links no other library. {libraries}"
        )
        return Chosen(model, note)

    @cached_method
    def _own_model(self) -> GlibcModel | None:
        interpreter = self._interpreter
        return glibc_hosts.model_of(interpreter, self._catalog) if interpreter else None
