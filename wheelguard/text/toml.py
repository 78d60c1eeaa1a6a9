"""Read TOML files, with errors that name the file, the key and the fix, and write plain data."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Any

from wheelguard.errors import WheelguardError
from wheelguard.text.prose import suggestion

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def load(file: Path) -> dict[str, Any]:
    """Read a file as plain data."""
    try:
        data: dict[str, Any] = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise WheelguardError(f"{file} must be saved as UTF-8: {error}") from None
    except tomllib.TOMLDecodeError as error:
        raise WheelguardError(f"{file} is not valid TOML: {error}") from None
    return data


def loads(text: str) -> dict[str, Any]:
    """Read TOML text, such as the output of a tool, as plain data."""
    data: dict[str, Any] = tomllib.loads(text)
    return data


def dumps(table: dict[str, Any]) -> str:
    """Return plain data as TOML, with inline tables. A date becomes text."""
    return "\n".join(f"{_inline(key)} = {_inline(value)}" for key, value in table.items())


def _inline(value: object) -> str:
    if isinstance(value, dict):
        pairs = ", ".join(f"{_inline(key)} = {_inline(item)}" for key, item in value.items())
        return "{" + pairs + "}"
    if isinstance(value, list):
        items = ",\n".join(_inline(item) for item in value)
        return f"[\n{items}\n]"
    # Strings, numbers and booleans are written as in JSON.
    return json.dumps(value, ensure_ascii=False, default=str)


def read_table(file: Path) -> Table:
    """Read a file as a :class:`Table`."""
    return Table(load(file), f"{file}: ")


class Table:
    """A TOML table that checks the type of each value, and remembers which keys were read."""

    def __init__(self, data: dict[str, Any], prefix: str) -> None:
        self.keys = list(data)
        self._data = data
        self._prefix = prefix
        self._known: list[str] = []

    def error(self, key: str, problem: str) -> WheelguardError:
        """Return an error about one key."""
        return WheelguardError(f"{self._prefix}{key} {problem}")

    def text(self, key: str) -> str | None:
        """Return a string, or None if the key is missing."""
        value: str | None = self._take(key, str, "text in quotes")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        """Return a list of strings, which is empty if the key is missing."""
        return tuple(self._take_list(key, str, "a list of texts in quotes"))

    def flag(self, key: str, default: bool = False) -> bool:
        """Return a boolean, or the default if the key is missing."""
        value = self._take(key, bool, "true or false")
        return default if value is None else bool(value)

    def number(self, key: str) -> float | None:
        """Return a positive number, or None if the key is missing."""
        value: float | None = self._take(key, (int, float), "a number")
        if value is None:
            return None
        # To isinstance, a bool is an int. "not value > 0" also rejects nan.
        if isinstance(value, bool) or not value > 0:
            raise self.error(key, f"must be a positive number, not {value!r}")
        return value

    def table(self, key: str) -> Table:
        """Return a table, which is empty if the key is missing."""
        data = self._take(key, dict, "a table")
        return Table(data or {}, f"{self._prefix}{key}.")

    def tables(self, key: str) -> list[Table]:
        """Return an array of tables, which is empty if the key is missing."""
        # The prefix is the file's name, a colon, and the keys of the enclosing tables.
        _, _, enclosing_keys = self._prefix.rpartition(": ")
        wanted = f"an array of tables, written [[{enclosing_keys}{key}]]"
        return [Table(data, f"{self._prefix}{key}.") for data in self._take_list(key, dict, wanted)]

    def finish(self) -> None:
        """Reject the keys that were never read."""
        for key in self.keys:
            if key not in self._known:
                raise self.error(key, f"is not a known key. {suggestion(key, self._known)}")

    def _take(self, key: str, value_type: type | tuple[type, ...], wanted: str) -> Any:
        """Return a key's value or None, and count the key as known. ``wanted`` names the type."""
        self._known.append(key)
        value = self._data.get(key)
        if value is not None and not isinstance(value, value_type):
            raise self.error(key, f"must be {wanted}, not {value!r}")
        return value

    def _take_list(self, key: str, item_type: type, wanted: str) -> list[Any]:
        items: list[Any] = self._take(key, list, wanted) or []
        if not all(isinstance(item, item_type) for item in items):
            raise self.error(key, f"must be {wanted}, not {items!r}")
        return items
