"""Rasterio's GDAL and PROJ, with a compressed GeoTIFF in memory."""

from __future__ import annotations

PACKAGES = ("rasterio",)


def round_trip() -> tuple[object, object]:
    import numpy
    import rasterio
    from rasterio.io import MemoryFile

    pixels = numpy.arange(256, dtype="uint8").reshape(1, 16, 16)
    with MemoryFile() as memory:
        with memory.open(
            driver="GTiff",
            compress="deflate",
            width=16,
            height=16,
            count=1,
            dtype="uint8",
            crs="EPSG:4326",
            transform=rasterio.Affine(1, 0, 5, 0, -1, 50),
        ) as file:
            file.write(pixels)
        with memory.open() as file:
            total = int(file.read().sum())
            return (total, file.crs.to_epsg()), (sum(range(256)), 4326)


CALL_PROBES = {"rasterio.round-trip": round_trip}
