"""DuckDB's SQL engine, with a C++ exception on the way."""

from __future__ import annotations

PACKAGES = ("duckdb",)


def query() -> tuple[object, object]:
    import contextlib

    import duckdb

    connection = duckdb.connect(":memory:")
    with contextlib.suppress(Exception):  # this makes DuckDB throw and catch in C++
        connection.execute("select * from absent")
    rows = connection.execute("select sum(n) from range(1000) t(n) where n % 2 = 1").fetchall()
    connection.close()
    return rows, [(250_000,)]


CALL_PROBES = {"duckdb.query": query}
