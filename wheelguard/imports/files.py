"""Decide which native files a call of ``dlopen`` means, from the texts in its argument."""

from __future__ import annotations

import fnmatch
import re

from wheelguard.sources.distribution import Dist, is_native
from wheelguard.sources.site import Site


def files_named(texts: set[str], dist: Dist, site: Site) -> list[str]:
    """Paths in the site, or else the name of a system library; nothing if it cannot be told."""
    words = {part for text in texts if len(text) < 256 for part in text.split("/")}
    whole = {word for word in words if is_native(word) and not re.search(r"[*{%]|^\.", word)}
    patterns = [word for word in words if "*" in word and ".so" in word]
    stems = {re.split(r"[.*{%]", word)[0].rstrip("-") for word in words - whole} - {"", "lib"}

    def is_whole(file: str) -> bool:
        return _base(file) in whole

    def has_stem(file: str) -> bool:
        stem = re.split(r"\.|-[0-9a-f]{8}", _base(file))[0]
        return stem in stems or stem.removeprefix("lib") in stems

    def fits_pattern(file: str) -> bool:
        in_folder = _base(file.rpartition("/")[0]) in words
        return any(
            (in_folder or len(pattern.partition("*")[0]) > 3)
            and fnmatch.fnmatch(_base(file), pattern)
            for pattern in patterns
        )

    for test, dists in (
        (is_whole, [dist]),
        (fits_pattern, [dist]),
        (has_stem, [dist]),
        (is_whole, site.distributions.values()),
        (
            fits_pattern,
            [each for each in site.distributions.values() if each.name in dist.requires],
        ),
    ):
        if found := [site.path(d, file) for d in dists for file in d.native_files if test(file)]:
            return found
    return sorted(whole)[:1] if len(whole) == 1 else []


def _base(file: str) -> str:
    return file.rpartition("/")[2]
