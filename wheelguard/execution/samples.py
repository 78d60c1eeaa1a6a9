"""The files that probes decode: small built-in files with known pixels, and the user's own."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

# Naming the plugin spares Pillow the import of all the others.
from PIL import Image, WebPImagePlugin

from wheelguard.execution import sample_files, sample_reading
from wheelguard.execution.sample_reference import (
    LOSSY,
    ROUNDED,
    SUBSAMPLED,
    Decoded,
    Distance,
    Pixels,
    Reference,
    scaled,
)

_HEIGHT = 48
_WIDTH = 64
_VIDEO_FRAMES = 3
#: How far the picture's wave moves from one frame of the video to the next, in pixels.
_SHIFT_PER_FRAME = 40
#: A prime, so that no two rows of the indexed picture are equal.
_USED_PALETTE_ENTRIES = 251

_JPEG_QUALITY = 95
# Pillow's numbers for the kinds of chroma subsampling.
_SAMPLING_444 = 0
_SAMPLING_420 = 2


@dataclass(frozen=True, eq=False)
class Sample:
    """A file and its correct decodings."""

    name: str
    format: str
    path: Path
    reference: Reference
    is_users: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether this is its format's built-in sample with no special feature."""
        return self.name == self.format and not self.is_users

    def compare(self, decoded: Decoded) -> tuple[str | None, Distance | None]:
        """Return what is wrong with a decoder's result, or None, and the result's distance."""
        comparison = self.reference.compare(decoded)
        if comparison is None:
            return f"the result has shape {decoded.shape}, not {self.reference.pixels.shape}", None

        distance = comparison.distance
        if comparison.is_right:
            return None, distance
        problem = (
            f"the pixels are wrong, by {distance.mean:.1f} of 255 on average "
            f"and by up to {distance.maximum:.0f}"
        )
        return problem, distance


class _BuiltInSample(NamedTuple):
    """A built-in sample that is not yet in a file."""

    name: str
    data: bytes
    reference: Reference


def make_samples(folder: Path) -> list[Sample]:
    """Write the built-in samples into a folder. Each name starts with the format."""
    samples = []
    for name, data, reference in (*_png_samples(), *_jpeg_samples(), *_other_samples()):
        file_format = name.partition("-")[0]
        suffix = sample_reading.SUFFIXES.get(file_format, file_format)
        path = folder / f"{name}.{suffix}"
        path.write_bytes(data)
        samples.append(Sample(name=name, format=file_format, path=path, reference=reference))
    return samples


def read_samples(files: Sequence[str], folder: Path) -> list[Sample]:
    """Copy the user's images into a folder, under ASCII names with their formats' suffixes."""
    files = list(dict.fromkeys(files))
    base_names = [Path(file).name for file in files]
    samples = []
    for number, file in enumerate(files):
        image = sample_reading.read_image(file)
        path = folder / f"own-{number}.{sample_reading.SUFFIXES[image.format]}"
        path.write_bytes(image.data)
        sample = Sample(
            name=_distinct_name(file, base_names),
            format=image.format,
            path=path,
            reference=image.reference,
            is_users=True,
        )
        samples.append(sample)
    return samples


def _distinct_name(file: str, base_names: Sequence[str]) -> str:
    """Name a user's sample so that no other sample has the same name.

    A probe is known by its sample's name, and no built-in name has a dot or a slash.
    """
    base_name = Path(file).name
    if "." in base_name and base_names.count(base_name) == 1:
        return base_name
    if "/" in file:
        return file
    return f"./{file}"


def _png_samples() -> Iterator[_BuiltInSample]:
    picture = _picture()
    yield _BuiltInSample("png", _encode_png(picture), Reference(picture))
    yield _palette_png(picture)
    yield _alpha_png(picture)

    # The low bytes differ from the high ones, so that swapping them shows.
    deep = (picture.astype(np.uint16) * 256 + 128).astype(np.uint16)
    yield _BuiltInSample("png-16bit", sample_files.png(deep), Reference(picture, ROUNDED))

    interlaced = sample_files.png(picture, interlaced=True)
    yield _BuiltInSample("png-interlaced", interlaced, Reference(picture))


