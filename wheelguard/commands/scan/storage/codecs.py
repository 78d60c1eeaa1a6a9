"""Convert values to JSON data and back, as their type annotations describe them."""

from __future__ import annotations

import dataclasses
import enum
import functools
import types
import typing
from abc import ABC, abstractmethod
from collections import abc
from collections.abc import Iterable, Sequence
from typing import Any

from wheelguard.commands.scan.storage.tables import (
    ReadTables,
    UnfitDataError,
    WrittenTables,
    exactly,
)

#: What reading raises if a file has any other shape than the expected one.
READ_ERRORS = (ValueError, TypeError, LookupError, RecursionError)

#: The classes that a value may have, by the class in its annotation.
_COLLECTIONS: dict[object, tuple[type, ...]] = {
    list: (list,),
    set: (set,),
    frozenset: (frozenset,),
    abc.Sequence: (tuple, list),
    abc.Set: (frozenset, set),
    abc.Collection: (tuple, list, frozenset, set),
}


class Codec(ABC):
    """Writes and reads the values of one type."""

    @abstractmethod
    def write(self, value: Any, tables: WrittenTables) -> Any:
        """Return a value as data: a number, a string, None, or a tuple of those."""

    @abstractmethod
    def read(self, data: Any, tables: ReadTables) -> Any:
        """Return the value for some data, or raise one of ``READ_ERRORS``."""

    def write_all(self, values: Iterable[Any], tables: WrittenTables) -> tuple[Any, ...]:
        """Return several values as data."""
        return tuple([self.write(value, tables) for value in values])

    def read_all(self, items: Any, tables: ReadTables) -> Iterable[Any]:
        """Return the values for a list of data."""
        return [self.read(data, tables) for data in exactly(list, items)]


def codec_for(annotation: Any) -> Codec:
    """Return the codec of a type, or raise UnfitDataError if that type is not data."""
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if annotation is str:
        return _Text()
    if annotation is bytes:
        return _Blob()
    if annotation in (bool, int, types.NoneType):
        return _Scalar((annotation,))
    if annotation is float:
        return _Scalar((float, int))
    if origin is typing.Literal:
        return _Choice(arguments)
    if origin in (typing.Union, types.UnionType):
        return _union_of(arguments)
    if origin is tuple and arguments[-1:] == (...,):
        return _Collection(tuple, codec_for(arguments[0]))
    if origin is tuple:
        return _FixedTuple([codec_for(argument) for argument in arguments])
    if origin in _COLLECTIONS:
        item = codec_for(arguments[0])
        return _one_of([_Collection(kind, item) for kind in _COLLECTIONS[origin]])
    if origin in (dict, abc.Mapping):
        return _Dictionary(codec_for(arguments[0]), codec_for(arguments[1]))
    if _is_own_class(annotation):
        if issubclass(annotation, enum.Enum):
            return _Member(annotation)
        if record_classes(annotation):
            return _Record(annotation)
    raise UnfitDataError(f"{annotation} cannot be stored in the cache of scan")


def record_classes(base: type) -> dict[str, type]:
    """Return wheelguard's dataclasses and named tuples that are a ``base``, by their names."""
    classes = {}
    is_named_tuple = issubclass(base, tuple) and hasattr(base, "_fields")
    if _is_own_class(base) and (is_named_tuple or dataclasses.is_dataclass(base)):
        classes[_name_of(base)] = base
    subclasses: list[type] = base.__subclasses__()
    for subclass in subclasses:
        classes.update(record_classes(subclass))
    return classes


def field_types(record: type) -> dict[str, Any]:
    """Return the annotation of each field that a record's constructor takes."""
    hints = typing.get_type_hints(record)
    if not dataclasses.is_dataclass(record):
        return hints
    return {field.name: hints[field.name] for field in dataclasses.fields(record) if field.init}


@functools.cache
def _field_codecs(record: type) -> dict[str, Codec]:
    return {name: codec_for(annotation) for name, annotation in field_types(record).items()}


def _is_own_class(annotation: object) -> bool:
    return isinstance(annotation, type) and annotation.__module__.startswith("wheelguard.")


def _name_of(record: type) -> str:
    return f"{record.__module__}.{record.__qualname__}"


def _union_of(annotations: Sequence[Any]) -> Codec:
    codec = _one_of([codec_for(kind) for kind in annotations if kind is not types.NoneType])
    if types.NoneType in annotations:
        return _Optional(codec)
    return codec


def _one_of(codecs: Sequence[Codec]) -> Codec:
    return codecs[0] if len(codecs) == 1 else _Alternatives(codecs)


class _Scalar(Codec):
    """A value that JSON has too."""

    def __init__(self, kinds: tuple[type, ...]) -> None:
        self._kinds = kinds

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return self._checked(value)

    def read(self, data: Any, tables: ReadTables) -> Any:
        return self._checked(data)

    def _checked(self, value: Any) -> Any:
        if not isinstance(value, self._kinds):
            raise UnfitDataError(f"expected {self._kinds[0].__name__}, but found {value!r}")
        return value


class _Choice(Codec):
    """One of the values of a ``Literal``."""

    def __init__(self, values: tuple[object, ...]) -> None:
        self._values = values

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return self._checked(value)

    def read(self, data: Any, tables: ReadTables) -> Any:
        return self._checked(data)

    def _checked(self, value: Any) -> Any:
        if value not in self._values:
            raise UnfitDataError(f"expected one of {self._values}, but found {value!r}")
        return value


