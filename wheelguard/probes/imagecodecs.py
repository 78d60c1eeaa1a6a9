"""imagecodecs, which has an extension for each codec and loads it at its first use."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("imagecodecs",)

_CODECS = {"jpg": "jpeg8", "jp2": "jpeg2k"}
_DECODING = {"tiff": {"asrgb": True}}  # or palettes and planes come back as they are stored
_ENCODING: dict[str, dict[str, Any]] = {
    "jpeg8": {"level": 100},
    "webp": {"lossless": True, "method": 0},
}


def _require_loadable(codec: str) -> None:
    """Import a codec's extension if it is installed. A stub would hide a failure to load."""
    import importlib
    import importlib.util

    for name in (f"imagecodecs._{codec}", f"imagecodecs._{codec.rstrip('8')}"):
        if importlib.util.find_spec(name):
            importlib.import_module(name)


def decode(path: str, encode: bool = False) -> object:
    import imagecodecs

    suffix = path.rpartition(".")[2]
    codec = _CODECS.get(suffix, suffix)
    with open(path, "rb") as file:
        data = file.read()
    options = _DECODING.get(codec, {})
    try:
        read = _function(imagecodecs, f"{codec}_decode")
        image = read(data, **options)
        if encode:
            write = _function(imagecodecs, f"{codec}_encode")
            rgb = image[..., :3].copy()
            image = read(_encode(write, codec, rgb), **options)
    except ImportError:
        _require_loadable(codec)
        return f"this build has no {codec} codec"
    except NotImplementedError:
        return f"this release's {codec} codec does not implement that"
    if codec == "tiff":
        return image[..., :3]  # asrgb can add an alpha channel
    return image


def _function(package: object, name: str) -> Any:
    """Return a codec function. Raise ImportError if it is missing, as newer releases' stubs do."""
    function = getattr(package, name, None)
    if function is None:
        raise ImportError(name)
    return function


def _encode(write: Any, codec: str, image: object) -> object:
    try:
        return write(image, **_ENCODING.get(codec, {}))
    except TypeError:
        if codec != "webp":
            raise
        return write(image, level=-1)  # how releases before 2022 say lossless


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {
    "imagecodecs.decode": (decode, ("png", "jpeg", "webp", "tiff", "gif", "jpeg2000", "avif"))
}
PLAIN_PROBES = {"imagecodecs.encode": (round_trip, ("png", "jpeg", "webp", "tiff"))}
FORK_PROBES = {"imagecodecs.fork": (decode, ("png",))}
SNIPPETS = {"imagecodecs.decode": ("import imagecodecs", "imagecodecs.imread(data)")}
