"""Polars's Parquet files."""

from __future__ import annotations

PACKAGES = ("polars",)


def parquet() -> tuple[object, object]:
    import io

    import polars

    file = io.BytesIO()
    polars.DataFrame({"n": list(range(100))}).write_parquet(file)
    table = polars.read_parquet(io.BytesIO(file.getvalue()))
    return table["n"].sum(), sum(range(100))


CALL_PROBES = {"polars.parquet": parquet}
