"""PyAV, which decodes with FFmpeg and does not need NumPy."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("av",)

_CODECS = {"jpg": "mjpeg", "avi": "png"}
#: Pixel formats of 16 bits, and their channels. FFmpeg would dither them down to 8.
_16_BIT_FORMATS = {"gray16": 1, "ya16": 2, "rgb48": 3, "rgba64": 4}


def _why_unavailable(path: str, mode: str = "r") -> str:
    """Return why this FFmpeg cannot read (or write) the file, or an empty string."""
    import av

    suffix = path.rpartition(".")[2]
    name = _CODECS.get(suffix, suffix)
    try:
        av.codec.Codec(name, mode)
    except ValueError:
        role = "decoder" if mode == "r" else "encoder"
        return f"this FFmpeg has no {name} {role}"
    return ""


def _packed(frame: Any, pixel_format: str, pixel_size: int) -> bytes:
    """Return a frame's rows without their padding."""
    plane = frame.reformat(format=pixel_format).planes[0]
    data = bytes(plane)
    row_size = frame.width * pixel_size
    rows = []
    for row in range(frame.height):
        start = row * plane.line_size
        rows.append(data[start : start + row_size])
    return b"".join(rows)


def _pixels(frame: Any) -> object:
    # The name of a 16-bit format ends with its byte order, as in rgb48be and rgb48le.
    layout = frame.format.name[:-2]
    if layout in _16_BIT_FORMATS:
        return _16_bit_pixels(frame, channels=_16_BIT_FORMATS[layout])
    data = _packed(frame, "rgb24", pixel_size=3)
    return memoryview(data).cast("B", (frame.height, frame.width, 3))


def _16_bit_pixels(frame: Any, channels: int) -> object:
    import array
    import sys

    pixel_format = frame.format.name
    values = array.array("H", _packed(frame, pixel_format, pixel_size=2 * channels))
    byte_order = "big" if pixel_format.endswith("be") else "little"
    if byte_order != sys.byteorder:
        values.byteswap()
    # A view can get a new shape only by way of bytes.
    return memoryview(values).cast("B").cast("H", (frame.height, frame.width, channels))


def _frames(path: str, count: int | None = None) -> list[Any]:
    import itertools

    import av

    container = av.open(path)
    try:
        return list(itertools.islice(container.decode(video=0), count))
    finally:
        container.close()


def image(path: str) -> object:
    reason = _why_unavailable(path)
    if reason:
        return reason
    try:
        return _pixels(_frames(path, count=1)[0])
    except Exception as error:
        if "Not yet implemented in FFmpeg" in str(error):
            return "this FFmpeg does not implement a feature of the file"
        raise


def video(path: str) -> object:
    reason = _why_unavailable(path)
    if reason:
        return reason
    frames = _frames(path)
    data = b"".join(_packed(frame, "rgb24", pixel_size=3) for frame in frames)
    return memoryview(data).cast("B", (len(frames), frames[0].height, frames[0].width, 3))


def round_trip(path: str) -> object:
    from fractions import Fraction

    import av

    reason = _why_unavailable(path) or _why_unavailable(path, mode="w")
    if reason:
        return reason
    frame = _frames(path, count=1)[0]
    codec = path.rpartition(".")[2]

    encoder = av.CodecContext.create(codec, "w")
    encoder.width = frame.width
    encoder.height = frame.height
    encoder.pix_fmt = "rgb24"
    encoder.time_base = Fraction(1, 25)
    # None makes a codec hand over what it still holds.
    packets = [*encoder.encode(frame), *encoder.encode(None)]

    decoder = av.CodecContext.create(codec, "r")
    frames = [*decoder.decode(packets[0]), *decoder.decode(None)]
    return _pixels(frames[0])


PROBES = {
    "av.open": (image, ("png", "jpeg", "webp", "tiff", "bmp", "gif")),
    "av.decode": (video, ("avi",)),
}
PLAIN_PROBES = {"av.encode": (round_trip, ("png", "tiff"))}
FORK_PROBES = {"av.fork": (video, ("avi",))}
SNIPPETS = {"av.open": ("import av, io", "next(av.open(io.BytesIO(data)).decode(video=0))")}
