"""Sum up each input of an analysis in a string that changes whenever the input does.

An input has one of these names:

- a path, for a file or its absence;
- ``dist:NAME``, for a distribution with its metadata and all its files, or its absence;
- ``module:TOP``, for whatever provides a top-level module;
- ``native:START``, for the native files whose names start alike;
- ``all:``, for every distribution.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from wheelguard.environment.site import Site
from wheelguard.host.cache import stamp


def digest(value: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]


class SiteState:
    """Create it before any file is read, so that a change during the analysis counts."""

    def __init__(self, site: Site, stamps: Mapping[str, str]) -> None:
        """``stamps`` are those that have been taken already."""
        self._site = site
        self._dists: dict[str, str] = {}
        self._providers: dict[str, list[str]] = defaultdict(list)
        for name, dist in site.distributions.items():
            about = dist.version, dist.root, dist.requirements, sorted(dist.platforms)
            files = "".join(stamps.get(path) or stamp(path) for path in map(dist.place, dist.files))
            rest = dist.overlaps, dist.import_folders, dist.places, "\0".join(dist.files)
            self._dists[name] = digest((name, about, rest, files))
            for top in dist.top_names:
                self._providers[top].append(name)

    def of(self, name: str) -> str:
        """Return the state of an input."""
        kind, _, key = name.partition(":")
        if kind == "dist":
            return self._dists.get(key, "")
        if kind == "module":
            return self._joined(self._providers.get(key, ()))
        if kind == "native":
            return self._joined(dist.name for dist, _ in self._site.native_files_like(key))
        if kind == "users":
            dist = self._site.distributions.get(key)
            return self._joined(each.name for each in self._site.dependents(dist)) if dist else ""
        if kind == "all":
            return digest(self._dists)
        owner = self._site.owner(name)
        return self._dists[owner.name] if owner else self._site.stamp(name)

    def _joined(self, names: Iterable[str]) -> str:
        return "".join(map(self._dists.__getitem__, dict.fromkeys(names)))