class _Member(Codec):
    """A member of an enum, stored by its name."""

    def __init__(self, kind: type[enum.Enum]) -> None:
        self._kind = kind

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return exactly(self._kind, value).name

    def read(self, data: Any, tables: ReadTables) -> Any:
        return self._kind[data]


class _Text(Codec):
    """A string, stored as its position in the table of texts."""

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return tables.texts[exactly(str, value)]

    def read(self, data: Any, tables: ReadTables) -> Any:
        return tables.texts[data]

    # Most of a cache is lists of strings, so these two methods avoid a Python call for each.

    def write_all(self, values: Iterable[Any], tables: WrittenTables) -> tuple[Any, ...]:
        return tuple(map(tables.texts.__getitem__, values))

    def read_all(self, items: Any, tables: ReadTables) -> Iterable[Any]:
        return map(tables.texts.__getitem__, exactly(list, items))


class _Blob(Codec):
    """Bytes, stored as their position in the table of blobs."""

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return tables.blobs[exactly(bytes, value)]

    def read(self, data: Any, tables: ReadTables) -> Any:
        return tables.blobs[data]


class _Optional(Codec):
    """A value or None."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return None if value is None else self._codec.write(value, tables)

    def read(self, data: Any, tables: ReadTables) -> Any:
        return None if data is None else self._codec.read(data, tables)


class _Alternatives(Codec):
    """A value of one of several types, stored with the number of the first type that fits."""

    def __init__(self, codecs: Sequence[Codec]) -> None:
        self._codecs = codecs

    def write(self, value: Any, tables: WrittenTables) -> Any:
        for number, codec in enumerate(self._codecs):
            try:
                return number, codec.write(value, tables)
            except UnfitDataError:
                continue
        raise UnfitDataError(f"a {type(value).__name__} fits none of the types of its annotation")

    def read(self, data: Any, tables: ReadTables) -> Any:
        number, content = data
        return self._codecs[number].read(content, tables)


class _Collection(Codec):
    """Any number of items of one type."""

    def __init__(self, kind: type, item: Codec) -> None:
        self._kind = kind
        self._item = item

    def write(self, value: Any, tables: WrittenTables) -> Any:
        return self._item.write_all(exactly(self._kind, value), tables)

    def read(self, data: Any, tables: ReadTables) -> Any:
        return self._kind(self._item.read_all(data, tables))


class _FixedTuple(Codec):
    """A tuple with a type for each position."""

    def __init__(self, codecs: Sequence[Codec]) -> None:
        self._codecs = codecs

    def write(self, value: Any, tables: WrittenTables) -> Any:
        if len(exactly(tuple, value)) != len(self._codecs):
            raise UnfitDataError(f"expected {len(self._codecs)} items, but found {len(value)}")
        pairs = zip(self._codecs, value, strict=True)
        return tuple([codec.write(item, tables) for codec, item in pairs])

    def read(self, data: Any, tables: ReadTables) -> Any:
        pairs = zip(self._codecs, data, strict=True)
        return tuple([codec.read(item, tables) for codec, item in pairs])


class _Dictionary(Codec):
    """A dictionary, stored as a list of keys and a list of values."""

    def __init__(self, key: Codec, value: Codec) -> None:
        self._key = key
        self._value = value

    def write(self, value: Any, tables: WrittenTables) -> Any:
        if not isinstance(value, abc.Mapping):
            raise UnfitDataError(f"expected dict, but found {type(value).__name__}")
        return self._key.write_all(value, tables), self._value.write_all(value.values(), tables)

    def read(self, data: Any, tables: ReadTables) -> Any:
        key_data, value_data = data
        keys = self._key.read_all(key_data, tables)
        values = self._value.read_all(value_data, tables)
        return dict(zip(keys, values, strict=True))


class _Record(Codec):
    """A dataclass or a named tuple, stored as the position of a row with its class and fields."""

    def __init__(self, base: type) -> None:
        self._base = base
        #: A name in a file is only ever looked up here. Nothing is imported for it.
        self._classes: dict[str, type] = {}

    def write(self, value: Any, tables: WrittenTables) -> Any:
        if id(value) in tables.positions and isinstance(value, self._base):
            return tables.positions[id(value)]
        record: type = type(value)
        name = _name_of(record)
        if self._class_named(name) is not record:
            raise UnfitDataError(f"{name} is not the class that wheelguard has under this name")

        row = [tables.texts[name]]
        for field, codec in _field_codecs(record).items():
            row.append(codec.write(getattr(value, field), tables))
        return tables.add_row(value, tuple(row))

    def read(self, data: Any, tables: ReadTables) -> Any:
        if data not in tables.records:
            tables.records[data] = self._build(tables.rows[data], tables)
        value = tables.records[data]
        if not isinstance(value, self._base):
            raise UnfitDataError(f"expected {self._base.__name__}, but found another record")
        return value

    def _build(self, row: Any, tables: ReadTables) -> object:
        record = self._class_named(tables.texts[row[0]])
        fields = {}
        for (field, codec), data in zip(_field_codecs(record).items(), row[1:], strict=True):
            fields[field] = codec.read(data, tables)
        return record(**fields)

    def _class_named(self, name: str) -> type:
        if name not in self._classes:
            # The module of a subclass may have been imported since the last search.
            self._classes = record_classes(self._base)
        if name not in self._classes:
            raise UnfitDataError(
                f"{name} is not one of wheelguard's kinds of {self._base.__name__}"
            )
        return self._classes[name]
