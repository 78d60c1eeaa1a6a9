"""Unpack one member of a zip archive, never to more than the size that it declares.

``zipfile`` is not used for this: it does not limit the output of bzip2 and LZMA, and it reads the
whole directory each time it is opened. ISA-L also inflates in half the time that zlib takes.
"""

from __future__ import annotations

import contextlib
import errno
import os
import struct
import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from wheelguard.host.deflate import fast_zlib
from wheelguard.host.limits import GB, MB

#: Of the header before each member: the magic, the length of the name and of the extra field.
LOCAL_HEADER = struct.Struct("<4s22xHH")
_LOCAL_HEADER_MAGIC = b"PK\x03\x04"
_FLAG_ENCRYPTED = 0x1
_FLAG_UTF_8 = 0x800

#: zlib's ``wbits`` for a deflate stream that has no header.
_RAW_DEFLATE = -15
_CHUNK_SIZE = 32 << 10
#: Packed data can be a little longer than what it unpacks to.
_PACKING_OVERHEAD = 4096

#: An LZMA member starts with four bytes of zip's own, and then five bytes of LZMA properties.
_LZMA_PROPERTIES_START = 4
_LZMA_PROPERTIES_END = 9
_LZMA_UNKNOWN_SIZE = b"\xff" * 8


def read(file: BinaryIO, entry: zipfile.ZipInfo, limit: int | None = None) -> bytes:
    """Return a member, or its first ``limit`` bytes. Raises ``OSError`` if it is damaged."""
    _seek_to_data(file, entry)
    if limit:
        return _read_start(file, entry, limit)

    packed = file.read(entry.compress_size)
    with _as_os_error():
        # One byte more than declared is enough to notice a member that is too large.
        data = _unpack(entry.compress_type, packed, entry.file_size + 1)
    _check_contents(entry, len(data), fast_zlib.crc32(data))
    return data


def _read_start(file: BinaryIO, entry: zipfile.ZipInfo, limit: int) -> bytes:
    needed = limit + _PACKING_OVERHEAD
    if entry.compress_type == zipfile.ZIP_BZIP2:
        # bzip2 gives nothing before the end of a block, which holds up to 900 kB.
        needed = MB
    packed = file.read(min(entry.compress_size, needed))
    with _as_os_error():
        return _unpack(entry.compress_type, packed, limit)


def verify(file: BinaryIO, entry: zipfile.ZipInfo) -> None:
    """Check a member's size and checksum. A deflated member is not held in memory as a whole."""
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        read(file, entry)
        return

    _seek_to_data(file, entry)
    stream = fast_zlib.decompressobj(_RAW_DEFLATE)
    size = 0
    checksum = 0
    for remaining in range(entry.compress_size, 0, -_CHUNK_SIZE):
        packed = file.read(min(remaining, _CHUNK_SIZE))
        with _as_os_error():
            data = stream.decompress(packed)
        size += len(data)
        checksum = fast_zlib.crc32(data, checksum)
        if size > entry.file_size or stream.eof:
            break
    _check_contents(entry, size, checksum)


def _seek_to_data(file: BinaryIO, entry: zipfile.ZipInfo) -> None:
    """Check a member's local header, and move the file's position behind that header."""
    if entry.flag_bits & _FLAG_ENCRYPTED:
        raise OSError(errno.EINVAL, "it is encrypted")

    file.seek(entry.header_offset)
    # The padding makes a header that is cut short fail the test below.
    header = file.read(LOCAL_HEADER.size).ljust(LOCAL_HEADER.size)
    magic, name_size, extra_size = LOCAL_HEADER.unpack(header)

    # An installer that streams the archive uses the name here, and not the one in the directory.
    encoding = "utf-8" if entry.flag_bits & _FLAG_UTF_8 else "cp437"
    expected_name = entry.orig_filename.encode(encoding)
    if magic != _LOCAL_HEADER_MAGIC or file.read(name_size) != expected_name:
        raise OSError(
            errno.EINVAL, "corrupt: the local header does not match the archive's directory"
        )
    file.seek(extra_size, os.SEEK_CUR)


def _unpack(method: int, packed: bytes, limit: int) -> bytes:
    if method == zipfile.ZIP_STORED:
        return packed[:limit]
    if method == zipfile.ZIP_DEFLATED:
        return fast_zlib.decompressobj(_RAW_DEFLATE).decompress(packed, limit)
    if method == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.BZ2Decompressor().decompress(packed, limit)
    if method == zipfile.ZIP_LZMA:
        import lzma

        # Rebuild the header of an .lzma file, which has a size after the properties.
        properties = packed[_LZMA_PROPERTIES_START:_LZMA_PROPERTIES_END]
        stream = properties + _LZMA_UNKNOWN_SIZE + packed[_LZMA_PROPERTIES_END:]
        return lzma.LZMADecompressor(lzma.FORMAT_ALONE, memlimit=GB).decompress(stream, limit)
    raise NotImplementedError(f"compression method {method} is not supported")


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    """Turn any failure to unpack into the ``OSError`` that callers expect."""
    try:
        yield
    except MemoryError:
        raise OSError(errno.ENOMEM, "there is not enough memory to unpack the file") from None
    except Exception as error:  # each compression method has errors of its own
        raise OSError(errno.EINVAL, f"corrupt: the file cannot be unpacked: {error}") from None


def _check_contents(entry: zipfile.ZipInfo, size: int, checksum: int) -> None:
    if size > entry.file_size:
        raise OSError(errno.EINVAL, "corrupt: the file is larger than the archive says")
    if size != entry.file_size or checksum != entry.CRC:
        raise OSError(errno.EINVAL, "corrupt: the size or checksum does not match")
