"""The document of a cache file. Its tables hold each text and each record only once.

The first line is JSON. The blobs follow as they are, since JSON would be slow for megabytes.
"""

from __future__ import annotations

import json
from collections import defaultdict
from itertools import accumulate, count, pairwise
from typing import Any, TypeVar

_Value = TypeVar("_Value")

#: Extended tables keep the entries that nothing uses any more, so they may grow only this much.
_MOST_GROWTH = 1.25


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
        self._first_size: int | None = None

    @classmethod
    def extending(cls, old: ReadTables) -> WrittenTables:
        """Return tables in which the records that were read from ``old`` are written already.

        ``old`` must outlive them. If it has grown too much, the tables start empty instead.
        """
        if old.size > _MOST_GROWTH * old.first_size:
            return cls()
        tables = cls()
        tables.texts = _positions_of(old.texts)
        tables.blobs = _positions_of(old.blobs)
        # Only a damaged table has an entry twice. A new entry would then get a used position.
        if len(tables.texts) != len(old.texts) or len(tables.blobs) != len(old.blobs):
            return cls()
        tables.rows = old.rows.copy()
        tables.positions = {id(record): position for position, record in old.records.items()}
        tables._first_size = old.first_size
        return tables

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
        parts = {
            "texts": _only_texts(list(self.texts)),
            "blobs": [len(blob) for blob in self.blobs],
            "rows": self.rows,
            "root": root,
            "first_size": self._first_size,
        }
        line = json.dumps(parts, separators=(",", ":"), check_circular=False)
        return b"".join([line.encode(), b"\n", *self.blobs])


class ReadTables:
    """The tables of a document that is being read."""

    def __init__(self, document: bytes) -> None:
        line_end = document.index(b"\n")
        parts = json.loads(document[:line_end])
        self.texts = _only_texts(exactly(list, parts["texts"]))
        offsets = list(accumulate(parts["blobs"], initial=line_end + 1))
        if offsets[-1] != len(document):
            raise UnfitDataError("the blobs do not have the listed sizes")
        self.blobs = [document[start:end] for start, end in pairwise(offsets)]
        self.rows: list[Any] = exactly(list, parts["rows"])
        self.root: Any = parts["root"]
        #: The records that have been built, by the positions of their rows.
        self.records: dict[int, object] = {}
        self.size = len(document)
        #: The size that the document had before it was first extended.
        self.first_size = exactly(int, parts["first_size"] or self.size)


def _positions_of(entries: list[_Value]) -> dict[_Value, int]:
    return defaultdict(count(len(entries)).__next__, zip(entries, count()))


def _only_texts(texts: list[Any]) -> list[str]:
    if not set(map(type, texts)) <= {str}:
        raise UnfitDataError("expected only texts, but found other values")
    return texts
