"""The system and the machine that a wheel's platform tags stand for."""

from __future__ import annotations

import platform
import re
import sys
from collections.abc import Iterable
from typing import NamedTuple

from wheelguard.binary.native_file import System

_SYSTEMS: dict[str, System] = {"win32": "windows", "darwin": "macos"}
HOST: System = _SYSTEMS.get(sys.platform, "linux")
SYSTEM_NAMES: dict[System, str] = {"linux": "Linux", "macos": "macOS", "windows": "Windows"}

#: The release of glibc that each manylinux name from before PEP 600 stands for.
LEGACY_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}

_LINUX_TAG = re.compile(r"(?P<kind>many|musl)?linux(?:\d+|_\d+_\d+)?_(?P<architecture>.+)")
_MANYLINUX_RELEASE = re.compile(r"manylinux_(\d+)_(\d+)_")
_MACOS_TAG = re.compile(r"macosx_\d+_\d+_(?P<binary_format>.+)")

_WINDOWS_ARCHITECTURES = {"win32": "i686", "win_amd64": "x86_64", "win_arm64": "aarch64"}
#: Without the machines that Python 3.7 and later do not run on.
_MACOS_ARCHITECTURES = {
    "arm64": ("aarch64",),
    "universal2": ("aarch64", "x86_64"),
    "x86_64": ("x86_64",),
    "intel": ("x86_64",),
    "fat3": ("x86_64",),
    "fat64": ("x86_64",),
    "universal": ("x86_64",),
}
#: Linux's name for each machine that Windows or macOS calls differently.
_MACHINE_ALIASES = {"arm64": "aarch64", "amd64": "x86_64", "x86": "i686"}


class Platform(NamedTuple):
    """A system and a machine that native code is built for."""

    system: System
    #: Linux's name on every system, such as ``aarch64``. None if the machine is not known.
    architecture: str | None = None
    is_musl: bool = False


def platforms_of(tags: Iterable[str]) -> tuple[Platform, ...]:
    """Return where a wheel with these tags runs: Linux first, and a Mac with Arm before Intel."""
    platforms = []
    for tag in sorted(tags):
        platforms.extend(_platforms_of_tag(tag))
    return tuple(sorted(dict.fromkeys(platforms), key=_preference))


def glibc_of(tags: Iterable[str]) -> tuple[int, int] | None:
    """Return the oldest glibc that some tags promise to work with. None without a manylinux tag."""
    releases = []
    for tag in tags:
        name = tag.partition("_")[0]
        if name in LEGACY_MANYLINUX:
            releases.append(LEGACY_MANYLINUX[name])
        elif match := _MANYLINUX_RELEASE.match(tag):
            releases.append((int(match[1]), int(match[2])))
    return min(releases, default=None)


def host_architecture() -> str:
    """Return the machine that wheelguard runs on."""
    machine = platform.machine().lower()
    return _MACHINE_ALIASES.get(machine, machine)


def platform_of_machine(system: System, machine: str, *, is_musl: bool) -> Platform:
    """Return the platform of a machine that is named as its own system names it."""
    return Platform(system, _MACHINE_ALIASES.get(machine.lower(), machine.lower()), is_musl)


def _preference(candidate: Platform) -> tuple[str, str]:
    # The order of the alphabet is the wanted one: linux before macos, and aarch64 before x86_64.
    if candidate.system == "macos":
        return candidate.system, candidate.architecture or ""
    return candidate.system, ""


def _platforms_of_tag(tag: str) -> list[Platform]:
    if match := _LINUX_TAG.fullmatch(tag):
        return [Platform("linux", match["architecture"], is_musl=match["kind"] == "musl")]
    if match := _MACOS_TAG.fullmatch(tag):
        architectures = _MACOS_ARCHITECTURES.get(match["binary_format"], ())
        return [Platform("macos", architecture) for architecture in architectures]
    if tag in _WINDOWS_ARCHITECTURES:
        return [Platform("windows", _WINDOWS_ARCHITECTURES[tag])]
    return []
