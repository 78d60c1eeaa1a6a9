"""pygame and pygame-ce, which decode with SDL_image. None of this needs a display."""

from __future__ import annotations

PACKAGES = ("pygame",)

#: What SDL_image says of a format or a variant that it was built without.
_REFUSALS = ("Unsupported image format", "images are not supported")


def decode(path: str) -> object:
    import pygame

    if not pygame.image.get_extended():
        import importlib
        import importlib.util

        # pygame ignores an extension that fails to load. Report that as a failure.
        if importlib.util.find_spec("pygame.imageext"):
            importlib.import_module("pygame.imageext")
        return "this build has no SDL_image"
    try:
        surface = pygame.image.load(path)
    except pygame.error as error:
        if any(text in str(error) for text in _REFUSALS) or _lacks_library(str(error)):
            return f"SDL_image cannot read the file: {error}"
        raise
    if path.endswith(".jpg") and surface.get_bitsize() == 32:
        return "SDL_image takes the inks of a CMYK JPEG for colours"
    # Older releases have only the name tostring.
    as_bytes = getattr(pygame.image, "tobytes", None) or pygame.image.tostring
    width, height = surface.get_size()
    return memoryview(as_bytes(surface, "RGB")).cast("B", (height, width, 3))


def _lacks_library(message: str) -> bool:
    """Tell whether SDL_image failed to find one of the host's codec libraries."""
    return message.startswith("Failed loading") and "No such file" in message


def round_trip(path: str) -> object:
    import os
    import tempfile

    import pygame

    original = decode(path)
    if isinstance(original, str):  # the reason why the format is unavailable
        return original
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        copy = os.path.join(folder, os.path.basename(path))
        pygame.image.save(pygame.image.load(path), copy)
        return decode(copy)


PROBES = {"pygame.image.load": (decode, ("png", "jpeg", "webp", "tiff", "bmp", "gif"))}
PLAIN_PROBES = {"pygame.image.save": (round_trip, ("png",))}
FORK_PROBES = {"pygame.fork": (decode, ("png",))}
SNIPPETS = {"pygame.image.load": ("import io, pygame", "pygame.image.load(io.BytesIO(data))")}
