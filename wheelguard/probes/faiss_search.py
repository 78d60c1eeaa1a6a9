"""Faiss's search, which uses OpenMP and BLAS."""

from __future__ import annotations

PACKAGES = ("faiss",)


def search() -> tuple[object, object]:
    import faiss
    import numpy

    points = numpy.eye(32, dtype="float32")
    index = faiss.IndexFlatL2(32)
    index.add(points)
    _distances, nearest = index.search(points, 1)
    return nearest[:, 0].tolist(), list(range(32))  # each point is nearest to itself


CALL_PROBES = {"faiss.search": search}
