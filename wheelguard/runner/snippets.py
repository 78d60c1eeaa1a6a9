"""A few lines of Python that do what a built-in probe does, for a user to paste."""

from __future__ import annotations

import io
import textwrap

from PIL import Image

from wheelguard.runner.registry import one_liner

_FORMATS = ("png", "jpeg", "webp", "tiff")


def snippet(probe: str) -> str | None:
    """For a probe's full name, such as ``cv2.imdecode:png-alpha``. They hold a tiny image."""
    name, _, sample = probe.partition(":")
    line, kind = one_liner(name), sample.partition("-")[0]
    if line is None or kind not in _FORMATS:
        return line and f"{line}\n" if "data" not in (line or "") else None
    file = io.BytesIO()
    Image.new("RGB", (2, 2), "teal").save(file, kind, optimize=True)
    rows = "".join(f'    "{row}"\n' for row in textwrap.wrap(file.getvalue().hex(), 76))
    return f"data = bytes.fromhex(  # a {kind.upper()} image\n{rows})\n{line}\n"
