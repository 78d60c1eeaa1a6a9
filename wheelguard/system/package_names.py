"""Name the system package that has a library."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelguard.system import debian_table
from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text import toml

#: No shell and no package manager takes such a name for an option, a pattern or a path.
_PLAIN_NAME = re.compile(r"(?P<stem>\w[\w.+-]*?)\.so(?:\.(?P<version>\w[\w.+-]*))?", re.ASCII)
#: The folder into which the packages of Debian put their libraries.
_MULTIARCH_FOLDER = re.compile(r"^(/usr)?/lib/\w+-linux-gnu\w*/")
_32_BIT_MACHINES = re.compile(r"i[3-6]86|x86|arm(?!64).*|ppc|s390|mips(el)?|riscv32")
#: Debian 13 and Ubuntu 24.04 added this to the names of many packages, for a 64-bit ``time_t``.
_NEW_ENDING = "t64"
#: The first release of each distribution with those names.
_FIRST_WITH_NEW_NAMES = {"debian": 13, "raspbian": 13, "ubuntu": 24, "pop": 24, "linuxmint": 22}
_OLD_TABLE, _NEW_TABLE = debian_table.RELEASES


@dataclass(frozen=True)
class DebianPackage:
    """A package of the table, and the name under which it has a library."""

    name: str
    soname: str

    @property
    def is_for_linking(self) -> bool:
        """Whether the file is only the link that compilers use, and no soname."""
        return self.name.endswith("-dev") and self.soname.endswith(".so")


def installable_names(library: WantedLibrary, release: OsRelease, machine: str) -> dict[str, str]:
    """Map ``apt``, ``dnf`` and ``apk`` to the name that installs a library, where that is known."""
    names: dict[str, str] = {}
    if vendor_source(library):
        return names
    if package := _apt_package(library, release):
        names["apt"] = package.name
    # RPM and apk record the sonames that a package provides, so they need no table.
    if soname := _portable_soname(library):
        is_32_bit = _32_BIT_MACHINES.fullmatch(machine)
        names["dnf"] = soname if is_32_bit else f"{soname}()(64bit)"
        names["apk"] = f"so:{soname}"
    return names


def can_supply(library: WantedLibrary, release: OsRelease) -> bool:
    """Tell whether a distribution is known to have a package with a library.

    A release without a table is taken to have the sonames that both tables have.
    """
    return _apt_package(library, release) is not None


def real_soname(library: WantedLibrary, release: OsRelease) -> str | None:
    """Return the name that the loader gets for a library, if that is known."""
    if not library.is_any_version:
        return library.name
    package = _apt_package(library, release)
    return package.soname if package else None


def own_table(release: OsRelease) -> str | None:
    """Return the number of a release of Debian, if the table was made from that very release."""
    if release.families[:1] != ("debian",):
        return None
    for number, codename in debian_table.RELEASES.items():
        if release.version == number or (not release.version and release.codename == codename):
            return number
    return None


def nearest_table(release: OsRelease) -> str:
    """Return the number of the release of Debian whose names are used for a system."""
    if number := own_table(release):
        return number
    first_new = _FIRST_WITH_NEW_NAMES.get(release.families[0]) if release.families else None
    if first_new is None:
        # A renamed package still provides its old name, so the old names work on more systems.
        return _OLD_TABLE
    major = release.version.partition(".")[0]
    if major.isdecimal() and int(major) < first_new:
        return _OLD_TABLE
    return _NEW_TABLE  # a release that is still being developed has no number


def is_absent(library: WantedLibrary, release: OsRelease) -> bool:
    """Tell whether Debian has a library, but this release is known to lack the wanted version."""
    number = own_table(release)
    match = _PLAIN_NAME.fullmatch(library.name)
    if number is None or match is None or _in_table(library, number):
        return False
    if any(_in_table(library, other) for other in debian_table.RELEASES):
        return True
    sonames = sonames_in(release, library)
    # The table leaves out libGL.so.1.7.0, the file behind libGL.so.1.
    if any(library.name.startswith(f"{soname}.") for soname in sonames):
        return False
    return bool(match["version"] and sonames)


def sonames_in(release: OsRelease, library: WantedLibrary) -> list[str]:
    """List all versions of a library that the nearest table has."""
    stem = library.name.partition(".so")[0]
    versions = debian_table.packages_by_version(stem, nearest_table(release))
    return [f"{stem}.so.{version}" for version in versions if version]


def vendor_source(library: WantedLibrary) -> str | None:
    """Say where a library comes from, if that is its vendor and not a distribution."""
    for vendor in _vendors():
        if any(fnmatchcase(library.name, pattern) for pattern in vendor.names):
            is_packaged = any(_in_table(library, number) for number in debian_table.RELEASES)
            return None if is_packaged else vendor.source
    return None


def _apt_package(library: WantedLibrary, release: OsRelease) -> DebianPackage | None:
    if number := own_table(release):
        return _in_table(library, number)
    # One wrong name makes apt refuse the whole line. A name that changed from one release of
    # Debian to the next, such as libavutil57, is unlikely to fit a third system.
    old, new = _in_table(library, _OLD_TABLE), _in_table(library, _NEW_TABLE)
    if old is None or new is None or old.soname != new.soname:
        return None
    if _without_new_ending(old.name) != _without_new_ending(new.name):
        return None
    return old if nearest_table(release) == _OLD_TABLE else new


def _without_new_ending(name: str) -> str:
    # The new ending has taken the place of v5, which marked an earlier change of the C++ ABI.
    return name.replace(_NEW_ENDING, "").removesuffix("v5")


def _portable_soname(library: WantedLibrary) -> str | None:
    """Return the soname under which any distribution would have a library."""
    match = _PLAIN_NAME.fullmatch(library.name)
    if match is None:
        return None
    if match["version"]:
        return library.name
    package = _apt_package(library, OsRelease())
    if package is None or package.is_for_linking:
        return None
    # A version of several parts is often Debian's own, as in libpcap.so.0.8.
    if "." in package.soname.partition(".so.")[2]:
        return None
    return package.soname


def _in_table(library: WantedLibrary, number: str) -> DebianPackage | None:
    match = _PLAIN_NAME.fullmatch(_MULTIARCH_FOLDER.sub("", library.name))
    if match is None:
        return None
    packages = debian_table.packages_by_version(match["stem"], number)
    if library.is_any_version and any(packages.keys() - {""}):
        version = _newest([version for version in packages if version])
        return DebianPackage(packages[version], f"{match['stem']}.so.{version}")
    package = packages.get(match["version"] or "")
    return DebianPackage(package, library.name) if package else None


def _newest(versions: list[str]) -> str:
    """Return the highest version. Of ``1`` and ``1.0``, the shorter is usually the soname."""
    shortest = [
        version
        for version in versions
        if not any(version.startswith(f"{other}.") for other in versions)
    ]
    return max(shortest, key=lambda version: [int(part) for part in re.findall(r"\d+", version)])


@dataclass(frozen=True)
class _Vendor:
    names: list[str]
    source: str


@functools.cache
def _vendors() -> list[_Vendor]:
    tables = toml.load(Path(__file__).with_name("vendor_libraries.toml"))["vendor"]
    return [_Vendor(**table) for table in tables]
