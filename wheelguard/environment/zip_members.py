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

from wheelguard.host.limits import GB, MB

try:
    from isal import isal_zlib
except ImportError:  # isal has no wheels for some machines
    import zlib as isal_zlib  # type: ignore[no-redef]

LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF_8 = 1, 0x800
_CHUNK_SIZE = 32 << 10


def read(file: BinaryIO, entry: zipfile.ZipInfo, limit: int | None = None) -> bytes:
    """Return a member, or its first ``limit`` bytes. Raises ``OSError`` if it is damaged."""
    size = entry.compress_size
    if limit:  # bzip2 gives nothing before the end of a block
        size = min(size, MB if entry.compress_type == zipfile.ZIP_BZIP2 else limit + 4096)
    _seek_to_data(file, entry)
    packed = file.read(size)
    with _unpacking():
        data = _unpack(entry.compress_type, packed, limit or entry.file_size + 1)
    if not limit:
        _compare(entry, len(data), isal_zlib.crc32(data))
    return data


def verify(file: BinaryIO, entry: zipfile.ZipInfo) -> None:
    """Check a member's size and checksum, without holding the whole member in memory."""
    if entry.compress_type != zipfile.ZIP_DEFLATED:
        read(file, entry)
        return
    _seek_to_data(file, entry)
    stream, size, checksum = isal_zlib.decompressobj(-15), 0, 0
    for left in range(entry.compress_size, 0, -_CHUNK_SIZE):
        packed = file.read(min(left, _CHUNK_SIZE))
        with _unpacking():
            data = stream.decompress(packed)
        size, checksum = size + len(data), isal_zlib.crc32(data, checksum)
        if size > entry.file_size or stream.eof:
            break
    _compare(entry, size, checksum)


def _seek_to_data(file: BinaryIO, entry: zipfile.ZipInfo) -> None:
    """Skip a member's local header, after checking the name that streaming installers use."""
    if entry.flag_bits & _ENCRYPTED:
        raise OSError(errno.EINVAL, "it is encrypted")
    file.seek(entry.header_offset)
    header = file.read(LOCAL_HEADER.size).ljust(LOCAL_HEADER.size)
    magic, name_size, extra_size = LOCAL_HEADER.unpack(header)
    name = entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF_8 else "cp437")
    if magic != b"PK\3\4" or file.read(name_size) != name:
        raise OSError(
            errno.EINVAL, "corrupt: the local header does not match the archive's directory"
        )
    file.seek(extra_size, os.SEEK_CUR)


def _unpack(method: int, packed: bytes, limit: int) -> bytes:
    if method == zipfile.ZIP_STORED:
        return packed[:limit]
    if method == zipfile.ZIP_DEFLATED:
        return isal_zlib.decompressobj(-15).decompress(packed, limit)
    if method == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.BZ2Decompressor().decompress(packed, limit)
    if method == zipfile.ZIP_LZMA:
        import lzma

        # The LZMA properties follow four bytes of zip header. The size is set to "unknown".
        stream = packed[4:9] + b"\xff" * 8 + packed[9:]
        return lzma.LZMADecompressor(lzma.FORMAT_ALONE, GB).decompress(stream, limit)
    raise NotImplementedError(f"compression method {method} is not supported")


@contextlib.contextmanager
def _unpacking() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise OSError(errno.ENOMEM, "there is not enough memory to unpack the file") from None
    except Exception as error:  # each compression method has errors of its own
        raise OSError(errno.EINVAL, f"corrupt: the file cannot be unpacked: {error}") from None


def _compare(entry: zipfile.ZipInfo, size: int, checksum: int) -> None:
    if size > entry.file_size:
        raise OSError(errno.EINVAL, "corrupt: the file is larger than the archive says")
    if (size, checksum) != (entry.file_size, entry.CRC):
        raise OSError(errno.EINVAL, "corrupt: the size or checksum does not match")
