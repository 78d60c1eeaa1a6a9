"""Read a user's image with Pillow, and work out the results that a correct decoder may give."""

from __future__ import annotations

import io
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from wheelguard.errors import WheelguardError
from wheelguard.execution.sample_reference import EXACT, LOSSY, ROUNDED, Pixels, Reference, scaled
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
_ORIENTATION = 0x0112


def read(file: str) -> tuple[str, bytes, Reference]:
    """Return the file's format, its contents and its correct decodings."""
    try:
        if Path(file).exists() and not Path(file).is_file():
            raise WheelguardError(f"the sample {file} is not a file")
        data = Path(file).read_bytes()
    except OSError as error:
        raise WheelguardError(f"cannot read the sample {file}: {error.strerror}") from None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata, or the size
            with Image.open(io.BytesIO(data)) as image:
                kind = _format(file, image)
                if kind == "png" and b"IEND" not in data:
                    raise EOFError("the file has no end marker")
                return kind, data, _reference(image, _is_lossy(kind, image, data))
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


def _format(file: str, image: Image.Image) -> str:
    kind = "jpeg" if image.format == "MPO" else str(image.format).lower()  # a camera's JPEG
    if kind not in SUFFIXES:
        known = listing([each.upper() for each in SUFFIXES], len(SUFFIXES))
        raise WheelguardError(f"the sample {file} is {kind.upper()}, but the probes take {known}")
    if kind in ("gif", "webp", "avif") and getattr(image, "is_animated", False):
        raise WheelguardError(
            f"the sample {file} is an animation, but the probes take still images"
        )
    if image.mode in ("F", "LAB") or (image.mode == "I" and kind != "png"):
        raise WheelguardError(
            f"the sample {file} has signed, 32-bit or Lab pixels, for which decoders agree on no "
            "RGB values"
        )
    return kind


def _is_lossy(kind: str, image: Image.Image, data: bytes) -> bool:
    if kind == "webp":
        return b"VP8 " in data
    if kind == "tiff":
        return image.info.get("compression") in ("jpeg", "tiff_jpeg", "webp")
    return kind in ("jpeg", "jpeg2000", "avif")


def _reference(image: Image.Image, is_lossy: bool) -> Reference:
    # Loading forgets both how the pixels were stored and, for a TIFF, its orientation.
    is_rounded = any(depth in str(getattr(image, "tile", "")) for depth in (";15", ";16"))
    is_rounded |= (image.format, image.mode) == ("TIFF", "P")  # its palette has 16 bits
    has_orientation = _has_orientation(image)
    reference = _decodings(image)
    tolerance = LOSSY if is_lossy else ROUNDED if is_rounded or reference.others else EXACT
    if image.mode == "CMYK" and not is_lossy:
        tolerance = (2, 2)  # two inks, each rounded
    return replace(
        reference, tolerance=tolerance, has_orientation=has_orientation, may_be_subsampled=is_lossy
    )


def _has_orientation(image: Image.Image) -> bool:
    try:
        return bool(image.getexif().get(_ORIENTATION, 1) != 1)
    except (SyntaxError, ValueError):  # broken metadata, of which a decoder may still read part
        return True


def _decodings(image: Image.Image) -> Reference:
    if image.mode == "CMYK":
        return _from_cmyk(np.asarray(image))
    if image.mode.startswith("I"):  # converting would clip the 16 bits, not scale them
        grey = (np.asarray(image) >> 8).astype(np.uint8)
        return Reference(np.dstack([grey] * 3))
    pixels = np.asarray(image.convert("RGBA"))
    colour, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() == 255:
        return Reference(colour)
    return Reference(colour, others=(scaled(colour, alpha),), visible=alpha > 0)


def _from_cmyk(inks: Pixels) -> Reference:
    """Return the decodings of CMYK pixels. Decoders disagree on which files invert the inks."""
    decodings: list[Pixels] = []
    for light in (~inks, inks):
        colour, white = light[..., :3], light[..., 3]
        subtracted = colour - np.minimum(colour, ~white[..., np.newaxis])
        decodings += [scaled(colour, white), subtracted, light]
    return Reference(decodings[0], others=tuple(decodings[1:]))
