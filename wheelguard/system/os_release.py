"""Which Linux distribution a system runs, from its ``os-release`` file."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

#: The first of these files that exists counts.
OS_RELEASE_PATHS = ("/etc/os-release", "/usr/lib/os-release")


@dataclass(frozen=True)
class OsRelease:
    """The fields of ``os-release`` that decide how packages are installed. Each may be empty."""

    #: ``ID``, and then the distributions of ``ID_LIKE``: ``("ubuntu", "debian")``.
    families: tuple[str, ...] = ()
    #: Such as ``12`` or ``24.04``.
    version: str = ""
    #: Such as ``bookworm``.
    codename: str = ""
    #: Such as ``Debian GNU/Linux 12 (bookworm)``.
    name: str = ""

    @classmethod
    def parse(cls, data: bytes) -> OsRelease:
        """Read the contents of the file. A line that is no assignment is left out."""
        fields = {}
        for line in data.decode(errors="replace").splitlines():
            key, _, value = line.strip().partition("=")
            try:
                fields[key] = " ".join(shlex.split(value))
            except ValueError:  # a quote is not closed
                continue
        return cls(
            families=(*fields.get("ID", "").split(), *fields.get("ID_LIKE", "").split()),
            version=fields.get("VERSION_ID", ""),
            codename=fields.get("VERSION_CODENAME", ""),
            name=fields.get("PRETTY_NAME", ""),
        )
