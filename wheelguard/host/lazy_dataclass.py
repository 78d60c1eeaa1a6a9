"""A ``dataclass`` whose methods are generated when they are first called.

The standard decorator compiles up to six methods for each class as its module is imported. A scan
imports over 200 dataclasses and calls few of their methods, so that was a quarter of its start-up.

The fields and the methods are those of the standard library, with one difference: only mypy
enforces ``frozen``. So a subclass of such a class must use this decorator too, and the public
records in ``wheelguard.model`` do not use it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["dataclass"]

#: The options with which the standard decorator generates each method.
_OPTIONS = {
    "__init__": {"init": True},
    "__repr__": {"repr": True},
    "__eq__": {"eq": True},
    "__hash__": {"unsafe_hash": True},
}


def _dataclass(
    cls: type | None = None, *, frozen: bool = False, eq: bool = True, kw_only: bool = False
) -> Any:
    def decorate(cls: type) -> type:
        _apply_standard_decorator(cls, {"kw_only": kw_only})
        methods: dict[str, object] = {
            "__init__": _placeholder(cls, "__init__"),
            "__repr__": _placeholder(cls, "__repr__"),
        }
        if eq:
            methods["__eq__"] = _placeholder(cls, "__eq__")
            methods["__hash__"] = _placeholder(cls, "__hash__") if frozen else None
        for name, method in methods.items():
            if name not in vars(cls):  # a method that the class defines itself stays
                setattr(cls, name, method)
        return cls

    return decorate if cls is None else decorate(cls)


def _placeholder(cls: type, name: str) -> Callable[..., Any]:
    """Return a method that puts the real one in its place. Two threads may both do so."""

    def generate_and_call(self: object, /, *arguments: object, **keywords: object) -> Any:
        # An empty subclass has the same fields, so its method serves the class too. With a foreign
        # module, it is not taken for one of wheelguard's records while it exists.
        namespace = {"__module__": "dataclasses", "__doc__": "A source of methods."}
        subclass = type(cls.__name__, (cls,), namespace)
        _apply_standard_decorator(subclass, _OPTIONS[name])
        method = getattr(subclass, name)
        setattr(cls, name, method)
        return method(self, *arguments, **keywords)

    return generate_and_call


def _apply_standard_decorator(cls: type, wanted: dict[str, bool]) -> None:
    """Make a dataclass that has only the wanted methods."""
    options = {"init": False, "repr": False, "eq": False, **wanted}
    # Below a standard frozen dataclass, every class has to be really frozen.
    inherited = getattr(cls, "__dataclass_params__", None)
    if inherited is not None and inherited.frozen:
        options["frozen"] = True
    dataclasses.dataclass(**options)(cls)


if TYPE_CHECKING:
    from dataclasses import dataclass
else:
    dataclass = _dataclass
