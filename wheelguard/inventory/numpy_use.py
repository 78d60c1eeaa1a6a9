"""Read from an object's string constants which releases of NumPy it can work with."""

from __future__ import annotations

import re
from dataclasses import dataclass

from wheelguard.inventory.string_constants import StringConstants

#: The end of the message with which an extension refuses a NumPy that is too old.
_OLDEST_RELEASE = re.compile(rb"\(NumPy (\d+)\.(\d+)\) but the running")
#: pybind11's signature of a function that returns an array or a sparse matrix. A type with a shape,
#: such as ``numpy.ndarray[numpy.float64[m, 1]]``, is Eigen's, and gets its item size from C++.
_RETURNS_ARRAY = re.compile(
    rb"\) -> (?:array\0|[^\0\n]{0,200}?(?:numpy\.ndarray(?!\[[\w.]+\[)|scipy\.sparse\.cs[cr]_))"
)


@dataclass(frozen=True)
class NumpyUse:
    """How an object uses NumPy's C API. An object that does not use it has the defaults."""

    #: The object checks the release of NumPy, and refuses NumPy 2.
    refuses_2: bool = False
    #: The object accepts NumPy 2, but reads its data types with the layout of NumPy 1.
    misreads_2: bool = False
    #: Such an object also returns arrays whose strides may come from a data type's item size.
    returns_arrays: bool = False
    #: The oldest NumPy that the object runs on, if the object names a version.
    oldest: tuple[int, int] | None = None


def read_numpy_use(constants: StringConstants) -> NumpyUse:
    """Recognise NumPy's own headers, and the bindings that have a copy of NumPy's structures."""
    if not constants.contains(b"numpy"):
        return NumpyUse()
    has_headers = constants.contains(b"module compiled against ABI version")
    if not has_headers and not constants.contains(b"_ARRAY_API"):
        return NumpyUse(refuses_2=_checks_sizes_of_numpy_1(constants))

    refuses_2 = has_headers and _imports_only_numpy_1(constants)
    if constants.contains(b"pybind11 numpy support"):
        if constants.contains(b"built with PYBIND11_NUMPY_1_ONLY"):
            refuses_2 = True
        misreads_2 = _is_old_pybind11(constants)
    elif has_headers:
        # NumPy's headers check the ABI version, so such an object either works or refuses.
        misreads_2 = False
    else:
        misreads_2 = _takes_old_api_unchecked(constants)

    return NumpyUse(
        refuses_2=refuses_2,
        misreads_2=misreads_2,
        returns_arrays=misreads_2 and constants.has_match(_RETURNS_ARRAY),
        oldest=_oldest_release(constants) if has_headers else None,
    )


def _checks_sizes_of_numpy_1(constants: StringConstants) -> bool:
    """Tell whether a Cython module imports NumPy 1's types, though it calls no function of NumPy.

    Such a module refuses NumPy 2, whose ``dtype`` is smaller.
    """
    # NumPy's declarations for Cython bring this message, and NumPy 2's name ``numpy._core`` in it.
    if not constants.contains(b"numpy.core.multiarray failed to import"):
        return False
    if constants.contains(b"numpy._core"):
        return False
    return constants.contains(b"flatiter\0") and constants.contains(b" size changed, may indicate")


def _imports_only_numpy_1(constants: StringConstants) -> bool:
    """Tell whether an object that has NumPy's headers names only the modules of NumPy 1."""
    old_modules = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray")
    # An extension that builds the module's name at run time may support NumPy 1 and 2.
    if not any(constants.contains(module) for module in old_modules):
        return False
    return not constants.contains(b"numpy._core._multiarray_umath")


def _takes_old_api_unchecked(constants: StringConstants) -> bool:
    """Tell whether an object without NumPy's headers knows only the module of NumPy 1.

    NumPy 2 still offers its API under the old name, to code that checks no version.
    """
    if constants.contains(b"numpy._core"):
        return False
    return constants.contains(b"numpy.core.multiarray")


def _is_old_pybind11(constants: StringConstants) -> bool:
    """Tell whether pybind11 is older than 2.12, the first release that knows NumPy 2's layout."""
    if not constants.contains(b"NumpyVersion"):
        return True
    # Snapshots before 2.12 already ask for the version. NumPy 2's name of the boolean type came
    # in the same commit as its layout.
    return constants.contains(b"numpy.bool_\0") and not constants.contains(b"numpy.bool\0")


def _oldest_release(constants: StringConstants) -> tuple[int, int] | None:
    match = _OLDEST_RELEASE.search(constants.excerpt(b"against NumPy C-API"))
    if match is None:
        return None
    return int(match[1]), int(match[2])
