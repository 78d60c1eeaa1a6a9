"""PyMuPDF. Its pixels stay in the file's colour space, since converting them applies profiles."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("pymupdf", "fitz")


def _pixmap(data: bytes) -> Any:
    """Decode an image. Return None for the unrelated package that is also called fitz."""
    import sys

    for name in PACKAGES:
        module = sys.modules.get(name)
        if module is not None and hasattr(module, "Pixmap"):
            return module.Pixmap(data)
    return None


def decode(path: str, encode: bool = False) -> object:
    with open(path, "rb") as file:
        data = file.read()
    try:
        pixmap = _pixmap(data)
    except Exception as error:
        if any(text in str(error) for text in ("unknown image file format", "support disabled")):
            return f"this MuPDF cannot read the file: {error}"
        raise
    if pixmap is None:
        return "this module is not PyMuPDF"
    if encode:
        # Older releases have only the name getPNGData.
        png = pixmap.tobytes() if hasattr(pixmap, "tobytes") else pixmap.getPNGData()
        pixmap = _pixmap(png)
    return memoryview(pixmap.samples).cast("B", (pixmap.height, pixmap.width, pixmap.n))


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {"pymupdf.Pixmap": (decode, ("png", "jpeg", "tiff", "bmp", "gif", "jpeg2000"))}
PLAIN_PROBES = {"pymupdf.Pixmap.tobytes": (round_trip, ("png",))}
FORK_PROBES = {"pymupdf.fork": (decode, ("png",))}
SNIPPETS = {"pymupdf.Pixmap": ("import fitz", "fitz.Pixmap(data)")}
