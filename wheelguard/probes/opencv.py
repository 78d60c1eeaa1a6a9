"""OpenCV. It answers a failure with None, and orders the channels blue, green, red."""

from __future__ import annotations

MODULE = "cv2"


def decode(path: str, encode: bool = False) -> object:
    import cv2
    import numpy

    # Not by the file's name, which old releases cannot open unless it is ASCII.
    image = cv2.imdecode(numpy.fromfile(path, "uint8"), cv2.IMREAD_COLOR)
    suffix = path[path.rindex(".") :]
    if image is None and hasattr(cv2, "haveImageWriter") and not cv2.haveImageWriter(suffix):
        return f"this build has no codec for {suffix}"
    if image is not None and encode:
        written, data = cv2.imencode(suffix, image)
        if not written:
            raise RuntimeError("cv2.imencode failed")
        image = cv2.imdecode(data, cv2.IMREAD_COLOR)
    if image is None:
        raise RuntimeError("cv2.imdecode returned None")
    return image[..., ::-1]


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {
    "cv2.imdecode": (decode, ("png", "jpeg")),
    "cv2.imencode": (round_trip, ("png",)),
}
