"""The JSON document of a cache file. Its tables hold each text and each record only once."""

from __future__ import annotations

import binascii
import json
from collections import defaultdict
from itertools import count
from typing import Any, TypeVar

_Value = TypeVar("_Value")


class UnfitDataError(ValueError):
    """A value, or the data in a file, does not have the type that it should have."""


def exactly(kind: type[_Value], value: object) -> _Value:
    """Return a value if it has just this type. A subclass would not be restored."""
    if type(value) is not kind:
        raise UnfitDataError(f"expected {kind.__name__}, but found {type(value).__name__}")
    return value


class WrittenTables:
    """The tables of a document that is being written."""

    def __init__(self) -> None:
        #: The position of each entry. Looking a new entry up adds it.
        self.texts: dict[str, int] = defaultdict(count().__next__)
        self.blobs: dict[bytes, int] = defaultdict(count().__next__)
        self.rows: list[tuple[Any, ...]] = []
        #: The position of each record's row, by the record's ``id()``.
        self.positions: dict[int, int] = {}
        self._tuple_rows: dict[tuple[Any, ...], int] = {}

    def add_row(self, record: object, row: tuple[Any, ...]) -> int:
        """Return the position of a record's row. The record must outlive these tables."""
        position = len(self.rows)
        # Equal named tuples share a row. Dataclasses do not, since some are compared by identity.
        if isinstance(record, tuple):
            position = self._tuple_rows.setdefault(row, position)
        if position == len(self.rows):
            self.rows.append(row)
        self.positions[id(record)] = position
        return position

    def document(self, root: object) -> bytes:
        """Return the whole document. ``root`` is the data that refers to the tables."""
        texts = [exactly(str, text) for text in self.texts]
        blobs = [binascii.b2a_base64(blob, newline=False).decode() for blob in self.blobs]
        parts = {"texts": texts, "blobs": blobs, "rows": self.rows, "root": root}
        return json.dumps(parts, separators=(",", ":"), check_circular=False).encode()


class ReadTables:
    """The tables of a document that is being read."""

    def __init__(self, document: bytes) -> None:
        parts = json.loads(document)
        self.texts = [exactly(str, text) for text in parts["texts"]]
        self.blobs = [binascii.a2b_base64(blob) for blob in parts["blobs"]]
        self.rows: list[Any] = exactly(list, parts["rows"])
        self.root: Any = parts["root"]
        #: The records that have been built, by the positions of their rows.
        self.records: dict[int, object] = {}
