"""How to recognise each library. Each signature is a table in a TOML file."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from wheelguard.environment.distribution import is_framework
from wheelguard.inventory.data_files import read_tables

_FOLDER = Path(__file__).with_name("signatures")

#: auditwheel's hash. A file that was repaired twice has two.
_HASH = re.compile(r"([-.][0-9a-f]{8})+(?=[-.]|$)")
#: delvewheel's hash, and that of NumPy's former build system.
_DLL_HASH = re.compile(r"(-[0-9a-f]{32}|-[0-9a-f]{8}|\.[a-z2-7]{32})+(?=\.)", re.IGNORECASE)
#: What builds for Windows add for the machine, as in ``libssl-3-x64`` and ``cudart64_12``.
_DLL_MACHINE = re.compile(r"([-_.](x64|x86|x86_64|amd64|arm64|aarch64)|64(_\d+){1,2})$")
#: A version with underscores, as in ``libcrypto-1_1``.
_DLL_VERSION = re.compile(r"(-\d+(_\d+)+)$")
_DYLIB_SUFFIX = re.compile(r"(\.\d.*|\.[A-Z])?\.dylib$")
_SO_SUFFIX = re.compile(r"\.so(\..*)?$")
_VERSION = re.compile(r"(-r\d+|[-.]\d+(\.\d+)*[a-z]?)+$")
_SUFFIX = re.compile(r"\.(so|dylib|dll)$")
_SO_VERSION = re.compile(r"\d+(\.\d+)*[a-z]?")
_INNER_VERSION = re.compile(r"(?<!x86)[-._]r?(\d+(?:[._]\d+)*[a-z]?)")

#: Quicker than the cache inside ``re``. A pattern may be tried on a million symbols.
_compiled: Callable[[str], re.Pattern[str]] = functools.cache(re.compile)


class VersionSource(NamedTuple):
    """One place where a library may store its version. ``docs/dev/inventory.md`` has the keys."""

    after: tuple[str, ...] = ()
    near: tuple[str, ...] = ()
    within: int = 64
    data: str = ""
    function: str = ""
    variable: str = ""
    file: str = ""
    resource: int = 0
    pattern: str = r"v?(\d+(?:\.\d+)+)"
    units: tuple[int, ...] = ()
    fields: tuple[int, ...] = ()
    outputs: int = 0
    code: str = ""
    whole: bool = False


@dataclass(frozen=True)
class Signature:
    """How to recognise one library. ``docs/dev/inventory.md`` describes each key."""

    name: str
    fork_of: str | None = None
    files: tuple[str, ...] = ()
    dlls: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    symbols: str | None = None
    stateless: str | None = None
    unstable: str | None = None
    needs_state: str | None = None
    may_need_state: str | None = None
    defines: tuple[str, ...] = ()
    renamed: tuple[str, ...] = ()
    exports: tuple[str, ...] = ()
    texts: tuple[tuple[str, ...], ...] = ()
    unless: tuple[str, ...] = ()
    marks: tuple[str, ...] = ()
    versions: tuple[VersionSource, ...] = ()
    formats: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()
    exchanged: bool = False
    best_shared: bool = False
    mixed_releases: bool = False
    packages: tuple[str, ...] = ()
    crates: tuple[str, ...] = ()
    license: str | None = None
    license_before: Mapping[str, str] = field(default_factory=dict, compare=False)
    license_texts: Mapping[str, str] = field(default_factory=dict, compare=False)
    cpe: str | None = None
    old_before: str | None = None
    end_of_life: Mapping[str, date] = field(default_factory=dict, compare=False)
    end_of_life_source: str | None = None

    @property
    def family(self) -> Signature:
        """The original library. Its forks share its symbols, and so can interpose each other."""
        if self.fork_of is None:
            return self
        return signatures()[self.fork_of].family

    def owns(self, symbol: str) -> bool:
        """Tell whether a symbol is named like those of this library or of its original."""
        if self.symbols and _compiled(self.symbols).match(symbol):
            return True
        if self.fork_of is None:
            return False
        return signatures()[self.fork_of].owns(symbol)

    def keeps_state(self, symbol: str) -> bool:
        """Tell whether a symbol uses data that only its own copy of the library understands."""
        stateless = self.family.stateless
        if not stateless:
            return True
        return _compiled(stateless).match(symbol) is None

    def is_unstable(self, symbol: str) -> bool:
        """Tell whether a symbol is template code whose data differs from one build to the next."""
        if not self.unstable:
            return False
        return _compiled(self.unstable).match(symbol) is not None


@dataclass(frozen=True, eq=False)
class OwnSignatures:
    """The signatures of one project. It is hashed by identity, to be a quick key of caches."""

    signatures: tuple[Signature, ...] = ()


NO_OWN_SIGNATURES = OwnSignatures()
_own_in_use = NO_OWN_SIGNATURES


def use_own_signatures(own: OwnSignatures) -> None:
    """Apply a project's signatures from now on. Call this before any native file is read.

    Signatures are looked up at every depth of an analysis, so the choice holds for the whole
    process. Forked workers inherit it.
    """
    global _own_in_use  # noqa: PLW0603
    _own_in_use = own


def own_signatures() -> OwnSignatures:
    """Return the signatures that apply beside the built-in ones."""
    return _own_in_use


def signatures() -> dict[str, Signature]:
    """Return every signature by name, with the project's own. A fork comes after its original."""
    return _with_built_in(own_signatures())


@functools.lru_cache(maxsize=1)
def _with_built_in(own: OwnSignatures) -> dict[str, Signature]:
    return built_in() | {signature.name: signature for signature in own.signatures}


