"""Write the kinds of file that Pillow cannot write, or cannot write in every build."""

from __future__ import annotations

import struct
import zlib
from typing import NamedTuple

import numpy as np
import numpy.typing as npt


class _InterlacePass(NamedTuple):
    """The pixels that one pass of an interlaced PNG holds."""

    first_row: int
    first_column: int
    row_step: int
    column_step: int


_ADAM7 = (
    _InterlacePass(first_row=0, first_column=0, row_step=8, column_step=8),
    _InterlacePass(first_row=0, first_column=4, row_step=8, column_step=8),
    _InterlacePass(first_row=4, first_column=0, row_step=8, column_step=4),
    _InterlacePass(first_row=0, first_column=2, row_step=4, column_step=4),
    _InterlacePass(first_row=2, first_column=0, row_step=4, column_step=2),
    _InterlacePass(first_row=0, first_column=1, row_step=2, column_step=2),
    _InterlacePass(first_row=1, first_column=0, row_step=2, column_step=1),
)
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_RGB = 2
_PNG_NO_FILTER = b"\0"

_TIFF_SIGNATURE = b"II*\0"
_TIFF_HEADER_SIZE = 8
_TIFF_SHORT = 3
_TIFF_LONG = 4
_TIFF_DEFLATE = 8
_TIFF_RGB = 2
_TIFF_INTERLEAVED = 1

_AVI_FRAME_RATE = 10
_AVI_HAS_INDEX = 0x10
_AVI_KEY_FRAME = 0x10
_AVI_PNG_CODEC = b"MPNG"
#: The tag of a compressed frame in stream 0.
_AVI_FRAME_TAG = b"00dc"
_BITMAP_HEADER_SIZE = 40


def png(pixels: npt.NDArray[np.uint8 | np.uint16], *, interlaced: bool = False) -> bytes:
    """Encode an RGB PNG of 8 or 16 bits, with 8 by 8 pixels or more."""
    height, width, _ = pixels.shape
    big_endian = pixels.astype(pixels.dtype.newbyteorder(">"))
    if interlaced:
        passes = [
            big_endian[part.first_row :: part.row_step, part.first_column :: part.column_step]
            for part in _ADAM7
        ]
    else:
        passes = [big_endian]

    scanlines = bytearray()
    for rows in passes:
        for row in rows:
            scanlines += _PNG_NO_FILTER + row.tobytes()

    # The two bytes of padding select the only methods of compression and filtering that PNG has.
    header = struct.pack(">2I2B2x?", width, height, 8 * pixels.itemsize, _PNG_RGB, interlaced)
    return (
        _PNG_SIGNATURE
        + _png_chunk(b"IHDR", header)
        + _png_chunk(b"IDAT", zlib.compress(scanlines))
        + _png_chunk(b"IEND", b"")
    )


def _png_chunk(tag: bytes, body: bytes) -> bytes:
    return struct.pack(">I", len(body)) + tag + body + struct.pack(">I", zlib.crc32(tag + body))


def tiff(pixels: npt.NDArray[np.uint8]) -> bytes:
    """Encode an RGB TIFF in one deflated strip, which makes libtiff use its zlib."""
    height, width, _ = pixels.shape
    # The file has the header, the depths of the channels, the strip, and last the directory.
    depths = struct.pack("<3H", 8, 8, 8)
    strip = zlib.compress(pixels.tobytes())
    body = _padded_to_even(depths + strip)
    depths_offset = _TIFF_HEADER_SIZE
    strip_offset = depths_offset + len(depths)
    directory_offset = _TIFF_HEADER_SIZE + len(body)

    entries = [
        _tiff_entry(256, _TIFF_LONG, width),  # ImageWidth
        _tiff_entry(257, _TIFF_LONG, height),  # ImageLength
        _tiff_entry(258, _TIFF_SHORT, depths_offset, count=3),  # BitsPerSample
        _tiff_entry(259, _TIFF_SHORT, _TIFF_DEFLATE),  # Compression
        _tiff_entry(262, _TIFF_SHORT, _TIFF_RGB),  # PhotometricInterpretation
        _tiff_entry(273, _TIFF_LONG, strip_offset),  # StripOffsets
        _tiff_entry(277, _TIFF_SHORT, 3),  # SamplesPerPixel
        _tiff_entry(278, _TIFF_LONG, height),  # RowsPerStrip
        _tiff_entry(279, _TIFF_LONG, len(strip)),  # StripByteCounts
        _tiff_entry(284, _TIFF_SHORT, _TIFF_INTERLEAVED),  # PlanarConfiguration
    ]
    no_next_directory = struct.pack("<I", 0)
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + no_next_directory
    return _TIFF_SIGNATURE + struct.pack("<I", directory_offset) + body + directory


def _tiff_entry(tag: int, field_type: int, value: int, *, count: int = 1) -> bytes:
    return struct.pack("<2H2I", tag, field_type, count, value)


def avi(frames: list[bytes], width: int, height: int) -> bytes:
    """Encode a lossless AVI file of PNG frames, which makes a video decoder use its zlib."""
    movie = b"movi"
    index = b""
    for frame in frames:
        index += struct.pack("<4s3I", _AVI_FRAME_TAG, _AVI_KEY_FRAME, len(movie), len(frame))
        movie += _riff_chunk(_AVI_FRAME_TAG, frame)

    headers = _avi_headers(len(frames), width, height)
    body = b"AVI " + headers + _riff_chunk(b"LIST", movie) + _riff_chunk(b"idx1", index)
    return _riff_chunk(b"RIFF", body)


def _avi_headers(frame_count: int, width: int, height: int) -> bytes:
    """Encode the headers of a file with one video stream. The fields that are left out are 0."""
    main_header = struct.pack(
        "<I8x2I4xI4x2I16x",
        1_000_000 // _AVI_FRAME_RATE,  # microseconds per frame
        _AVI_HAS_INDEX,
        frame_count,
        1,  # streams
        width,
        height,
    )
    stream_header = struct.pack(
        "<4s4s12x2I4xI16x2H",
        b"vids",
        _AVI_PNG_CODEC,
        1,  # the rate's denominator
        _AVI_FRAME_RATE,
        frame_count,
        width,
        height,
    )
    bitmap_header = struct.pack(
        "<3I2H4s20x",
        _BITMAP_HEADER_SIZE,
        width,
        height,
        1,  # planes
        24,  # bits per pixel
        _AVI_PNG_CODEC,
    )
    stream = b"strl" + _riff_chunk(b"strh", stream_header) + _riff_chunk(b"strf", bitmap_header)
    headers = b"hdrl" + _riff_chunk(b"avih", main_header) + _riff_chunk(b"LIST", stream)
    return _riff_chunk(b"LIST", headers)


def _riff_chunk(tag: bytes, body: bytes) -> bytes:
    return tag + struct.pack("<I", len(body)) + _padded_to_even(body)


def _padded_to_even(data: bytes) -> bytes:
    if len(data) % 2:
        return data + b"\0"
    return data
