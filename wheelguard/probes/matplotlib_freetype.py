"""Matplotlib's FreeType. The font manager is not used, because it writes a cache."""

from __future__ import annotations

PACKAGES = ("matplotlib",)


def font() -> tuple[object, object]:
    import os

    import matplotlib
    from matplotlib import ft2font

    path = os.path.join(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    if not os.path.isfile(path):
        raise NotImplementedError("this build has no fonts of its own")
    face = ft2font.FT2Font(path)
    has_letter = face.get_char_index(ord("A")) > 0
    return (face.family_name, has_letter), ("DejaVu Sans", True)


CALL_PROBES = {"matplotlib.font": font}
