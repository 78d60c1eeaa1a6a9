"""Read the TOML files that describe libraries and decoders."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from wheelguard.text import toml


def read_tables(file: Path) -> dict[str, dict[str, Any]]:
    """Return the tables of a data file by name.

    Lists become tuples, so that the records that are made from the tables can be hashed.
    """
    return {name: _with_tuples(table) for name, table in toml.load(file).items()}


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    if isinstance(value, list):
        return tuple(_with_tuples(item) for item in value)
    return value
