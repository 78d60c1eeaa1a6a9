"""The packages that are known to put a library into the global scope when they are imported."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.text import toml


@dataclass(frozen=True)
class GlobalLoader:
    """A package that loads libraries globally. ``global_loaders.toml`` describes each field."""

    name: str
    version: str
    module: str
    libraries: Mapping[str, str]
    requirements: Sequence[str] = ()


@functools.cache
def global_loaders() -> tuple[GlobalLoader, ...]:
    """Return the packages in ``global_loaders.toml``."""
    tables = toml.load(Path(__file__).with_suffix(".toml"))
    return tuple(GlobalLoader(name, **table) for name, table in tables.items())