def _palette_png(picture: Pixels) -> _BuiltInSample:
    palette = picture[::3, ::4].reshape(256, 3)
    indices = np.arange(_HEIGHT * _WIDTH) % _USED_PALETTE_ENTRIES
    rows = indices.astype(np.uint8).reshape(_HEIGHT, _WIDTH)
    image = Image.fromarray(rows)
    image.putpalette(palette.tobytes())
    return _BuiltInSample("png-palette", _encode(image, "PNG"), Reference(palette[rows]))


def _alpha_png(picture: Pixels) -> _BuiltInSample:
    alpha = ~picture[..., 0]
    straight = np.dstack([picture, alpha])
    multiplied = np.dstack([scaled(picture, alpha), alpha])
    # A decoder may keep or drop the alpha, and may multiply the colours by it.
    reference = Reference(picture, ROUNDED, others=(straight, multiplied, multiplied[..., :3]))
    return _BuiltInSample("png-alpha", _encode_png(straight), reference)


def _jpeg_samples() -> Iterator[_BuiltInSample]:
    picture = _picture()
    image = Image.fromarray(picture)
    baseline = _encode_jpeg(image, subsampling=_SAMPLING_444)
    yield _BuiltInSample("jpeg", baseline, Reference(picture, LOSSY))

    progressive = _encode_jpeg(image, subsampling=_SAMPLING_420, progressive=True)
    yield _BuiltInSample("jpeg-progressive", progressive, Reference(picture, SUBSAMPLED))

    grey = picture[..., 2]
    grey_reference = Reference(np.dstack([grey, grey, grey]), LOSSY)
    yield _BuiltInSample("jpeg-grey", _encode_jpeg(Image.fromarray(grey)), grey_reference)

    # Without black, every formula from inks to RGB gives the same.
    inks = np.dstack([~picture, np.zeros_like(grey)])
    cmyk_image = Image.frombytes("CMYK", image.size, inks.tobytes())
    cmyk = _encode_jpeg(cmyk_image, subsampling=_SAMPLING_444)
    yield _BuiltInSample("jpeg-cmyk", cmyk, Reference(picture, LOSSY, others=(inks, ~inks)))


def _other_samples() -> Iterator[_BuiltInSample]:
    picture = _picture()
    if WebPImagePlugin.SUPPORTED:
        webp = _encode(Image.fromarray(picture), "WEBP", lossless=True, method=0)
        yield _BuiltInSample("webp", webp, Reference(picture))
    yield _BuiltInSample("tiff", sample_files.tiff(picture), Reference(picture))

    frames = np.stack([_picture(_SHIFT_PER_FRAME * number) for number in range(_VIDEO_FRAMES)])
    video = sample_files.avi([_encode_png(frame) for frame in frames], _WIDTH, _HEIGHT)
    yield _BuiltInSample("avi", video, Reference(frames))
    yield _BuiltInSample("zlib", zlib.compress(frames.tobytes()), Reference(frames.ravel()))


def _picture(shift: int = 0) -> Pixels:
    """Make a picture that is smooth enough for JPEG, and changes under any flip or channel swap."""
    y, x = np.mgrid[:_HEIGHT, :_WIDTH]
    red = 20 + 3 * x
    green = 230 - 4 * y
    blue = 128 + 90 * np.sin((x + shift) / 7) * np.cos(y / 5)
    return np.stack([red, green, blue], axis=-1).astype(np.uint8)


def _encode_png(pixels: Pixels) -> bytes:
    return _encode(Image.fromarray(pixels), "PNG")


def _encode_jpeg(image: Image.Image, **options: int) -> bytes:
    return _encode(image, "JPEG", quality=_JPEG_QUALITY, **options)


def _encode(image: Image.Image, file_format: str, **options: int) -> bytes:
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()
