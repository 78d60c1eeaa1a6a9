"""The standard library's zlib, which any package can disturb. It runs after every order."""

from __future__ import annotations

PACKAGES = ()


def round_trip(path: str) -> object:
    try:
        import zlib
    except ModuleNotFoundError:
        return "this Python was built without zlib"

    with open(path, "rb") as file:
        data = zlib.decompress(file.read())
    for level in (1, 6, 9):
        packer = zlib.compressobj(level)
        packed = packer.compress(data) + packer.flush()
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(packed) + unpacker.flush()
    return data


PROBES = {"zlib.round-trip": (round_trip, ("zlib",))}
SNIPPETS = {
    "zlib.round-trip": (
        "import zlib",
        'assert zlib.decompress(zlib.compress(b"x" * 1000)) == b"x" * 1000',
    )
}
