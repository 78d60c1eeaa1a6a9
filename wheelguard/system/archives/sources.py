"""Bytes that can be read at any offset: in memory, inside other bytes, or compressed."""

from __future__ import annotations

import bisect
import copy
import sys
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from wheelguard.binary.native_file import Buffer
from wheelguard.host.deflate import fast_zlib
from wheelguard.host.limits import KB, MAX_DECODER_MEMORY, MB

_INPUT_SIZE = 64 * KB
_BLOCK_SIZE = 1 * MB
#: A bookmark takes about 100 KB, and to inflate this much takes a few hundredths of a second.
_BOOKMARK_DISTANCE = 16 * MB
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


class BadArchiveError(Exception):
    """An archive is damaged or too large. The message completes "cannot be read: "."""


class Source(ABC):
    """A sequence of bytes. Threads and forked processes may share it."""

    __slots__ = ()

    @abstractmethod
    def read_at(self, offset: int, size: int) -> bytes:
        """Return some bytes. There are fewer than ``size`` only at the end."""

    @property
    def is_compressed(self) -> bool:
        """Whether a read may have to decompress all that comes before it."""
        return False


class InMemory(Source):
    """Bytes in memory, or a mapped file."""

    __slots__ = ("_data",)

    def __init__(self, data: Buffer) -> None:
        self._data = data

    def read_at(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])


@dataclass(frozen=True, slots=True)
class Part(Source):
    """A stretch of another source, such as a member of an archive."""

    whole: Source
    start: int
    size: int

    @classmethod
    def of(cls, data: Buffer) -> Part:
        """Return all of a buffer."""
        return cls(InMemory(data), 0, len(data))

    def read_at(self, offset: int, size: int) -> bytes:
        size = min(size, self.size - offset)
        return self.whole.read_at(self.start + offset, size) if size > 0 else b""

    def read(self) -> bytes:
        """Return all of the part."""
        return self.read_at(0, self.size)

    @property
    def is_compressed(self) -> bool:
        return self.whole.is_compressed


