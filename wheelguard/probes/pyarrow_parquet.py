"""PyArrow's Parquet files, with each usual compression that the build has."""

from __future__ import annotations

PACKAGES = ("pyarrow",)


def parquet() -> tuple[object, object]:
    import pyarrow
    import pyarrow.parquet

    # A table that is made from Python's values would import pandas.
    buffer = pyarrow.py_buffer(bytes(range(256)))
    column = pyarrow.Array.from_buffers(pyarrow.uint8(), 256, [None, buffer])
    table = pyarrow.Table.from_arrays([column], ["n"])

    results = []
    for codec in ("gzip", "snappy", "zstd"):
        if not pyarrow.Codec.is_available(codec):
            continue
        file = pyarrow.BufferOutputStream()
        pyarrow.parquet.write_table(table, file, compression=codec)
        copy = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(file.getvalue())).read()
        results.append(copy.column("n").to_pylist())
    return results, [list(range(256))] * len(results)


CALL_PROBES = {"pyarrow.parquet": parquet}
