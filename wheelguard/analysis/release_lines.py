"""The releases of one package in one direction from the installed one, the nearest first."""

from __future__ import annotations

from collections.abc import Callable

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelguard.install.release_index import Release, Resolution

#: Gives the highest or the lowest release of a package within some bounds.
FindRelease = Callable[[str, str, Resolution], Release | None]


class ReleaseLine:
    """The releases beyond an installed version that are within some bounds.

    uv cannot list releases, so each one costs a question, and is asked for only when needed.
    """

    def __init__(
        self, find: FindRelease, name: str, start: Version, *, is_up: bool, bounds: SpecifierSet
    ) -> None:
        self.name = name
        self.start = start
        self.is_up = is_up
        self._find = find
        self._bounds = bounds

    def after(self, version: Version) -> Release | None:
        """Return the next release that is further from the start than a version."""
        return self.nearest(self._beyond(version))

    def nearest(self, bounds: str = "") -> Release | None:
        """Return the nearest release that is also within further bounds."""
        return self._end(bounds, "lowest" if self.is_up else "highest")

    def furthest(self, bounds: str = "") -> Release | None:
        """Return the furthest release that is also within further bounds."""
        return self._end(bounds, "highest" if self.is_up else "lowest")

    def highest(self, bounds: str) -> Release | None:
        """Return the newest release that is also within further bounds."""
        return self._end(bounds, "highest")

    def first(self, count: int) -> list[Release]:
        """List the nearest releases. There may be fewer."""
        releases: list[Release] = []
        release = self.nearest()
        while release:
            releases.append(release)
            if len(releases) == count:
                break
            release = self.after(release.version)
        return releases

    def between(self, near: Version, far: Version) -> list[Release]:
        """List the releases between two versions, without those two."""
        releases = []
        release = self.after(near)
        while release and self.is_nearer(release.version, far):
            releases.append(release)
            release = self.after(release.version)
        return releases

    def is_nearer(self, version: Version, other: Version) -> bool:
        """Say whether a version comes before another on the line."""
        return version < other if self.is_up else version > other

    def _beyond(self, version: Version) -> str:
        # A plain > would leave out the post-releases. No bound may have a local version.
        if self.is_up:
            return f">={version.public},!={version.public}"
        return f"<{version.public}"

    def _end(self, bounds: str, resolution: Resolution) -> Release | None:
        specifier = self._bounds & self._beyond(self.start) & bounds
        return self._find(self.name, str(specifier), resolution)
