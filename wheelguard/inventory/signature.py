"""How to recognise each library. The signatures are data: one table in a TOML file each."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelguard import toml

FOLDER = Path(__file__).with_name("signatures")

_HASH = re.compile(r"([-.][0-9a-f]{8})+(?=[-.]|$)")
_VERSION = re.compile(r"(-r\d+|[-.]\d+(\.\d+)*[a-z]?)+$")


@dataclass(frozen=True)
class Signature:
    """One library. ``docs/extending.md`` describes each key."""

    name: str
    fork_of: str | None = None
    files: tuple[str, ...] = ()
    symbols: str | None = None
    stateless: str | None = None
    defines: tuple[str, ...] = ()
    texts: tuple[tuple[str, ...], ...] = ()
    marks: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    formats: tuple[str, ...] = ()
    uses: tuple[str, ...] = ()

    @property
    def family(self) -> Signature:
        """The original library: forks share its symbols, and so can stand in for each other."""
        return signatures()[self.fork_of].family if self.fork_of else self

    def owns(self, symbol: str) -> bool:
        """Whether a symbol is named like those of this library, or of the one that it forked."""
        if self.symbols and re.match(self.symbols, symbol):
            return True
        return self.fork_of is not None and signatures()[self.fork_of].owns(symbol)

    def keeps_state(self, symbol: str) -> bool:
        """Whether a symbol works on data that only its own copy of the library understands."""
        stateless = self.family.stateless
        return not (stateless and re.match(stateless, symbol))


@functools.cache
def signatures() -> dict[str, Signature]:
    """Every signature by name. A fork comes after its original."""
    return {
        name: Signature(name, **table)
        for file in sorted(FOLDER.glob("*.toml"))
        for name, table in read_tables(file)
    }


def read_tables(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The named tables of a data file, with tuples for lists."""
    return ((name, _frozen(table)) for name, table in toml.load(file).items())


def stem(file: str) -> str:
    """A library's own name: ``libz`` for ``x.libs/libz-eb09ad1d.so.1.2.3``."""
    name = re.sub(r"\.so(\..*)?$", "", file.rpartition("/")[2])
    return _VERSION.sub("", _HASH.sub("", name)) or name


def for_file(file: str) -> Signature | None:
    """The library that usually goes by this file name or soname."""
    name = stem(file)
    return next((each for each in signatures().values() if name in each.files), None)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
