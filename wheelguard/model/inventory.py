"""What a distribution bundles or takes from the system, and what changed since a baseline."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import date
from typing import Literal

Linkage = Literal["static", "vendored", "system"]
Presence = Literal["present", "absent", "unknown"]
ChangeKind = Literal[
    "library",
    "capability",
    "system-library",
    "size",
    "crate",
    "release",
    "file",
    "exports",
    "symbol-version",
]


@dataclass(frozen=True)
class Library:
    """One copy of a library in a distribution, or its need for the system's copy."""

    name: str
    version: str | None
    linkage: Linkage
    exported: bool
    file: str
    #: An SPDX expression, and the library's CPE 2.3 name with its version.
    license: str | None = None
    cpe: str | None = None
    #: The bytes of a vendored file. A static copy has no size of its own.
    size: int | None = None
    #: The day on which the maintenance of its release line ends or has ended, as YYYY-MM-DD.
    end_of_life: str | None = None
    #: The package that it was taken from, as the wheel's own SBOM or Rust's records name it.
    purl: str | None = None
    #: Where ``end_of_life`` was announced.
    end_of_life_source: str | None = None
    #: The hash of a vendored file. Only a JSON report and an SBOM have it.
    sha256: str | None = None
    #: What a vendored file needs: files of the distribution, and sonames from outside.
    needs: tuple[str, ...] = ()
    #: Whether a licence file or the metadata names it. None if that was not looked up.
    is_listed: bool | None = None
    #: The name that a vendored file states for itself. A DLL has none.
    soname: str | None = None
    #: No signature knows this vendored file, so it is named after the file.
    is_unknown: bool = False
    #: The version is the number in the file's name, which need not be that of a release.
    is_version_from_name: bool = False

    @property
    def is_crate(self) -> bool:
        """Whether this is only a Rust crate, which exports no C library's symbols."""
        return (self.purl or "").startswith("pkg:cargo/") and not self.exported

    @property
    def has_ended(self) -> bool:
        """Whether the maintenance of its release line has ended by today."""
        return self.end_of_life is not None and self.end_of_life < date.today().isoformat()


@dataclass(frozen=True)
class DeclaredComponent:
    """Something that a wheel's own SBOM lists, and that its files neither show nor contradict."""

    name: str
    version: str | None = None
    purl: str | None = None
    license: str | None = None
    cpe: str | None = None


@dataclass(frozen=True)
class FileExports:
    """The names that an extension module or an unknown library exports."""

    #: The library's name, or the module's path without its suffixes.
    name: str
    count: int
    #: Empty if there are too many for a report.
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Distribution:
    """A distribution and what it bundles."""

    name: str
    version: str
    #: False for one that was only loaded by a target.
    target: bool = True
    #: The wheel's file name, if it was read from one.
    wheel: str | None = None
    libraries: tuple[Library, ...] = ()
    capabilities: dict[str, Presence] = field(default_factory=dict)
    capability_evidence: dict[str, str] = field(default_factory=dict)
    #: The sonames that it needs from outside.
    needs: tuple[str, ...] = ()
    #: False if the user did not name it, so that the text of a scan does not list its libraries.
    named: bool = True
    #: The platform tags of its wheel, joined with dots as in a file name.
    platform: str | None = None
    #: The names of its declared dependencies.
    requires: tuple[str, ...] = ()
    #: The hash of the wheel, if it was read from one. Only a JSON report and an SBOM have it.
    sha256: str | None = None
    #: Only ``--with-popular`` has installed it, so it is no part of what the user ships.
    is_neighbour: bool = False
    #: Its own licence, as its metadata states it. Only a JSON report and an SBOM have it.
    license: str | None = None
    declared: tuple[DeclaredComponent, ...] = ()
    #: The newest symbol versions that it needs from outside, as in ``{"GLIBC": "2.17"}``.
    #: None in a report of release 0.1.0.
    symbol_versions: dict[str, str] | None = None
    #: None unless the user has named it. ``scan`` lists them only for a wheel.
    exports: tuple[FileExports, ...] | None = None

    @property
    def bundled(self) -> list[Library]:
        """Its static and vendored copies."""
        return [library for library in self.libraries if library.linkage != "system"]


@dataclass(frozen=True)
class SystemLibrary:
    """A library that some distributions take from the system."""

    name: str
    needed_by: tuple[str, ...]
    #: An import needs it. Otherwise only a plugin, a program or an optional back end does.
    required: bool
    #: None if the system is not known, as for a wheel file.
    found: bool | None
    #: The name that installs it with ``apt``, ``dnf`` and ``apk``, where that is known.
    packages: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Change:
    """A difference from the baseline. What came has no ``before``, and what went no ``after``."""

    distribution: str
    kind: ChangeKind
    name: str
    before: str | None
    after: str | None
    #: The platforms that it concerns, if other wheels of the distribution do not have it.
    platforms: tuple[str, ...] = ()
    #: The names that are newly exported.
    symbols: tuple[str, ...] = ()
