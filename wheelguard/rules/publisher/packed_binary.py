"""A library is packed, so its contents could not be inspected."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.rules import fixes
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text import shells
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find packed files, with one hazard for all of them."""
    packed = [file for file in view.files if file.native.packed]
    if not packed:
        return
    explanation = (
        f"UPX has compressed {listing([file.label for file in packed])}. The dependencies and "
        "exports could be read, but hidden static libraries are missing from the inventory."
    )
    paths = [fixes.path(file) for file in packed]
    unpack = shells.command(["upx", "-d", *paths], view.dist.system)
    yield Hazard(
        rule="packed-binary",
        risk=Risk.POSSIBLE,
        summary=f"{view.dist.name} ships packed code",
        explanation=explanation,
        distributions=(view.dist.name,),
        fixes=(fixes.rebuild(view.dist, "build without UPX, or unpack the code", [unpack]),),
    )
