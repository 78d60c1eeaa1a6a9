"""pygit2's libgit2."""

from __future__ import annotations

PACKAGES = ("pygit2",)


def hash() -> tuple[object, object]:
    import pygit2

    return str(pygit2.hash(b""))[:12], "e69de29bb2d1"  # Git's id of an empty file


CALL_PROBES = {"pygit2.hash": hash}
