"""A wheel's tag asks for a newer glibc than the root has, so no installer takes the wheel there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelguard.actions.system import UseNewerSystem
from wheelguard.environment.distribution import Dist
from wheelguard.environment.platforms import glibc_of
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import fixes
from wheelguard.rules.hazard import Hazard, Identity, Risk, Scope
from wheelguard.text.prose import versioned


def find(dist: Dist, search: LibrarySearch, others: Sequence[Hazard]) -> Iterator[Hazard]:
    """Yield a hazard for such a wheel, unless one of the ``others`` makes it fail already."""
    if not dist.wheel or not isinstance(search, GlibcSearch) or not search.linux.is_root:
        return
    # Any other kind of tag, such as linux_x86_64, lets the wheel be installed with every glibc.
    if not all(tag.startswith("manylinux") for tag in dist.platforms):
        return
    oldest = glibc_of(dist.platforms)
    if oldest is None or not search.glibc or oldest <= search.glibc:
        return
    if any(hazard.risk is Risk.LIKELY for hazard in others):
        return

    wanted = f"glibc {oldest[0]}.{oldest[1]}"
    yield Hazard(
        rule="broken-install",
        risk=Risk.LIKELY,
        summary=f"{versioned(dist.name, dist.version)} is built for a newer C library",
        explanation=(
            f"The tag of {dist.wheel} asks for {wanted}, but the root has {search.linux.libc}. "
            "pip will not install the wheel there."
        ),
        distributions=(dist.name,),
        fixes=(
            UseNewerSystem((wanted,)),
            fixes.rebuild(dist, f"build the wheel for {search.linux.libc} or an older release"),
        ),
        identity=Identity(subjects=(dist.name, "tag")),
        scope=Scope.PROCESS,
    )
