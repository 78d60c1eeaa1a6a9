"""Pillow."""

from __future__ import annotations

MODULE = "PIL.Image"


def decode(path: str, encode: bool = False) -> object:
    import io

    from PIL import Image

    with Image.open(path) as original:
        codec = {"PNG": "zip", "JPEG": "jpeg"}[str(original.format)]
        if not hasattr(vars(Image)["core"], codec + "_decoder"):
            return f"this build has no {original.format} decoder"
        image = original.convert("RGB")
    if encode:
        file = io.BytesIO()
        image.save(file, original.format)
        image = Image.open(file).convert("RGB")
    return memoryview(image.tobytes()).cast("B", (image.height, image.width, 3))


def round_trip(path: str) -> object:
    return decode(path, encode=True)


PROBES = {
    "PIL.Image.open": (decode, ("png", "jpeg")),
    "PIL.Image.save": (round_trip, ("png",)),
}
