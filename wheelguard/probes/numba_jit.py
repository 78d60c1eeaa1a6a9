"""Numba's compiler, which runs on LLVM."""

from __future__ import annotations

PACKAGES = ("numba",)


def jit() -> tuple[object, object]:
    import numba

    compiled = numba.njit("int64(int64)")(lambda number: number * number + 1)
    return compiled(6), 37


CALL_PROBES = {"numba.jit": jit}
