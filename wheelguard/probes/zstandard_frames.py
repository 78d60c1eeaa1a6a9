"""python-zstandard's zstd."""

from __future__ import annotations

PACKAGES = ("zstandard",)


def round_trip() -> tuple[object, object]:
    import zstandard

    data = bytes(range(256)) * 400
    packed = zstandard.ZstdCompressor().compress(data)
    return zstandard.ZstdDecompressor().decompress(packed), data


CALL_PROBES = {"zstandard.round-trip": round_trip}
