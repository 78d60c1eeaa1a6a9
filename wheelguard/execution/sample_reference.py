"""The correct decodings of a file, and the comparison of a decoder's result with them."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

Pixels = npt.NDArray[np.uint8]
Decoded = npt.NDArray[np.generic]


class Distance(NamedTuple):
    """The difference between the pixel values of two images, out of 255."""

    mean: float
    maximum: float


EXACT = Distance(mean=0, maximum=0)
#: Scaling 16 bits down, or multiplying by alpha, may round either way.
ROUNDED = Distance(mean=1, maximum=1)
#: Decoders differ in their inverse DCT, and in how they round from YCbCr.
LOSSY = Distance(mean=3, maximum=16)
#: For the built-in picture with subsampled colour, which decoders either interpolate or repeat.
SUBSAMPLED = Distance(mean=5, maximum=32)

#: How far upsampled colour reaches, in pixels, with JPEG's coarsest common sampling of 4 to 1.
_COLOUR_REACH = 5
#: In a fine pattern, repeated colour can have this many times the contrast of interpolated colour.
_STEPS_OF_SLACK = 3
#: Upsampling changes the brightness only where it pushes a channel out of range.
_MAX_BRIGHTNESS_ERROR = 6
#: The shares of red, green and blue in the brightness, by ITU-R BT.601.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class PixelComparison:
    """How a decoder's result compares with the nearest correct decoding."""

    is_right: bool
    distance: Distance


@dataclass(frozen=True, eq=False)
class Reference:
    """The correct decodings of one file."""

    #: RGB pixels, frames of them, or bytes.
    pixels: Pixels
    tolerance: Distance = EXACT
    #: Other correct decodings. If any has four channels, a four-channel result must match those.
    others: tuple[Pixels, ...] = ()
    #: The pixels whose colour matters: False where the image is wholly transparent.
    visible: npt.NDArray[np.bool_] | None = None
    #: The file has an orientation, which decoders apply, ignore, or apply in part.
    has_orientation: bool = False
    #: The colour may be at a lower resolution, so decoders differ at coloured edges.
    may_be_subsampled: bool = False

    def compare(self, decoded: Decoded) -> PixelComparison | None:
        """Compare a result with the decodings. Return None if none has the result's shape."""
        nearest_distance = None
        nearest_pair = None
        for result, expected in self._comparable_pairs(decoded):
            distance = self._distance(result, expected)
            if self._allows(distance):
                return PixelComparison(is_right=True, distance=distance)
            if nearest_distance is None or distance < nearest_distance:
                nearest_distance = distance
                nearest_pair = (result, expected)

        if nearest_distance is None or nearest_pair is None:
            return None
        result, expected = nearest_pair
        is_right = self.may_be_subsampled and self._differs_only_at_edges(result, expected)
        return PixelComparison(is_right=is_right, distance=nearest_distance)

    @property
    def _decodings(self) -> tuple[Pixels, ...]:
        return (self.pixels, *self.others)

    def _allows(self, distance: Distance) -> bool:
        return distance.mean <= self.tolerance.mean and distance.maximum <= self.tolerance.maximum

    def _distance(self, result: Pixels, expected: Pixels) -> Distance:
        # The values are unsigned, so a plain subtraction would wrap around.
        difference = np.maximum(result, expected) - np.minimum(result, expected)
        if self.visible is not None:
            difference[~self.visible] = 0
        return _measure(difference)

    def _comparable_pairs(self, decoded: Decoded) -> Iterator[tuple[Pixels, Pixels]]:
        """Yield each form of a result together with each correct decoding of the same shape."""
        for result in self._forms_of(_as_eight_bits(decoded)):
            for expected in self._decodings:
                if result.shape == expected.shape:
                    yield result, expected

    def _forms_of(self, result: Pixels) -> list[Pixels]:
        """List the ways to read a result: decoders differ in their channels and orientation."""
        is_still_image = self.pixels.ndim == 3
        if not is_still_image or result.ndim not in (2, 3, 4) or result.size == 0:
            return [result]

        if result.ndim == 4:  # a list of frames
            result = result[0]
        result = np.atleast_3d(result)
        if all(result.shape[2] != expected.shape[2] for expected in self._decodings):
            result = _as_rgb(result)
        if self.has_orientation:
            return _orientations(result)
        return [result]

    def _differs_only_at_edges(self, result: Pixels, expected: Pixels) -> bool:
        """Say whether the brightness agrees, and the colour differs only at edges."""
        difference = result.astype(np.int16) - expected
        if self.visible is not None:
            difference[~self.visible] = 0

        is_rgb = result.shape[2] == 3
        if is_rgb and np.abs(difference @ _LUMA).mean() > _MAX_BRIGHTNESS_ERROR:
            return False
        unexplained = (np.abs(difference) - self._slack).clip(0)
        return self._allows(_measure(unexplained))

    @functools.cached_property
    def _slack(self) -> npt.NDArray[np.int16]:
        """The difference that upsampling can cause: a few times the steepest colour step nearby."""
        red_and_blue = self.pixels[..., ::2].astype(np.int16)
        green = self.pixels[..., 1:2]
        colour = red_and_blue - green
        down = np.abs(np.diff(colour, axis=0, prepend=colour[:1]))
        across = np.abs(np.diff(colour, axis=1, prepend=colour[:, :1]))
        steps = np.maximum(down, across).max(axis=2, keepdims=True)
        slack: npt.NDArray[np.int16] = _STEPS_OF_SLACK * _nearby_maximum(steps)
        return slack


