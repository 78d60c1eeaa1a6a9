"""Read a user's image with Pillow, and work out the results that a correct decoder may give."""

from __future__ import annotations

import dataclasses
import io
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from wheelguard.errors import WheelguardError
from wheelguard.execution.sample_reference import (
    EXACT,
    LOSSY,
    ROUNDED,
    Distance,
    Pixels,
    Reference,
    scaled,
)
from wheelguard.text.prose import listing

#: The formats that the probes accept, each with the suffix by which the probes recognise it.
SUFFIXES = {
    "png": "png",
    "jpeg": "jpg",
    "webp": "webp",
    "tiff": "tiff",
    "bmp": "bmp",
    "gif": "gif",
    "jpeg2000": "jp2",
    "avif": "avif",
}
_EXIF_ORIENTATION = 0x0112
_UPRIGHT = 1
_OPAQUE = 255
#: Each RGB value comes from two inks, and each ink may be rounded.
_ROUNDED_INKS = Distance(mean=2, maximum=2)


@dataclass(frozen=True, eq=False)
class UserImage:
    """An image file that the user gave as a sample."""

    format: str
    data: bytes
    reference: Reference


def read_image(file: str) -> UserImage:
    """Read and decode an image. Raise ``WheelguardError`` if it cannot serve as a sample."""
    data = _read_bytes(file)
    try:
        return _decode(file, data)
    except WheelguardError:
        raise
    except UnidentifiedImageError:
        raise WheelguardError(
            f"the sample {file} is not an image, or its header is damaged or of a kind that "
            "Pillow cannot read"
        ) from None
    except Image.DecompressionBombError as error:
        raise WheelguardError(f"the sample {file} is too large: {error}") from None
    except Exception as error:  # each of Pillow's readers has its own ways to fail
        raise WheelguardError(
            f"the sample {file} is truncated or damaged, so there is nothing to compare the "
            f"decoders with: {error}"
        ) from None


def _read_bytes(file: str) -> bytes:
    path = Path(file)
    try:
        if path.exists() and not path.is_file():
            raise WheelguardError(f"the sample {file} is not a file")
        return path.read_bytes()
    except OSError as error:
        raise WheelguardError(f"cannot read the sample {file}: {error.strerror}") from None


def _decode(file: str, data: bytes) -> UserImage:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about metadata, or the size
        with Image.open(io.BytesIO(data)) as image:
            image_format = _format_of(image)
            _require_supported(file, image, image_format)
            if image_format == "png" and b"IEND" not in data:
                raise EOFError("the file has no end marker")
            reference = _reference(image, is_lossy=_is_lossy(image_format, image, data))
    return UserImage(format=image_format, data=data, reference=reference)


def _format_of(image: Image.Image) -> str:
    if image.format == "MPO":  # a camera's JPEG, with further pictures after the first
        return "jpeg"
    return str(image.format).lower()


def _require_supported(file: str, image: Image.Image, image_format: str) -> None:
    if image_format not in SUFFIXES:
        known = listing([name.upper() for name in SUFFIXES], len(SUFFIXES))
        raise WheelguardError(
            f"the sample {file} is {image_format.upper()}, but the probes take {known}"
        )
    if image_format in ("gif", "webp", "avif") and getattr(image, "is_animated", False):
        raise WheelguardError(
            f"the sample {file} is an animation, but the probes take still images"
        )

    # Older releases of Pillow open a grey PNG of 16 bits in the mode for 32-bit integers.
    has_wide_integers = image.mode == "I" and image_format != "png"
    if has_wide_integers or image.mode in ("F", "LAB"):
        raise WheelguardError(
            f"the sample {file} has signed, 32-bit or Lab pixels, for which decoders agree on no "
            "RGB values"
        )


def _is_lossy(image_format: str, image: Image.Image, data: bytes) -> bool:
    if image_format == "webp":
        return b"VP8 " in data  # the lossless kind has a chunk named VP8L
    if image_format == "tiff":
        return image.info.get("compression") in ("jpeg", "tiff_jpeg", "webp")
    return image_format in ("jpeg", "jpeg2000", "avif")


def _reference(image: Image.Image, *, is_lossy: bool) -> Reference:
    # Loading forgets both how the pixels were stored and, for a TIFF, its orientation.
    is_rescaled = _is_rescaled_to_eight_bits(image)
    has_orientation = _has_orientation(image)
    reference = _decodings(image)

    if is_lossy:
        tolerance = LOSSY
    elif image.mode == "CMYK":
        tolerance = _ROUNDED_INKS
    elif is_rescaled or reference.others:
        tolerance = ROUNDED
    else:
        tolerance = EXACT
    return dataclasses.replace(
        reference, tolerance=tolerance, has_orientation=has_orientation, may_be_subsampled=is_lossy
    )


def _is_rescaled_to_eight_bits(image: Image.Image) -> bool:
    """Say whether the file stores its colours with another depth than 8 bits."""
    if image.format == "TIFF" and image.mode == "P":  # its palette has 16 bits
        return True
    # The tiles name Pillow's raw mode, such as "BGR;15" or "RGB;16B".
    tiles = str(getattr(image, "tile", ""))
    return ";15" in tiles or ";16" in tiles


def _has_orientation(image: Image.Image) -> bool:
    try:
        return bool(image.getexif().get(_EXIF_ORIENTATION, _UPRIGHT) != _UPRIGHT)
    except (SyntaxError, ValueError):  # broken metadata, of which a decoder may still read part
        return True


def _decodings(image: Image.Image) -> Reference:
    if image.mode == "CMYK":
        return _decodings_of_cmyk(np.asarray(image))
    if image.mode.startswith("I"):  # converting would clip the 16 bits, not scale them
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        return Reference(np.dstack([grey, grey, grey]))

    pixels = np.asarray(image.convert("RGBA"))
    colour = pixels[..., :3]
    alpha = pixels[..., 3]
    if alpha.min() == _OPAQUE:
        return Reference(colour)
    return Reference(colour, others=(scaled(colour, alpha),), visible=alpha > 0)


def _decodings_of_cmyk(inks: Pixels) -> Reference:
    """Return the decodings of CMYK pixels. Decoders disagree on which files invert the inks."""
    decodings: list[Pixels] = []
    for light in (~inks, inks):
        colour = light[..., :3]
        white = light[..., 3]
        # A decoder multiplies by the black ink, subtracts it, or returns all four channels.
        multiplied = scaled(colour, white)
        subtracted = colour - np.minimum(colour, ~white[..., np.newaxis])
        decodings += [multiplied, subtracted, light]
    first, *others = decodings
    return Reference(first, others=tuple(others))
