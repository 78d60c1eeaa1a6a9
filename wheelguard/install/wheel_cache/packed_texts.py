"""One file with the list of a wheel's files, all its texts, and the first bytes of its other files.

The file has the offset of the list, then each member, and then the list as JSON. The list and each
member are compressed separately. A rescan reads every list, for which zipfile is too slow.
"""

from __future__ import annotations

import json
import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

from wheelguard.binary.magic import MAGIC_SIZE
from wheelguard.environment.fetched_files import WheelContents
from wheelguard.host import limits
from wheelguard.host.deflate import fast_zlib

#: The offset of the list, at the start of the file.
_HEADER = struct.Struct("<Q")
_FASTEST = 1
#: A file counts as text if it has no null byte among this many.
_SAMPLE_SIZE = 1024
#: Larger texts are data, which no rule reads.
_LARGEST_TEXT = 8 * limits.MB
_READ_ERRORS = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    RecursionError,
    struct.error,
    fast_zlib.error,
)


class DamagedEntryError(Exception):
    """A file of the cache cannot be read, or is not what was written."""


class _Member(NamedTuple):
    offset: int
    packed_size: int
    #: How many of the file's bytes are here.
    kept_size: int
    checksum: int


def write(output: BinaryIO, wheel: WheelContents, key: str) -> None:
    """Write the packed file for a wheel. ``key`` ties the file to its place in the cache."""
    output.write(_HEADER.pack(0))
    members = []
    for file, size in wheel.sizes.items():
        content = wheel.read(file, size if size <= _LARGEST_TEXT else _SAMPLE_SIZE)
        if _is_needed_whole(file, size, content):
            content = content if len(content) == size else wheel.read(file)
        else:
            content = content[:MAGIC_SIZE]
        packed = fast_zlib.compress(content, _FASTEST)
        members.append((output.tell(), len(packed), len(content), fast_zlib.crc32(content)))
        output.write(packed)

    offset = output.tell()
    listing = {"key": key, "sizes": dict(wheel.sizes), "members": members}
    output.write(fast_zlib.compress(json.dumps(listing).encode(), _FASTEST))
    output.seek(0)
    output.write(_HEADER.pack(offset))


def _is_needed_whole(file: str, size: int, start: bytes) -> bool:
    if file.endswith(".py") or ".dist-info/" in file:
        return size <= limits.MAX_SOURCE_SIZE
    return size <= _LARGEST_TEXT and b"\0" not in start[:_SAMPLE_SIZE]


class PackedTexts:
    """Reads a file that :func:`write` has written. Raises ``DamagedEntryError``."""

    def __init__(self, path: Path, key: str) -> None:
        self._path = path
        try:
            if not path.is_file():  # opening a pipe would wait for ever
                raise DamagedEntryError
            with path.open("rb") as file:
                [offset] = _HEADER.unpack(file.read(_HEADER.size))
                file.seek(offset)
                listing = json.loads(fast_zlib.decompress(file.read()))
            self.sizes: dict[str, int] = listing["sizes"]
            self._members: dict[str, list[int]] = dict(
                zip(self.sizes, listing["members"], strict=True)
            )
            is_sound = listing["key"] == key and set(map(type, self.sizes.values())) == {int}
        except _READ_ERRORS as error:
            raise DamagedEntryError from error
        if not is_sound:
            raise DamagedEntryError

    def read(self, file: str, size: int | None = None) -> bytes | None:
        """Return a file's contents or its first bytes. None if not that much of it is here."""
        wanted = self.sizes[file] if size is None else min(size, self.sizes[file])
        try:
            member = _Member(*self._members[file])
            if member.kept_size < wanted:
                return None
            with self._path.open("rb", buffering=0) as stream:
                stream.seek(member.offset)
                content = fast_zlib.decompress(stream.read(member.packed_size))
        except _READ_ERRORS as error:
            raise DamagedEntryError from error
        # Another scan may have written the file again, with its members at other offsets.
        if fast_zlib.crc32(content) != member.checksum:
            raise DamagedEntryError
        return content[:wanted]