def scaled(pixels: Pixels, factor: Pixels) -> Pixels:
    """Multiply each pixel by a factor out of 255, such as its alpha, and round the result."""
    product = pixels.astype(np.uint16) * factor[..., np.newaxis]
    return ((product + 127) // 255).astype(np.uint8)


def _measure(difference: npt.NDArray[np.uint8 | np.int16]) -> Distance:
    return Distance(mean=float(difference.mean()), maximum=float(difference.max()))


def _as_eight_bits(decoded: Decoded) -> Pixels:
    """Scale pixels to 8 bits. Wider integers hold 16 bits, and floats range from 0 to 1."""
    if decoded.dtype.kind in ("b", "f"):  # booleans and floats
        fractions = np.nan_to_num(decoded.astype(np.float32)).clip(0, 1)
        rounded: Pixels = np.rint(fractions * 255).astype(np.uint8)
        return rounded
    if decoded.dtype.itemsize > 1:
        return (decoded.astype(np.uint16) >> 8).astype(np.uint8)
    return decoded.astype(np.uint8, copy=False)


def _as_rgb(image: Pixels) -> Pixels:
    """Convert grey or RGB pixels, with or without alpha, to RGB."""
    channels = image.shape[2]
    if channels <= 2:
        return image[..., :1].repeat(3, axis=2)
    if channels == 4:
        return image[..., :3]
    return image


def _orientations(image: Pixels) -> list[Pixels]:
    """Return an image in each of the eight orientations that Exif knows."""
    mirrored = image[:, ::-1]
    orientations = []
    for side in (image, mirrored):
        for quarter_turns in range(4):
            orientations.append(np.rot90(side, quarter_turns))
    return orientations


def _nearby_maximum(values: npt.NDArray[np.int16]) -> npt.NDArray[np.int16]:
    """Replace each value by the largest value within ``_COLOUR_REACH`` pixels."""
    # Each round works along the first axis and then swaps the axes, so two rounds cover a square.
    for _ in range(2):
        largest = values.copy()
        for shift in range(1, _COLOUR_REACH + 1):
            np.maximum(largest[shift:], values[:-shift], out=largest[shift:])
            np.maximum(largest[:-shift], values[shift:], out=largest[:-shift])
        values = largest.swapaxes(0, 1)
    return values
