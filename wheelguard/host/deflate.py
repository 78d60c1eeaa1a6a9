"""The fastest module on this machine that has the interface of :mod:`zlib`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import zlib as fast_zlib
else:
    try:
        from isal import isal_zlib as fast_zlib
    except ImportError:  # isal has no wheels for some machines
        import zlib as fast_zlib

__all__ = ["fast_zlib"]
