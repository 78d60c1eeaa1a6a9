"""Read ``/etc/ld.so.cache``, in which glibc's loader looks up the system's libraries."""

from __future__ import annotations

import os
import struct
from typing import Literal

ByteOrder = Literal["<", ">"]

_NEW_MAGIC = b"glibc-ld.so.cache1.1"
_NEW_HEADER_SIZE = 48
_NEW_ENTRY_SIZE = 24
_OLD_MAGIC = b"ld.so-1.7.0\0"
_OLD_HEADER_SIZE = 16
_OLD_ENTRY_SIZE = 12
_LONGEST_PATH = 4096


def parse_loader_cache(data: bytes, byte_order: ByteOrder) -> dict[str, list[str]]:
    """Return the paths for each library name. The loader ignores a damaged file, as this does."""
    try:
        return _parse(data, byte_order)
    except (struct.error, ValueError):
        return {}


def _parse(data: bytes, byte_order: ByteOrder) -> dict[str, list[str]]:
    if data.startswith(_NEW_MAGIC):
        [count] = struct.unpack_from(f"{byte_order}I", data, len(_NEW_MAGIC))
        entries = range(
            _NEW_HEADER_SIZE, _NEW_HEADER_SIZE + count * _NEW_ENTRY_SIZE, _NEW_ENTRY_SIZE
        )
        strings = 0
    elif data.startswith(_OLD_MAGIC):
        # Before glibc 2.32, the file starts with a table in the old format, with the same names.
        [count] = struct.unpack_from(f"{byte_order}I", data, len(_OLD_MAGIC))
        strings = _OLD_HEADER_SIZE + count * _OLD_ENTRY_SIZE
        entries = range(_OLD_HEADER_SIZE, strings, _OLD_ENTRY_SIZE)
    else:
        return {}

    paths: dict[str, list[str]] = {}
    for entry in entries:
        _flags, name, path = struct.unpack_from(f"{byte_order}iII", data, entry)
        paths.setdefault(_text_at(data, strings + name), []).append(_text_at(data, strings + path))
    return paths


def _text_at(data: bytes, start: int) -> str:
    return os.fsdecode(data[start : data.index(b"\0", start, start + _LONGEST_PATH)])
