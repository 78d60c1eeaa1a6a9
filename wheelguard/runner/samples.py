"""Small files with known pixels, and the comparison of what a decoder made of them."""

from __future__ import annotations

import io
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image

from wheelguard.errors import WheelguardError

Pixels = npt.NDArray[np.uint8]

#: How far a JPEG decoder may be from the source pixels, out of 255: on average, and at most.
JPEG_TOLERANCE = (2.0, 12)
_HEIGHT, _WIDTH, _FRAMES = 48, 64, 3


@dataclass(frozen=True, eq=False)
class Sample:
    """A file and the pixels that it was made from."""

    name: str
    format: str
    path: Path
    pixels: Pixels
    tolerance: tuple[float, int] = (0.0, 0)

    def distance(self, decoded: npt.NDArray[np.generic]) -> tuple[float, float] | None:
        """How far a decoder's result is off, on average and at most; None for another shape."""
        if decoded.shape != self.pixels.shape:
            return None
        distance = np.abs(decoded.astype(np.float64) - self.pixels)
        return float(distance.mean()), float(distance.max())

    def mismatch(self, decoded: npt.NDArray[np.generic]) -> str | None:
        """What is wrong with a decoder's result, if anything is."""
        if (distance := self.distance(decoded)) is None:
            return f"the result has shape {decoded.shape}, not {self.pixels.shape}"
        mean, most = distance
        if mean <= self.tolerance[0] and most <= self.tolerance[1]:
            return None
        return f"the pixels are wrong, by {mean:.1f} of 255 on average and by up to {most:.0f}"


def make_samples(folder: Path) -> list[Sample]:
    """Write the samples into a folder."""
    picture = _picture(0)
    frames = np.stack([_picture(40 * number) for number in range(_FRAMES)])

    def sample(kind: str, suffix: str, data: bytes, pixels: Pixels) -> Sample:
        path = folder / f"sample.{suffix}"
        path.write_bytes(data)
        return Sample(kind, kind, path, pixels, JPEG_TOLERANCE if kind == "jpeg" else (0.0, 0))

    return [
        sample("png", "png", _encode(picture, "PNG"), picture),
        sample("jpeg", "jpg", _encode(picture, "JPEG", quality=95, subsampling=0), picture),
        sample("avi", "avi", _video([_encode(frame, "PNG") for frame in frames]), frames),
        sample("zlib", "zlib", zlib.compress(frames.tobytes()), frames.ravel()),
    ]


def read_samples(files: Sequence[str], folder: Path) -> list[Sample]:
    """The user's own images, with Pillow's reading as the reference."""
    samples = []
    for file in files:
        try:
            with Image.open(file) as image:
                kind, pixels = str(image.format).lower(), np.asarray(image.convert("RGB"))
        except OSError as error:
            raise WheelguardError(f"the sample {file} is not an image: {error}") from None
        samples.append(Sample(Path(file).name, kind, Path(file).absolute(), pixels, JPEG_TOLERANCE))
    return samples


def _picture(shift: int) -> Pixels:
    """Smooth, so that JPEG stays close to it, yet changed by any flip or swap of channels."""
    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    wave = 128 + 90 * np.sin((x + shift) / 7) * np.cos(y / 5)
    return np.stack([20 + 3 * x, 230 - 4 * y, wave], axis=-1).astype(np.uint8)


def _encode(pixels: Pixels, kind: str, **options: int) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def _video(frames: list[bytes]) -> bytes:
    """An AVI file of PNG frames: lossless, and it makes a video decoder use its zlib."""

    def chunk(tag: bytes, *parts: bytes) -> bytes:
        body = b"".join(parts)
        return tag + struct.pack("<I", len(body)) + body + b"\0" * (len(body) % 2)

    count, rate, has_index, key_frame = len(frames), 10, 0x10, 0x10
    main = struct.pack("<10I16x", 10**6 // rate, 0, 0, has_index, count, 0, 1, 0, _WIDTH, _HEIGHT)
    stream = struct.pack("<4s4s12x4I16x2H", b"vids", b"MPNG", 1, rate, 0, count, _WIDTH, _HEIGHT)
    bitmap = struct.pack("<3I2H4s20x", 40, _WIDTH, _HEIGHT, 1, 24, b"MPNG")
    streams = chunk(b"LIST", b"strl", chunk(b"strh", stream), chunk(b"strf", bitmap))
    movie, index = b"movi", b""
    for frame in frames:
        index += struct.pack("<4s3I", b"00dc", key_frame, len(movie), len(frame))
        movie += chunk(b"00dc", frame)
    headers = chunk(b"LIST", b"hdrl", chunk(b"avih", main), streams)
    return chunk(b"RIFF", b"AVI ", headers, chunk(b"LIST", movie), chunk(b"idx1", index))