@functools.cache
def built_in() -> dict[str, Signature]:
    """Return the signatures that come with wheelguard, by name."""
    by_name = {}
    for file in sorted(_FOLDER.glob("*.toml")):
        for name, table in read_tables(file).items():
            by_name[name] = from_table(name, table)
    return by_name


def from_table(name: str, table: dict[str, Any]) -> Signature:
    """Return the signature for a table whose keys and types are right."""
    versions = tuple(_version_source(source) for source in table.get("versions", ()))
    return Signature(name=name, **{**table, "versions": versions})


def _version_source(table: dict[str, Any]) -> VersionSource:
    if "units" in table:  # the version is stored as one number, without dots
        table.setdefault("pattern", r"\d+")
    return VersionSource(**table)


def unhashed(name: str) -> str:
    """Return a file name without the hash that a repair tool added."""
    return _hash_pattern(name).sub("", name)


def is_hashed(name: str) -> bool:
    """Tell whether a repair tool has added a hash to a name, as in ``libz-eb09ad1d.so.1``."""
    return _hash_pattern(name).search(name) is not None


def is_grafted(file: str) -> bool:
    """Tell by its path whether a tool such as auditwheel copied a file into its wheel."""
    if is_hashed(file.rpartition("/")[2]):
        return True
    # These are the folders into which auditwheel, delvewheel and delocate copy.
    return ".libs/" in file or ".dylibs/" in file


def _hash_pattern(name: str) -> re.Pattern[str]:
    return _DLL_HASH if _is_dll(name) else _HASH


def _is_dll(name: str) -> bool:
    return name.lower().endswith(".dll")


@functools.lru_cache(maxsize=8192)
def stem(file: str) -> str:
    """Return a library's base name: ``libz`` for ``x.libs/libz-eb09ad1d.so.1.2.3``.

    The base name of a DLL is in lower case.
    """
    name = file.rpartition("/")[2]
    if _is_dll(name):
        name = unhashed(name).lower().removesuffix(".dll")
        name = _DLL_MACHINE.sub("", name)
        base = _DLL_VERSION.sub("", _VERSION.sub("", name))
    else:
        name = _SO_SUFFIX.sub("", _DYLIB_SUFFIX.sub("", name))
        base = _VERSION.sub("", _HASH.sub("", name))
    # Nothing is left of a name that is only a hash or a version.
    return base or name


def plain_name(file: str) -> str:
    """Return a file's name without its folder and its hashes, but with its version."""
    name = file.rpartition("/")[2]
    if _is_dll(name):
        return unhashed(name).lower()
    # A number of eight digits after ".so" is a version, and no hash.
    base, suffix, version = name.partition(".so.")
    return unhashed(base) + suffix + version


def version_in_name(file: str) -> str | None:
    """Return the version that a name shows: ``1.2.3`` for ``libx-eb09ad1d.so.1.2.3``."""
    name = plain_name(file)
    base, _, so_version = name.partition(".so.")
    # What follows the base name, as in ``libx-1.2.so``, ``libx.1.2.dylib`` and ``x-1_2.dll``.
    rest = _SUFFIX.sub("", base).removeprefix(stem(file))
    match = _INNER_VERSION.search(rest)
    inner_version = match[1].replace("_", ".") if match else None
    if not _SO_VERSION.fullmatch(so_version):
        return inner_version
    # ``libx-1.2.3.so.0`` has its release in front, and ``libx-1.so.3.14.2`` at the end.
    if inner_version and inner_version.count(".") > so_version.count("."):
        return inner_version
    return so_version


def signature_for_file(file: str) -> Signature | None:
    """Return the library that usually has this file name or soname."""
    return _signature_for_file(file, own_signatures())


@functools.lru_cache(maxsize=4096)
def _signature_for_file(file: str, own: OwnSignatures) -> Signature | None:
    name = stem(file)
    # DLLs and frameworks mostly go without the "lib".
    if _is_dll(file):
        return _dll_names(own).find(name) or _dll_names(own).find(f"lib{name}")
    if is_framework(file):
        return _framework_names(own).find(name) or _file_names(own).find(f"lib{name}")
    if file.lower().endswith(".pyd"):  # an extension module may be named after what it wraps
        return None
    return _file_names(own).find(name)


class _SignaturesByName:
    """Finds a library by the base name of a file. A name that ends in ``*`` matches any ending."""

    def __init__(self, names: dict[str, Signature]) -> None:
        self.names = names
        self._prefixes = {
            name.removesuffix("*"): signature
            for name, signature in names.items()
            if name.endswith("*")
        }

    def find(self, name: str) -> Signature | None:
        """Return the library that has this base name."""
        if name in self.names:
            return self.names[name]
        # An extension module such as ``libopenblas_helper.cpython-311`` only starts like a library.
        if ".cpython-" in name or name.endswith(".abi3"):
            return None
        for prefix, signature in self._prefixes.items():
            if name.startswith(prefix):
                return signature
        return None


@functools.lru_cache(maxsize=1)
def _file_names(own: OwnSignatures) -> _SignaturesByName:
    names = {}
    for signature in _with_built_in(own).values():
        for name in signature.files:
            names[name] = signature
    return _SignaturesByName(names)


@functools.lru_cache(maxsize=1)
def _dll_names(own: OwnSignatures) -> _SignaturesByName:
    names = {}
    for signature in _with_built_in(own).values():
        for name in signature.dlls:
            names[name] = signature
    # A DLL may also have the name that its library has on the other systems.
    for name, signature in _file_names(own).names.items():
        names[name.lower()] = signature
    return _SignaturesByName(names)


@functools.lru_cache(maxsize=1)
def _framework_names(own: OwnSignatures) -> _SignaturesByName:
    names = {}
    for signature in _with_built_in(own).values():
        for name in signature.frameworks:
            names[name] = signature
    return _SignaturesByName(names)
