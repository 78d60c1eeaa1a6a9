"""How to recognise each library. The signatures are data: one table in a TOML file each."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal, NamedTuple

from wheelguard.environment.distribution import is_framework
from wheelguard.text import toml

FOLDER = Path(__file__).with_name("signatures")

_HASH = re.compile(r"([-.][0-9a-f]{8})+(?=[-.]|$)")
#: delvewheel's hash, and that of NumPy's former build system.
_DLL_HASH = re.compile(r"(-[0-9a-f]{32}|-[0-9a-f]{8}|\.[a-z2-7]{32})+(?=\.)", re.IGNORECASE)
#: What builds for Windows add for the machine, as in ``libssl-3-x64`` and ``cudart64_12``.
_DLL_MACHINE = re.compile(r"([-_.](x64|x86|x86_64|amd64|arm64|aarch64)|64(_\d+){1,2})$")
_DYLIB_SUFFIX = re.compile(r"(\.\d.*|\.[A-Z])?\.dylib$")
_VERSION = re.compile(r"(-r\d+|[-.]\d+(\.\d+)*[a-z]?)+$")
#: Quicker than the cache inside ``re``. A pattern may be tried on a million symbols.
_compiled: Callable[[str], re.Pattern[str]] = functools.cache(re.compile)
_Kind = Literal["files", "dlls", "frameworks"]


class VersionSource(NamedTuple):
    """One place where a library may store its version. ``docs/inventory.md`` describes each key."""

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
    """How to recognise one library. ``docs/inventory.md`` describes each key."""

    name: str
    fork_of: str | None = None
    files: tuple[str, ...] = ()
    dlls: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ()
    symbols: str | None = None
    stateless: str | None = None
    unstable: str | None = None
    needs_state: str | None = None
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
        return signatures()[self.fork_of].family if self.fork_of else self

    def owns(self, symbol: str) -> bool:
        """Tell whether a symbol is named like those of this library or of its original."""
        if self.symbols and _compiled(self.symbols).match(symbol):
            return True
        return self.fork_of is not None and signatures()[self.fork_of].owns(symbol)

    def keeps_state(self, symbol: str) -> bool:
        """Tell whether a symbol uses data that only its own copy of the library understands."""
        stateless = self.family.stateless
        return not (stateless and _compiled(stateless).match(symbol))

    def is_unstable(self, symbol: str) -> bool:
        """Tell whether a symbol is template code whose data differs from one build to the next."""
        return bool(self.unstable and _compiled(self.unstable).match(symbol))


@functools.cache
def signatures() -> dict[str, Signature]:
    """Return every signature by name. A fork comes after its original."""
    return {
        name: _signature(name, **table)
        for file in sorted(FOLDER.glob("*.toml"))
        for name, table in read_tables(file)
    }


def read_tables(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Read the named tables of a data file, with tuples in place of lists."""
    return ((name, _frozen(table)) for name, table in toml.load(file).items())


def unhashed(name: str) -> str:
    """Return a file name without the hash that a repair tool added."""
    return _hash_in(name).sub("", name)


def is_hashed(name: str) -> bool:
    """Tell whether a repair tool has added a hash to a name, as in ``libz-eb09ad1d.so.1``."""
    return _hash_in(name).search(name) is not None


def _hash_in(name: str) -> re.Pattern[str]:
    return _DLL_HASH if _is_dll(name) else _HASH


def _is_dll(name: str) -> bool:
    return name[-4:].lower() == ".dll"


def stem(file: str) -> str:
    """Return a library's base name: ``libz`` for ``x.libs/libz-eb09ad1d.so.1.2.3``.

    That of a DLL is in lower case.
    """
    name = file.rpartition("/")[2]
    if _is_dll(name):
        name = _DLL_MACHINE.sub("", unhashed(name)[:-4].lower())
        return re.sub(r"(-\d+(_\d+)+)$", "", _VERSION.sub("", name)) or name
    name = re.sub(r"\.so(\..*)?$", "", _DYLIB_SUFFIX.sub("", name))
    return _VERSION.sub("", _HASH.sub("", name)) or name


@functools.lru_cache(maxsize=4096)
def for_file(file: str) -> Signature | None:
    """Return the library that usually has this file name or soname."""
    name = stem(file)
    if _is_dll(file):  # DLLs and frameworks mostly go without the "lib"
        return _named(name, "dlls") or _named(f"lib{name}", "dlls")
    if is_framework(file):
        return _named(name, "frameworks") or _named(f"lib{name}", "files")
    return None if file[-4:].lower() == ".pyd" else _named(name, "files")


def _named(name: str, kind: _Kind) -> Signature | None:
    exact, prefixes = _file_names(kind)
    if name in exact or ".cpython-" in name or name.endswith(".abi3"):
        return exact.get(name)
    return next((each for prefix, each in prefixes if name.startswith(prefix)), None)


@functools.cache
def _file_names(kind: _Kind) -> tuple[dict[str, Signature], list[tuple[str, Signature]]]:
    names = {name: each for each in signatures().values() for name in getattr(each, kind)}
    if kind == "dlls":
        names |= {name.lower(): each for name, each in _file_names("files")[0].items()}
    return names, [(name[:-1], each) for name, each in names.items() if name.endswith("*")]


def _signature(name: str, versions: tuple[dict[str, Any], ...] = (), **keys: Any) -> Signature:
    sources = [{"pattern": r"\d+", **each} if "units" in each else each for each in versions]
    return Signature(name, versions=tuple(VersionSource(**each) for each in sources), **keys)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
