"""Pillow."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("PIL",)
MODULE = "PIL.Image"

#: For each suffix, the plugin and the function of Pillow's core that a build may lack.
_READERS = {
    "png": ("Png", "zip_decoder"),
    "jpg": ("Jpeg", "jpeg_decoder"),
    "tiff": ("Tiff", "libtiff_decoder"),
    "jp2": ("Jpeg2K", "jpeg2k_decoder"),
    "webp": ("WebP", None),
    "avif": ("Avif", None),
    "bmp": ("Bmp", None),
    "gif": ("Gif", None),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 100, "subsampling": 0},
    "WEBP": {"lossless": True, "method": 0},
    "TIFF": {"compression": "tiff_adobe_deflate"},
}


def _has_decoder(plugin_name: str, core_function: str | None) -> bool:
    """Tell whether this build can read a format. Only the needed plugin is imported."""
    import importlib
    import importlib.util

    from PIL import Image

    module_name = f"PIL.{plugin_name}ImagePlugin"
    if not importlib.util.find_spec(module_name):
        return False
    plugin = importlib.import_module(module_name)
    if not getattr(plugin, "SUPPORTED", True):
        return False
    if core_function is None:
        return True
    core = vars(Image)["core"]  # Pillow's type hints do not export this name
    return hasattr(core, core_function)


def _why_unavailable(path: str) -> str:
    """Return why this build cannot read the file, or an empty string."""
    import importlib
    import importlib.util

    suffix = path.rpartition(".")[2]
    plugin_name, core_function = _READERS[suffix]
    if _has_decoder(plugin_name, core_function):
        return ""
    # A plugin is also unsupported when its extension fails to load. Report that as a failure.
    extension = f"PIL._{plugin_name.lower()}"
    if core_function is None and importlib.util.find_spec(extension):
        importlib.import_module(extension)
    return f"this build has no {plugin_name.upper()} decoder"


def _pixels(image: Any) -> object:
    if image.mode.startswith("I"):  # converting to RGB would clip the 16 bits
        return memoryview(image.convert("I").tobytes()).cast("i", (image.height, image.width))
    if image.mode not in ("RGB", "RGBA", "CMYK"):
        image = image.convert("RGBA")
    return memoryview(image.tobytes()).cast("B", (image.height, image.width, len(image.mode)))


def decode(path: str) -> object:
    from PIL import Image

    reason = _why_unavailable(path)
    if reason:
        return reason
    with Image.open(path) as image:
        image.load()
        return _pixels(image)


def round_trip(path: str) -> object:
    import io

    from PIL import Image

    reason = _why_unavailable(path)
    if reason:
        return reason
    file = io.BytesIO()
    with Image.open(path) as original:
        kind = str(original.format)
        original.convert("RGB").save(file, kind, **_OPTIONS.get(kind, {}))
    return _pixels(Image.open(file).convert("RGB"))


PROBES = {
    "PIL.Image.open": (decode, ("png", "jpeg", "webp", "tiff", "bmp", "gif", "jpeg2000", "avif"))
}
PLAIN_PROBES = {"PIL.Image.save": (round_trip, ("png", "jpeg", "webp", "tiff"))}
FORK_PROBES = {"PIL.Image.fork": (decode, ("png",))}
SNIPPETS = {"PIL.Image.open": ("import io, PIL.Image", "PIL.Image.open(io.BytesIO(data)).load()")}
