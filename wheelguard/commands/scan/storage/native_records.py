"""Store what was read from a native file, so that a later scan does not need the file."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wheelguard.binary.elf import Elf
from wheelguard.binary.elf.dynamic import NeededVersion
from wheelguard.binary.elf.symbols import SYMBOL_LAYOUTS, Symbols
from wheelguard.binary.macho import MachO
from wheelguard.binary.native_file import NativeFile, Ranges
from wheelguard.binary.pe import Pe
from wheelguard.commands.scan.storage.codecs import Codec, codec_for
from wheelguard.commands.scan.storage.tables import (
    ReadTables,
    UnfitDataError,
    WrittenTables,
    exactly,
)
from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.rust_crates import Crate
from wheelguard.inventory.signature import signatures
from wheelguard.inventory.traits import Traits


class _Array(Codec):
    """A NumPy array with one dimension."""

    def __init__(self, item_type: type[np.generic]) -> None:
        self._item_type = np.dtype(item_type)

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return tables.blobs[exactly(np.ndarray, value).astype(self._item_type).tobytes()]

    def read(self, data: Any, tables: ReadTables) -> Any:
        return np.frombuffer(tables.blobs[data], self._item_type)


class _SymbolLayout(Codec):
    """The layout of an ELF symbol, stored as the file's class."""

    def write(self, value: Any, tables: WrittenTables) -> Any:
        [bits] = [bits for bits, layout in SYMBOL_LAYOUTS.items() if layout == value]
        return bits

    def read(self, data: Any, tables: ReadTables) -> Any:
        return SYMBOL_LAYOUTS[data]


class _Attributes(Codec):
    """An object of a class whose constructor reads a file. The constructor is not called again."""

    def __init__(
        self, kind: type, codecs: Mapping[str, Codec], caches: tuple[str, ...] = ()
    ) -> None:
        """``caches`` are the attributes that start as an empty dictionary."""
        self._kind = kind
        self._codecs = codecs
        self._caches = caches

    def write(self, value: Any, tables: WrittenTables) -> Any:
        # An attribute that the class has too is a cached property, which is computed again.
        for name in vars(exactly(self._kind, value)).keys() - {*self._codecs, *self._caches}:
            if not isinstance(getattr(self._kind, name, None), functools.cached_property):
                raise UnfitDataError(f"{self._kind.__name__}.{name} would not be stored")
        attributes = self._codecs.items()
        return [codec.write(getattr(value, name), tables) for name, codec in attributes]

    def read(self, data: Any, tables: ReadTables) -> Any:
        value: object = object.__new__(self._kind)
        for (name, codec), item in zip(self._codecs.items(), data, strict=True):
            setattr(value, name, codec.read(item, tables))
        for name in self._caches:
            setattr(value, name, {})
        return value


_SYMBOLS = _Attributes(
    Symbols,
    {
        "offset": codec_for(int),
        "layout": _SymbolLayout(),
        "_other_offset": codec_for(int),
        "strings": codec_for(bytes),
        "strings_offset": codec_for(int),
        "name": _Array(np.uint32),
        "binding": _Array(np.uint8),
        "type": _Array(np.uint8),
        "visibility": _Array(np.uint8),
        "version": _Array(np.uint16),
        "exported": _Array(np.bool_),
        "mutable": _Array(np.bool_),
        "_is_small": _Array(np.bool_),
        "referenced": _Array(np.bool_),
        "initial_exec": _Array(np.bool_),
        "_tls_descriptors": _Array(np.intp),
    },
    caches=("_selections",),
)
_ELF = _Attributes(
    Elf,
    {
        "symbols": _SYMBOLS,
        "machine": codec_for(int),
        "architecture": codec_for(str),
        "kind": codec_for(tuple[int, int, bool]),
        "is_loadable": codec_for(bool),
        "soname": codec_for(str | None),
        "needed": codec_for(tuple[str, ...]),
        "rpath": codec_for(tuple[str, ...]),
        "runpath": codec_for(tuple[str, ...] | None),
        "symbolic": codec_for(bool),
        "defined_versions": codec_for(dict[int, str]),
        "needed_versions": codec_for(dict[int, NeededVersion]),
        "tls_size": codec_for(int),
        "tls_alignment": codec_for(int),
        "has_own_tls_descriptor": codec_for(bool),
        "has_static_tls": codec_for(bool),
        "executable_stack": codec_for(bool),
        "has_code": codec_for(bool),
        "packed": codec_for(bool),
        "constructors": codec_for(tuple[int, ...]),
        "constants": codec_for(Ranges),
    },
)
_NATIVE_FILES = {"linux": _ELF, "windows": codec_for(Pe), "macos": codec_for(MachO)}


@dataclass(frozen=True)
class _StoredCopy:
    """A :class:`LibraryCopy` with the name of its signature."""

    signature: str
    version: str | None
    whole: bool
    exported: bool
    stated_license: str | None


@dataclass(frozen=True)
class _Inventory:
    """The fields of a :class:`BinaryFile` that say what is inside the file."""

    libraries: list[_StoredCopy]
    texts: frozenset[str]
    traits: Traits
    crates: tuple[Crate, ...]


_INVENTORY = codec_for(_Inventory)


def record_document(file: BinaryFile) -> bytes:
    """Return a document for :func:`read_record`. Raises ``UnfitDataError``."""
    copies = []
    for copy in file.libraries:
        copies.append(_StoredCopy(**{**vars(copy), "signature": copy.signature.name}))
    inventory = _Inventory(copies, file.texts, file.traits, file.crates)
    system = file.native.system
    tables = WrittenTables()
    native_data = _NATIVE_FILES[system].write(file.native, tables)
    return tables.document([system, native_data, _INVENTORY.write(inventory, tables)])


def read_record(document: bytes, path: str, label: str, owner: Dist | None) -> BinaryFile:
    """Return the file that was stored, or raise one of ``READ_ERRORS``."""
    tables = ReadTables(document)
    system, native_data, inventory_data = tables.root
    native: NativeFile = _NATIVE_FILES[system].read(native_data, tables)
    inventory: _Inventory = _INVENTORY.read(inventory_data, tables)
    libraries = []
    for copy in inventory.libraries:
        libraries.append(LibraryCopy(**{**vars(copy), "signature": signatures()[copy.signature]}))
    return BinaryFile(
        path=path,
        label=label,
        owner=owner,
        native=native,
        libraries=tuple(libraries),
        texts=inventory.texts,
        traits=inventory.traits,
        crates=inventory.crates,
    )
