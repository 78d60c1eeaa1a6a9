"""Shapely's GEOS."""

from __future__ import annotations

PACKAGES = ("shapely",)


def intersection() -> tuple[object, object]:
    from shapely import wkt
    from shapely.geometry import box

    triangle = wkt.loads("POLYGON ((0 0, 4 0, 0 4, 0 0))")
    square = box(0, 0, 3, 3)
    return triangle.intersection(square).area, 7.0


CALL_PROBES = {"shapely.intersection": intersection}
