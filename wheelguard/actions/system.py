"""The fixes that change the system on which the packages run."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.actions.action import Cost, FixAction
from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class InstallSystemPackage(FixAction):
    """Install libraries with the system's own package manager."""

    kind = "system-package"
    cost = Cost.INSTALLS_A_SYSTEM_PACKAGE

    libraries: tuple[WantedLibrary, ...]
    release: OsRelease
    #: As ``uname -m`` names it.
    machine: str

    def advice(self) -> str:
        names = [library.name for library in self.libraries]
        return f"install {listing(names)} with the system's package manager"


@dataclass(frozen=True)
class UseNewerSystem(FixAction):
    """Move to a system with a newer release of a library."""

    kind = "environment"
    cost = Cost.CHANGES_A_SETTING

    library: str

    def advice(self) -> str:
        return f"use a system with a newer {self.library}"
