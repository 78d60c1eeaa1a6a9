"""The releases that each kind of lock file has for a part of a project, in one form."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelguard.environment.interpreter import Interpreter
from wheelguard.install.projects.markers import ProjectParts, applies, decide_parts, normalized
from wheelguard.install.projects.tool_locks import LockedPackage, ToolLock
from wheelguard.text import toml

#: The keys of a source in ``uv.lock`` whose value is a folder.
_UV_FOLDER_KEYS = ("editable", "virtual", "directory")


@dataclass(frozen=True)
class LockedRelease:
    """What a lock file says of one release."""

    name: str
    version: str | None
    #: The extras whose requirements are locked too. None if the format does not say.
    extras: frozenset[str] | None = None
    #: The extras whose requirements are known to be missing.
    missing_extras: frozenset[str] = frozenset()
    #: The URL of the index, or "" for the default index. None if the release comes from no index,
    #: or if the format does not say.
    index: str | None = None
    #: The path or the URL of a release that comes from no index.
    location: str | None = None

    def has_extras(self, extras: Collection[str]) -> bool:
        """Say whether the requirements of some extras are locked, as far as the lock shows."""
        if self.extras is not None and not self.extras.issuperset(extras):
            return False
        return self.missing_extras.isdisjoint(extras)


def of_poetry(lock: ToolLock, parts: ProjectParts, interpreter: Interpreter) -> list[LockedRelease]:
    """Return the releases that a ``poetry.lock`` gives for some parts."""
    packages = lock.choose(parts, interpreter)
    names = {package.name for package in lock.packages}
    releases = []
    for package in packages:
        index = None
        if package.url is None:
            index = package.index["url"] if package.index else ""
        releases.append(
            LockedRelease(
                name=package.name,
                version=package.version,
                missing_extras=_extras_not_locked(package, names, interpreter),
                index=index,
                location=package.url,
            )
        )
    return releases


def _extras_not_locked(
    package: LockedPackage, locked_names: Collection[str], interpreter: Interpreter
) -> frozenset[str]:
    """Return the extras of a package in a ``poetry.lock`` that require what is not locked."""
    missing = set()
    for extra, lines in package.offered_extras.items():
        for line in lines:
            # The versions are in Poetry's syntax, so only the name and the marker are read.
            requirement, _, marker = line.partition(";")
            name = canonicalize_name(re.split(r"[^\w.-]", requirement)[0])
            if name not in locked_names and applies(marker, interpreter, [extra]):
                missing.add(extra)
                break
    return frozenset(missing)


def of_pdm(lock: ToolLock, parts: ProjectParts, interpreter: Interpreter) -> list[LockedRelease]:
    """Return the releases that a ``pdm.lock`` gives for some parts."""
    # PDM calls an extra a group too.
    as_groups = ProjectParts(extras=parts.extras, groups=(*parts.groups, *parts.extras))
    packages = lock.choose(as_groups, interpreter)

    # A package has a further entry for each set of extras.
    extras: dict[str, frozenset[str]] = {}
    for package in packages:
        extras[package.name] = extras.get(package.name, frozenset()) | package.extras
    return [
        LockedRelease(package.name, package.version, extras[package.name], location=package.url)
        for package in packages
    ]


def of_pylock(
    lock: dict[str, Any], parts: ProjectParts, interpreter: Interpreter
) -> list[LockedRelease]:
    """Return the releases that a ``pylock.toml`` gives for some parts."""
    groups = [*lock.get("default-groups", ()), *parts.groups]
    releases = []
    for package in lock.get("packages", ()):
        if applies(decide_parts(package.get("marker", ""), parts.extras, groups), interpreter):
            name = canonicalize_name(package["name"])
            releases.append(LockedRelease(name, package.get("version")))
    return releases


class UvLock:
    """The graph of dependencies in a ``uv.lock``."""

    def __init__(self, file: Path) -> None:
        data = toml.load(file)
        self._home = file.absolute().parent
        self._manifest: dict[str, Any] = data.get("manifest", {})
        self._packages: list[dict[str, Any]] = data.get("package", [])

    def all_releases(self) -> list[LockedRelease]:
        """Return every release, with only its name and version."""
        return [LockedRelease(entry["name"], entry.get("version")) for entry in self._packages]

    def local_folders(self) -> set[Path]:
        """Return the folders of the packages that come from one."""
        folders = set()
        for package in self._packages:
            for key, value in package.get("source", {}).items():
                if key in _UV_FOLDER_KEYS:
                    folders.add((self._home / value).resolve())
        return folders

    def replaced_names(self) -> set[str]:
        """Return the packages that were overridden or excluded when the lock was made."""
        names = {name for name in self._manifest.get("excludes", ()) if isinstance(name, str)}
        names.update(
            entry["name"] for entry in self._manifest.get("overrides", ()) if "name" in entry
        )
        return names

    def dependencies_of(
        self, project: str, parts: ProjectParts, interpreter: Interpreter
    ) -> list[LockedRelease]:
        """Return the releases that some parts of a project depend on directly."""
        releases = []
        for edge in self._edges(project, parts):
            marker = edge.get("marker", "")
            # uv writes tests of made-up extras for parts that exclude each other.
            if "extra" not in marker and not applies(marker, interpreter):
                continue
            for package in self._packages:
                if package["name"] != edge["name"]:
                    continue
                # An edge has a version and a source only if the name alone is ambiguous.
                if all(
                    package.get(key) == edge[key] for key in ("version", "source") if key in edge
                ):
                    releases.append(self._release(package))
        return releases

    def _edges(self, project: str, parts: ProjectParts) -> list[dict[str, Any]]:
        if not project:
            # The root of a workspace may have only groups.
            package = {"dev-dependencies": self._manifest.get("dependency-groups", {})}
        else:
            package = next((entry for entry in self._packages if entry["name"] == project), {})

        edges: list[dict[str, Any]] = list(package.get("dependencies", ()))
        for group in parts.groups:
            edges += package.get("dev-dependencies", {}).get(group, ())

        # An edge to the project itself stands for the edges of some of its extras.
        seen: set[str] = set()
        pending = set(parts.extras)
        while True:
            for edge in edges:
                if edge["name"] == project:
                    pending.update(edge.get("extra", ()))
            pending -= seen
            if not pending:
                return edges
            for extra in pending:
                edges += package.get("optional-dependencies", {}).get(extra, ())
            seen |= pending

    def _release(self, package: dict[str, Any]) -> LockedRelease:
        source = package.get("source", {})
        return LockedRelease(
            name=package["name"],
            version=package.get("version"),
            extras=self._requested_extras(package["name"]),
            index=source.get("registry"),
            location=source.get("url") or source.get("path"),
        )

    def _requested_extras(self, name: str) -> frozenset[str]:
        """Return the extras that were asked of a package. An edge omits those that are empty."""
        requirements = []
        for group in self._manifest.get("dependency-groups", {}).values():
            requirements += group
        for package in self._packages:
            metadata = package.get("metadata", {})
            requirements += metadata.get("requires-dist", ())
            for group in metadata.get("requires-dev", {}).values():
                requirements += group

        extras: set[str] = set()
        for requirement in requirements:
            if requirement["name"] == name:
                extras |= normalized(requirement.get("extras", ()))
        return frozenset(extras)
