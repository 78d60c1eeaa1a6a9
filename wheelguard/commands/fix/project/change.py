"""What the verified fixes ask of a project, whichever tool manages it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from wheelguard.model import Host


@dataclass(frozen=True)
class Change:
    """The wheels and the releases that a project is to install."""

    #: The machine and the Python on which the fixes were verified.
    host: Host
    #: The guard and the repaired wheels, where the project is to find them.
    wheels: Sequence[Path] = ()
    #: The version of each pinned distribution, by its normalized name.
    pins: Mapping[str, str] = field(default_factory=dict)
    removes_guard: bool = False
    #: The pins are to hold only for the host's Python, since they do not suit the project's others.
    is_for_one_python: bool = False

    @property
    def is_empty(self) -> bool:
        """Whether the project can stay as it is."""
        return not (self.wheels or self.pins or self.removes_guard)

    @property
    def python_version(self) -> str:
        """The host's Python, such as 3.11."""
        return ".".join(self.host.python.split(".")[:2])

    def pin_line(self, name: str) -> str:
        """Return the requirement for one of the pins."""
        line = f"{name}=={self.pins[name]}"
        if self.is_for_one_python:
            line += f"; python_version == '{self.python_version}'"
        return line


def allows(requirement: Requirement, version: str) -> bool:
    """Say whether a release meets a requirement's bounds."""
    try:
        return requirement.specifier.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return not requirement.specifier


def is_exact(requirement: Requirement) -> bool:
    """Say whether a requirement names one release. A pin moves such a requirement."""
    bounds = list(requirement.specifier)
    return len(bounds) == 1 and bounds[0].operator in ("==", "===") and "*" not in bounds[0].version


def with_version(line: str, version: str) -> str:
    """Return a requirement with an exact version. Its name, extras and marker stay as written."""
    head, separator, marker = line.partition(";")
    bounds = head.rstrip()
    space = head[len(bounds) :]
    starts = [bounds.index(sign) for sign in "<>=!~(" if sign in bounds]
    name = bounds[: min(starts, default=len(bounds))].rstrip()
    return f"{name}=={version}{space}{separator}{marker}"


def take_marker(requirement: Requirement) -> str:
    """Remove a requirement's marker, and return it with the quotes that a wheel's marker has."""
    marker = str(requirement.marker or "").replace('"', "'")
    requirement.marker = None
    return marker
