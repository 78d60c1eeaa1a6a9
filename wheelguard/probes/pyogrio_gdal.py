"""pyogrio's GDAL."""

from __future__ import annotations

PACKAGES = ("pyogrio",)


def read() -> tuple[object, object]:
    import pyogrio

    with open("wheelguard-pyogrio.geojson", "w") as file:
        file.write('{"type": "LineString", "coordinates": [[1, 2], [3, 4]]}')
    _feature_ids, bounds = pyogrio.read_bounds(file.name)
    return bounds.ravel().tolist(), [1, 2, 3, 4]


CALL_PROBES = {"pyogrio.read": read}
