"""Fiona's GDAL and PROJ."""

from __future__ import annotations

PACKAGES = ("fiona",)


def transform() -> tuple[object, object]:
    from fiona.transform import transform

    xs, _ = transform("EPSG:4326", "EPSG:3857", [180], [0])
    return round(xs[0]), 20_037_508  # half of the equator, in metres


CALL_PROBES = {"fiona.transform": transform}
