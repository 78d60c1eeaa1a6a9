"""A wheel that ``fix`` has written, and the markers that divide machines between it and others."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelguard import guard
from wheelguard.commands.fix.repair_limits import fits_many_pythons
from wheelguard.environment import wheels
from wheelguard.model import Host

_EQUALITY = re.compile(r"""(?P<variable>\w+)\s*==\s*["'](?P<value>[^"'*]*)["']""")
_PARENTHESES = re.compile(r"\([^()]*\)")


@dataclass(frozen=True)
class LocalWheel:
    """A wheel that ``fix`` has written, as a project refers to it."""

    name: str
    version: str
    #: Relative to the project's folder, if that is possible.
    path: str
    #: The value that each marker variable must have where the wheel can be installed. Other
    #: machines keep the release that they had.
    conditions: Mapping[str, str]
    #: For a wheel of the stable ABI, the oldest Python that can install it.
    oldest_python: str | None = None

    @classmethod
    def at(cls, path: Path, folder: Path, host: Host) -> LocalWheel:
        """Describe a wheel as it is seen from a folder."""
        wheel = wheels.parse_wheel_path(path)
        conditions = {}
        if wheel.name != guard.NAME:  # the guard is pure Python, and the repairs are for Linux
            conditions["sys_platform"] = "linux"
            conditions["platform_machine"] = host.machine
        if not fits_many_pythons(wheel):
            conditions["python_version"] = ".".join(host.python.split(".")[:2])
        minors = [int(tag.removeprefix("cp3")) for tag, abi in wheel.pythons if abi == "abi3"]
        return cls(
            name=wheel.name,
            version=wheel.version,
            path=_seen_from(folder, path).as_posix(),
            conditions=conditions,
            oldest_python=f"3.{min(minors)}" if minors else None,
        )

    @property
    def marker(self) -> str:
        """The marker for the machines that can install the wheel. Empty if all can."""
        tests = [f"{name} == '{value}'" for name, value in self.conditions.items()]
        if self.oldest_python:
            tests.append(f"python_version >= '{self.oldest_python}'")
        return " and ".join(tests)

    @property
    def opposite_marker(self) -> str:
        """The marker for the machines that cannot install the wheel."""
        tests = [f"{name} != '{value}'" for name, value in self.conditions.items()]
        if self.oldest_python:
            tests.append(f"python_version < '{self.oldest_python}'")
        return " or ".join(tests)

    def rest_of(self, marker: str) -> str | None:
        """Return what remains of another source's marker beside the wheel, or None for nothing."""
        if not self.marker or marker == self.marker:
            return None
        if not marker:
            return self.opposite_marker
        if self.opposite_marker in marker:  # from an earlier run of fix
            return marker

        demanded = _demanded_values(marker)
        for variable, value in self.conditions.items():
            if demanded.get(variable, value) != value:
                return marker  # the source is for other machines already
        if self.conditions.keys() <= demanded.keys() and not self.oldest_python:
            return None
        return f"({marker}) and ({self.opposite_marker})"


def _demanded_values(marker: str) -> dict[str, str]:
    """Return the value that a marker plainly demands of each variable. It may demand more."""
    while _PARENTHESES.search(marker):
        marker = _PARENTHESES.sub(" ", marker)
    if re.search(r"\bor\b", marker):
        return {}
    return {test["variable"]: test["value"] for test in _EQUALITY.finditer(marker)}


def _seen_from(folder: Path, path: Path) -> Path:
    # On Windows, no relative path leads to another drive.
    if path.absolute().drive.lower() != folder.absolute().drive.lower():
        return path
    return Path(os.path.relpath(path, folder))
