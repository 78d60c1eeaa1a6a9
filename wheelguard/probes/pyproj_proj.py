"""pyproj's PROJ, with its database."""

from __future__ import annotations

PACKAGES = ("pyproj",)


def transform() -> tuple[object, object]:
    import pyproj

    transformer = pyproj.Transformer.from_crs(4326, 3857, always_xy=True)
    x, y = transformer.transform(180, 0)
    return (round(x), round(y)), (20_037_508, 0)  # half of the equator, in metres


CALL_PROBES = {"pyproj.transform": transform}
