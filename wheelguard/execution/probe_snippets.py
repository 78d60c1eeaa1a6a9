"""A few lines of Python that do what a built-in probe does, for a user to paste."""

from __future__ import annotations

import io
import textwrap

from PIL import Image

from wheelguard.execution.probe_registry import snippet_of

_IMAGE_FORMATS = ("png", "jpeg", "webp", "tiff")
_HEX_DIGITS_PER_LINE = 76


def snippet(probe: str) -> str | None:
    """Return the code for a probe's full name, such as ``cv2.imdecode:png-alpha``.

    Code that decodes an image starts with the bytes of a tiny image in the sample's format.
    """
    name, _, sample_name = probe.partition(":")
    code = snippet_of(name)
    if code is None:
        return None
    if "data" not in code:
        return f"{code}\n"

    image_format = sample_name.partition("-")[0]
    if image_format not in _IMAGE_FORMATS:
        return None
    return f"{_data_assignment(image_format)}\n{code}\n"


def _data_assignment(image_format: str) -> str:
    """Return the statement that assigns a tiny image to ``data``."""
    file = io.BytesIO()
    Image.new("RGB", (2, 2), "teal").save(file, image_format, optimize=True)

    lines = [f"data = bytes.fromhex(  # a {image_format.upper()} image"]
    for digits in textwrap.wrap(file.getvalue().hex(), _HEX_DIGITS_PER_LINE):
        lines.append(f'    "{digits}"')
    lines.append(")")
    return "\n".join(lines)