class _Decoder(Protocol):
    """The interface that the decompressors for xz, bzip2 and zstd share."""

    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class _GzipDecoder:
    """Gives the decompressor of zlib or isal the same interface."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self.eof = False
        self.needs_input = True
        self.unused_data = b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        block: bytes = self._stream.decompress(data or self._stream.unconsumed_tail, max_length)
        self.eof = self._stream.eof
        self.needs_input = not self._stream.unconsumed_tail
        self.unused_data = self._stream.unused_data
        return block

    def __copy__(self) -> _GzipDecoder:
        other = _GzipDecoder(self._stream.copy())
        other.eof = self.eof
        other.needs_input = self.needs_input
        other.unused_data = self.unused_data
        return other


@dataclass(frozen=True)
class _Compression:
    name: str
    new_decoder: Callable[[], _Decoder]
    #: What the decoder raises for damaged data.
    error: type[Exception]
    can_be_copied: bool = False


@dataclass
class _Cursor:
    """A decoder at some point of a stream, with the last block that it gave."""

    decoder: _Decoder
    #: How many compressed bytes the decoder has got.
    consumed: int = 0
    #: The offset of the block in the decompressed bytes.
    start: int = 0
    block: bytes = b""


class _Decompressed(Source):
    """The contents of a compressed source.

    Reading forwards costs one pass. A read further back starts at a bookmark, or else at the start.
    """

    def __init__(self, packed: Source, compression: _Compression) -> None:
        self._packed = packed
        self._compression = compression
        # A reader takes a cursor out of this list while it works. So no lock is needed, which a
        # forked process could find locked for ever.
        self._idle: list[_Cursor] = []
        #: Cursors that are only copied and never moved, in the order of their offsets.
        self._bookmarks: list[_Cursor] = []

    @property
    def is_compressed(self) -> bool:
        return True

    def read_at(self, offset: int, size: int) -> bytes:
        cursor = self._take_cursor(offset)
        pieces = []
        while True:
            piece = cursor.block[offset - cursor.start : offset - cursor.start + size]
            if piece:
                pieces.append(piece)
                offset += len(piece)
                size -= len(piece)
            if size == 0 or not self._advance(cursor):
                break
        self._idle.append(cursor)
        return b"".join(pieces)

    def _take_cursor(self, offset: int) -> _Cursor:
        """Return the cursor that is nearest before an offset."""
        try:
            cursor = self._idle.pop()
        except IndexError:
            cursor = None
        if cursor is not None and cursor.start > offset:
            cursor = None

        count = bisect.bisect_right(self._bookmarks, offset, key=lambda mark: mark.start)
        if count and (cursor is None or cursor.start < self._bookmarks[count - 1].start):
            mark = self._bookmarks[count - 1]
            return _Cursor(copy.copy(mark.decoder), mark.consumed, mark.start)
        return cursor or _Cursor(self._compression.new_decoder())

    def _advance(self, cursor: _Cursor) -> bool:
        """Replace a cursor's block with the next one. Return False at the end."""
        cursor.start += len(cursor.block)
        cursor.block = b""
        self._leave_bookmark(cursor)
        name = self._compression.name
        while not cursor.block:
            if cursor.decoder.eof and not self._start_next_stream(cursor):
                return False
            data = b""
            is_starved = False
            if cursor.decoder.needs_input:
                data = self._packed.read_at(cursor.consumed, _INPUT_SIZE)
                cursor.consumed += len(data)
                is_starved = not data
            try:
                cursor.block = cursor.decoder.decompress(data, _BLOCK_SIZE)
            except self._compression.error as error:
                raise BadArchiveError(f"its {name} data is damaged ({error})") from None
            if is_starved and not cursor.block and not cursor.decoder.eof:
                raise BadArchiveError(f"it is truncated: its {name} data ends too early")
        return True

    def _start_next_stream(self, cursor: _Cursor) -> bool:
        """Go on after the end of a stream, since parallel compressors write many in a row."""
        position = cursor.consumed - len(cursor.decoder.unused_data)
        while data := self._packed.read_at(position, KB):
            rest = data.lstrip(b"\0")  # zeros may pad a stream
            position += len(data) - len(rest)
            if rest:
                cursor.consumed = position
                cursor.decoder = self._compression.new_decoder()
                return True
        return False

    def _leave_bookmark(self, cursor: _Cursor) -> None:
        # Only the first pass adds bookmarks, and one thread makes that pass.
        last = self._bookmarks[-1].start if self._bookmarks else 0
        if self._compression.can_be_copied and cursor.start >= last + _BOOKMARK_DISTANCE:
            mark = _Cursor(copy.copy(cursor.decoder), cursor.consumed, cursor.start)
            self._bookmarks.append(mark)


def decompressed(packed: Source, *, will_seek: bool) -> Source:
    """Return the contents of a source that may be compressed.

    With ``will_seek``, the first pass over gzip data is slower, and later reads are quick.
    """
    compression = _compression_of(packed.read_at(0, 10), will_seek=will_seek)
    return _Decompressed(packed, compression) if compression else packed


def _compression_of(start: bytes, *, will_seek: bool) -> _Compression | None:
    if start.startswith(b"\x1f\x8b"):
        # isal is twice as fast as zlib, but its state cannot be copied.
        library: Any = zlib if will_seek else fast_zlib
        return _Compression(
            "gzip",
            lambda: _GzipDecoder(library.decompressobj(_GZIP_FORMAT)),
            library.error,
            can_be_copied=library is zlib,
        )
    try:
        return _rarer_compression_of(start)
    except ImportError as error:
        raise BadArchiveError(f"this Python lacks the module {error.name}") from None


def _rarer_compression_of(start: bytes) -> _Compression | None:
    """Recognise the formats whose modules are optional parts of Python."""
    if start.startswith(b"\xfd7zXZ\0"):
        import lzma

        return _Compression(
            "xz", lambda: lzma.LZMADecompressor(memlimit=MAX_DECODER_MEMORY), lzma.LZMAError
        )
    if start.startswith(b"BZh") and start[4:] == b"1AY&SY":
        import bz2

        return _Compression("bzip2", bz2.BZ2Decompressor, OSError)
    # A zstd file starts with a frame of data, or with one that is to be skipped, as pzstd writes.
    if start.startswith(b"\x28\xb5\x2f\xfd") or start[1:4] == b"\x2a\x4d\x18":
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd

        return _Compression("zstd", zstd.ZstdDecompressor, zstd.ZstdError)
    return None
