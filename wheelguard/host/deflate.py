"""The fastest module on this machine that has the interface of :mod:`zlib`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zlib
else:
    try:
        from isal import isal_zlib as zlib
    except ImportError:  # isal has no wheels for some machines
        import zlib

__all__ = ["zlib"]
