"""PyTables's HDF5, with its zlib filter."""

from __future__ import annotations

PACKAGES = ("tables",)


def round_trip() -> tuple[object, object]:
    import numpy
    import tables

    with tables.open_file("wheelguard-tables.h5", "w") as file:
        filters = tables.Filters(complevel=5, complib="zlib")
        file.create_carray("/", "n", obj=numpy.arange(500), filters=filters)
    with tables.open_file("wheelguard-tables.h5") as file:
        return file.root.n[:].tolist(), list(range(500))


CALL_PROBES = {"tables.round-trip": round_trip}
