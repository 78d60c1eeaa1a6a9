"""OpenCV. It returns None on failure, and orders the channels blue, green, red."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("cv2",)

#: The name of each optional codec in ``getBuildInformation()``.
_CODECS = {
    ".png": "PNG",
    ".jpg": "JPEG",
    ".webp": "WEBP",
    ".tiff": "TIFF",
    ".gif": "GIF",
    ".jp2": "JPEG 2000",
    ".avif": "AVIF",
}


def _has_codec(suffix: str) -> bool:
    import cv2

    if hasattr(cv2, "haveImageWriter"):
        return bool(cv2.haveImageWriter(suffix))
    if suffix not in _CODECS:
        return True
    for line in cv2.getBuildInformation().splitlines():
        name, _, value = line.partition(":")
        if name.strip() == _CODECS[suffix] and value.strip() not in ("", "NO"):
            return True
    return False


def _encode_and_decode(image: object, suffix: str) -> Any:
    import cv2

    options = [cv2.IMWRITE_JPEG_QUALITY, 100] if suffix == ".jpg" else []
    is_written, data = cv2.imencode(suffix, image, options)
    if not is_written:
        raise RuntimeError("cv2.imencode failed")
    return cv2.imdecode(data, cv2.IMREAD_COLOR)


def decode(path: str, encode: bool = False) -> object:
    import cv2
    import numpy

    suffix = path[path.rindex(".") :]
    try:
        # Decode from memory, because old releases can open only ASCII file names.
        image = cv2.imdecode(numpy.fromfile(path, "uint8"), cv2.IMREAD_COLOR)
    except Exception as error:
        if "codec is disabled" in str(error):
            return f"this build's codec for {suffix} is disabled"
        raise
    if image is None and not _has_codec(suffix):
        return f"this build has no codec for {suffix}"
    if image is not None and encode:
        image = _encode_and_decode(image, suffix)
    if image is None:
        raise RuntimeError("cv2.imdecode returned None")
    return image[..., ::-1]  # from BGR to RGB


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {
    "cv2.imdecode": (decode, ("png", "jpeg", "webp", "tiff", "bmp", "gif", "jpeg2000", "avif"))
}
PLAIN_PROBES = {"cv2.imencode": (round_trip, ("png", "jpeg", "webp", "tiff"))}
FORK_PROBES = {"cv2.fork": (decode, ("png",))}
SNIPPETS = {
    "cv2.imdecode": (
        "import cv2, numpy",
        'assert cv2.imdecode(numpy.frombuffer(data, "uint8"), 1) is not None',
    )
}
