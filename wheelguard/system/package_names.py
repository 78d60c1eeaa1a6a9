"""Name the system package that has a library."""

from __future__ import annotations

from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary


def installable_names(library: WantedLibrary, release: OsRelease, machine: str) -> dict[str, str]:
    """Map ``apt``, ``dnf`` and ``apk`` to the name that installs a library, where that is known."""
    return {}


def can_supply(library: WantedLibrary, release: OsRelease) -> bool:
    """Tell whether a distribution is known to have a package with a library."""
    return False
