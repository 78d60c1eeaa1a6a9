"""SciPy's own copy of BLAS and LAPACK."""

from __future__ import annotations

PACKAGES = ("scipy",)


def eigenvalues() -> tuple[object, object]:
    import scipy.linalg

    values = scipy.linalg.eigvalsh([[2.0, 1.0], [1.0, 2.0]])
    return [round(float(value), 9) for value in values], [1.0, 3.0]


CALL_PROBES = {"scipy.eigenvalues": eigenvalues}
