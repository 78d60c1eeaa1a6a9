"""Sum up each input of an analysis in a string that changes whenever the input does.

An input has one of these names:

- a path, for a file or its absence;
- ``dist:NAME``, for a distribution with its metadata and all its files, or its absence;
- ``module:TOP``, for whatever provides a top-level module;
- ``native:START``, for the native files whose names start alike;
- ``users:NAME``, for the distributions that require a distribution;
- ``all:``, for every distribution.
"""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site

_DIGEST_LENGTH = 32


def digest(value: object) -> str:
    """Return a short hash of plain data."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:_DIGEST_LENGTH]


def with_owners_for_files(inputs: Iterable[str], site: Site) -> set[str]:
    """Replace each distribution's files among some inputs with the one input that covers them."""
    names = set()
    for name in inputs:
        owner = site.owner(name)
        if owner and site.distributions.get(owner.name) is owner:
            names.add(f"dist:{owner.name}")
        else:
            names.add(name)
    return names


class SiteState:
    """The state of each input in a site.

    Create this before any file is read, so that a change during the analysis counts.
    """

    def __init__(self, site: Site, stamps: Mapping[str, str]) -> None:
        """Sum up every distribution. ``stamps`` has the stamps that have been taken already."""
        self._site = site
        self._digests: dict[str, str] = {}
        self._providers: dict[str, list[str]] = defaultdict(list)
        for name, dist in site.distributions.items():
            self._digests[name] = _digest_of_distribution(dist, site, stamps)
            for top in dist.top_names | dist.missing_top_names:
                self._providers[top].append(name)

    def of(self, name: str) -> str:
        """Return the state of an input."""
        kind, _, key = name.partition(":")
        if kind == "dist":
            return self._digests.get(key, "")
        if kind == "module":
            return self._of_distributions(self._providers.get(key, ()))
        if kind == "native":
            return self._of_distributions(
                dist.name for dist, _ in self._site.native_files_like(key)
            )
        if kind == "users":
            return self._of_dependents(key)
        if kind == "all":
            return digest(self._digests)
        return self._of_file(name)

    def _of_distributions(self, names: Iterable[str]) -> str:
        return "".join(self._digests[name] for name in dict.fromkeys(names))

    def _of_dependents(self, name: str) -> str:
        dist = self._site.distributions.get(name)
        if dist is None:
            return ""
        return self._of_distributions(dependent.name for dependent in self._site.dependents(dist))

    def _of_file(self, path: str) -> str:
        owner = self._site.owner(path)
        if owner is None:
            return self._site.stamp(path)
        # The digest is that of the first distribution with this name, which need not be the owner.
        return self._digests[owner.name] + self._site.stamp(path)


def _digest_of_distribution(dist: Dist, site: Site, known_stamps: Mapping[str, str]) -> str:
    file_stamps = []
    for file in dist.files:
        path = dist.place(file)
        file_stamps.append(known_stamps.get(path) or site.current_stamp(path))

    # The long lists are hashed as they are, because to format them would take far longer.
    lists = ["\0".join(texts) for texts in (dist.files, site.owned_paths(dist), file_stamps)]
    list_hashes = [hashlib.sha256(text.encode(errors="surrogatepass")).digest() for text in lists]
    state = {
        "name": dist.name,
        "version": dist.version,
        "root": dist.root,
        "requirements": dist.requirements,
        "platforms": sorted(dist.platforms),
        "overlaps": dist.overlaps,
        "import_folders": dist.import_folders,
        "missing_files": dist.missing_files,
        "leftovers": dist.leftovers,
        "origin": dist.origin,
        "places": dist.places,
        "files": list_hashes,
    }
    return digest(state)
