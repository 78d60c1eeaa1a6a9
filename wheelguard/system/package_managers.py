"""The commands with which a distribution installs a library, or finds its package."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.escapes import shell_word


@dataclass(frozen=True)
class PackageManager:
    """How one package manager is called."""

    #: The key in ``installable_names``.
    name: str
    #: The words of ``ID`` and ``ID_LIKE`` in ``os-release`` that stand for this manager.
    families: tuple[str, ...]
    install_command: str
    search_command: str
    #: Goes before a library's name in a search. With it, no name can be taken for an option.
    search_prefix: str
    #: Stands for any version at the end of a name in a search.
    search_wildcard: str = "*"
    #: An image has no lists of packages until this has run.
    update_command: str = ""

    def install_lines(self, names: Sequence[str]) -> list[str]:
        """Return the lines that install some packages. The last line has all the names."""
        words = " ".join(shell_word(name) for name in names)
        lines = [self.update_command] if self.update_command else []
        return [*lines, f"{self.install_command} {words}"]

    def search_line(self, library: WantedLibrary) -> str:
        """Return the line that finds the package of a library."""
        pattern = self.search_prefix + library.name.lstrip("/")
        if library.is_any_version:
            pattern += f".{self.search_wildcard}"
        return f"{self.search_command} {shell_word(pattern)}"


APT = PackageManager(
    name="apt",
    families=("debian", "ubuntu"),
    install_command="apt-get install --no-install-recommends",
    search_command="apt-file search",
    search_prefix="/",
    search_wildcard="",  # apt-file looks for a part of a path
    update_command="apt-get update",
)
DNF = PackageManager(
    name="dnf",
    families=("fedora", "rhel", "centos", "amzn"),
    install_command="dnf install",
    search_command="dnf provides",
    search_prefix="*/",
)
YUM = dataclasses.replace(DNF, install_command="yum install", search_command="yum provides")
APK = PackageManager(
    name="apk",
    families=("alpine", "wolfi", "chainguard"),
    install_command="apk add --no-cache",
    search_command="apk search --no-cache",
    search_prefix="so:",
)

#: Amazon Linux 2, and RHEL 6 and 7 with their rebuilds, have no dnf.
_RELEASES_WITH_YUM = ("2", "6", "7")


def managers_of(release: OsRelease) -> tuple[PackageManager, ...]:
    """Return a distribution's package manager, or all of them if the distribution is unknown."""
    for manager in (APT, DNF, APK):
        if set(manager.families).isdisjoint(release.families):
            continue
        if manager is DNF and release.version.partition(".")[0] in _RELEASES_WITH_YUM:
            return (YUM,)
        return (manager,)
    return (APT, DNF, APK)
