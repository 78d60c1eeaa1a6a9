"""A library that a package expects the system to have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class WantedLibrary:
    """A library, by the name under which it is asked for."""

    #: The name that the loader gets, such as ``libGL.so.1``.
    name: str
    #: It is asked for with ``find_library``, which takes any ``libmagic.so.N`` for ``libmagic.so``.
    is_any_version: bool = False

    @classmethod
    def any_version(cls, short_name: str) -> WantedLibrary:
        """Return what ``ctypes.util.find_library(short_name)`` asks for."""
        return cls(f"lib{short_name}.so", is_any_version=True)

    def __str__(self) -> str:
        return self.name
