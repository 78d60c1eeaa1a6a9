"""Numba's compiler, which runs on LLVM."""

from __future__ import annotations

PACKAGES = ("numba",)


def jit() -> tuple[object, object]:
    import numba

    def formula(number: int) -> int:
        return number * number + 1

    # Old releases look the function's module up, and a probe's file is not run as a module.
    formula.__module__ = "builtins"
    compiled = numba.njit("int64(int64)")(formula)
    return compiled(6), 37


CALL_PROBES = {"numba.jit": jit}
