"""Read the table of Debian's libraries, which ``tools/debian_packages.py`` writes."""

from __future__ import annotations

import functools
from pathlib import Path

FILE = Path(__file__).with_name("debian_packages.txt")
#: The releases that the table has, with their codenames, in the order of its entries.
RELEASES = {"12": "bookworm", "13": "trixie"}


def packages_by_version(stem: str, release: str) -> dict[str, str]:
    """Map the versions of a library in one release to their packages.

    The stem of ``libGL.so.1`` is ``libGL``, and its version is ``1``. The version of ``libGL.so``
    is empty.
    """
    column = list(RELEASES).index(release)
    packages = {}
    for entry in _entries().get(stem, "").split():
        version, _, names = entry.partition("=")
        package = names.split(",")[column] if "," in names else names
        if package:
            packages[version] = package
    return packages


@functools.cache
def _entries() -> dict[str, str]:
    """Map each stem to the rest of its line. Only the lines that are asked for get parsed."""
    entries = {}
    for line in FILE.read_text("ascii").splitlines():
        if not line.startswith("#"):
            stem, _, rest = line.partition(" ")
            entries[stem] = rest
    return entries
