"""The build settings of an object that can affect other objects in the process."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.binary.native_file import NativeFile
from wheelguard.inventory.numpy_use import NumpyUse, read_numpy_use
from wheelguard.inventory.string_constants import StringConstants

#: By machine, the code of the constructor that ``-ffast-math`` links in: it sets the bits for
#: flush-to-zero in MXCSR, or in FPCR.
_FAST_MATH = {
    "x86_64": re.compile(rb"\x0f\xae.{1,16}?\x40\x80\x00\x00.{0,8}?\x0f\xae", re.DOTALL),
    "aarch64": re.compile(rb"[\x00-\x1f]\x20\xa0[\x52\xd2][\x00-\x1f]\x44\x1b\xd5", re.DOTALL),
}
#: So much of each constructor is searched for that code.
_CONSTRUCTOR_SIZE = 40
_REGISTRY_PREFIXES = (b"__pybind11_internals_", b"__nb_internals_")
_REGISTRY_KEY = re.compile(rb"__(?:pybind11|nb)_internals_[\w%]*")


@dataclass(frozen=True)
class Traits:
    """The build settings of one object. For a packed file, all fields have their defaults."""

    #: Loading the object makes the whole thread flush subnormal numbers to zero.
    fast_math: bool = False
    #: The key under which pybind11 or nanobind shares its types with other extensions.
    registry: str | None = None
    numpy: NumpyUse = field(default_factory=NumpyUse)


def read_traits(native: NativeFile, image: MemoryImage) -> Traits:
    """Read the traits from the constructors and the string constants."""
    if native.packed:
        return Traits()
    fast_math = _has_fast_math(native, image)
    # Registries and NumPy's API use capsules, and Cython's check of a type can warn. This test
    # spares most libraries the searches below.
    if not any(native.any_symbol_contains(name) for name in ("PyCapsule_", "PyErr_WarnEx")):
        return Traits(fast_math=fast_math)
    constants = StringConstants(image.data, native.constants)
    return Traits(
        fast_math=fast_math,
        registry=_registry_key(constants),
        numpy=read_numpy_use(constants),
    )


def _has_fast_math(native: NativeFile, image: MemoryImage) -> bool:
    pattern = _FAST_MATH.get(image.architecture)
    if pattern is None:
        return False
    for offset in native.constructors:
        code = image.data[offset : offset + _CONSTRUCTOR_SIZE]
        if pattern.search(code):
            return True
    return False


def _registry_key(constants: StringConstants) -> str | None:
    for prefix in _REGISTRY_PREFIXES:
        match = _REGISTRY_KEY.match(constants.excerpt(prefix))
        if match:
            return match[0].decode()
    return None
