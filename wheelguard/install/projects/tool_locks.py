"""Read ``poetry.lock`` and ``pdm.lock``, and list the releases that their tools would install."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects import poetry_syntax
from wheelguard.install.projects.declared import (
    RequirementList,
    declared_dependencies,
    standard_line,
)
from wheelguard.install.projects.locations import location
from wheelguard.install.projects.markers import ProjectParts, applies, normalized
from wheelguard.install.projects.pyproject import Pyproject, merge_by_name
from wheelguard.text import toml

#: For each type of a direct source in ``poetry.lock``, the key that a dependency has for it.
_POETRY_SOURCE_KEYS = {"git": "git", "directory": "path", "file": "path", "url": "url"}


@dataclass(frozen=True, eq=False)
class LockedPackage:
    """One package of a lock file."""

    name: str
    version: str
    requires_python: str
    #: The marker under which each group installs the package. Old formats have no groups.
    group_markers: dict[str, str]
    #: Gives the requirements. Only old formats need them, and Poetry's are slow to read.
    requires: Callable[[], list[str]]
    hashes: list[str]
    #: The repository, file or folder, for a package that does not come from an index.
    url: str | None
    #: The extras that the requirements are for. PDM has a separate entry for those.
    extras: frozenset[str] = frozenset()
    #: The name and the URL of the index, for a package that must come from one index.
    index: dict[str, str] | None = None
    #: What each of the package's extras requires, whether locked or not. Only Poetry lists this.
    offered_extras: dict[str, list[str]] = field(default_factory=dict)


class ToolLock:
    """The packages of a ``poetry.lock`` or a ``pdm.lock``."""

    def __init__(
        self, file: Path, tool: Literal["poetry", "pdm"], home: Path | None = None
    ) -> None:
        """``home`` is the project's folder, if the file is not in there."""
        self._file = file
        self.data = _load(file)
        self.pyproject = Pyproject.in_folder(home or file.parent, only_tool=tool)
        self._main_group = "main" if tool == "poetry" else "default"
        self.packages: list[LockedPackage] = []
        home = home or file.absolute().parent
        for entry in self.data["package"]:
            if tool == "poetry":
                self.packages.append(_poetry_package(entry, self.data["metadata"], home))
            else:
                self.packages.append(_pdm_package(entry, self.pyproject, home))

    def choose(self, parts: ProjectParts, interpreter: Interpreter) -> list[LockedPackage]:
        """Return the packages of the main group and of some parts, on an interpreter."""
        if all(package.group_markers for package in self.packages):
            groups = normalized([self._main_group, *parts.groups])
            chosen = []
            for package in self.packages:
                markers = [text for group, text in package.group_markers.items() if group in groups]
                if any(applies(marker, interpreter, parts.extras) for marker in markers):
                    chosen.append(package)
            return chosen

        # Old formats do not say where each package applies, so the dependencies must be followed.
        if self.pyproject and not self.pyproject.is_dynamic:
            roots = [declared.line for declared in declared_dependencies(self.pyproject, parts)]
        elif not parts.dev:
            raise WheelguardError(
                f"{self._file} does not say which group each package is in, so --no-dev needs a "
                "pyproject.toml beside it that lists the project's dependencies"
            )
        else:
            roots = _names_that_nothing_requires(self.packages)
        return _follow_dependencies(self.packages, roots, interpreter)


def from_poetry(
    file: Path, parts: ProjectParts, interpreter: Interpreter, home: Path | None = None
) -> RequirementList:
    """List what ``poetry install`` takes: the main group, and each group that is not optional."""
    lock = ToolLock(file, "poetry", home)
    known_groups: set[str] = set()
    optional_groups: set[str] = set()
    for package in lock.packages:
        known_groups.update(package.group_markers)
    if lock.pyproject:
        known_groups |= lock.pyproject.groups
        optional_groups = lock.pyproject.optional_groups
    parts.require_known(file, extras=lock.data.get("extras", {}), groups=known_groups)

    default_groups = known_groups - optional_groups - {"main"}
    if not parts.dev:  # as with "poetry install --only main"
        default_groups = set()
    chosen = ProjectParts(parts.extras, groups=(*default_groups, *parts.groups), dev=parts.dev)
    return _pin(lock.choose(chosen, interpreter))


def from_pdm(
    file: Path, parts: ProjectParts, interpreter: Interpreter, home: Path | None = None
) -> RequirementList:
    """List what ``pdm install`` takes: every group that is locked. PDM calls an extra a group."""
    lock = ToolLock(file, "pdm", home)
    pyproject = lock.pyproject
    declared_groups = pyproject.groups if pyproject else set()
    declared_extras = pyproject.extras if pyproject else set()

    groups = normalized(lock.data["metadata"].get("groups") or ())
    if groups:
        parts.require_known(file, extras=groups, groups=groups)
    else:
        # The oldest format locks all groups, and an extra is then installed only on request.
        known_groups = declared_groups | declared_extras
        parts.require_known(file, extras=known_groups, groups=known_groups)
        groups = declared_groups | normalized([*parts.groups, *parts.extras])

    extras = groups & declared_extras
    if not parts.dev:  # as with "pdm install --prod", which takes no locked extra either
        groups = normalized([*parts.groups, *parts.extras])
        extras &= groups

    chosen = ProjectParts(extras=tuple(extras), groups=tuple(groups), dev=parts.dev)
    pins = _pin(lock.choose(chosen, interpreter))
    if pyproject:
        # pdm.lock does not say which index a package comes from.
        pins.lines += pyproject.index_options()
    return pins


def _load(file: Path) -> dict[str, Any]:
    lock = toml.load(file)
    if "metadata" not in lock:
        raise WheelguardError(f"{file} is not a whole lock file: it has no [metadata] table")
    lock.setdefault("package", [])
    return lock


def _poetry_package(entry: dict[str, Any], metadata: dict[str, Any], home: Path) -> LockedPackage:
    """Read one ``[[package]]`` of a ``poetry.lock``."""
    name = entry["name"]
    # Old formats list the files of all packages in the metadata.
    files = entry.get("files") or metadata.get("files", {}).get(name, [])

    source = entry.get("source", {})
    index = None
    # "legacy" is Poetry's word for any index other than PyPI.
    if source.get("type") == "legacy":
        index = {"name": source["reference"], "url": source["url"]}

    return LockedPackage(
        name=canonicalize_name(name),
        version=entry["version"],
        requires_python=entry.get("python-versions", "*"),
        group_markers=_poetry_group_markers(entry),
        requires=lambda: poetry_syntax.locked_requirements(entry.get("dependencies", {})),
        hashes=[file["hash"] for file in files],
        url=_poetry_source_url(source, home),
        index=index,
        offered_extras=merge_by_name(entry.get("extras", {})),
    )


def _poetry_group_markers(entry: dict[str, Any]) -> dict[str, str]:
    """Return a package's marker in each of its groups. One marker may stand for all groups."""
    markers = entry.get("markers", "")
    group_markers: dict[str, str] = {}
    for group in entry.get("groups", ()):
        marker = markers.get(group, "") if isinstance(markers, dict) else markers
        group_markers[canonicalize_name(group)] = marker
    return group_markers


def _poetry_source_url(source: dict[str, Any], home: Path) -> str | None:
    """Return the URL of a locked repository, file or folder, or None for an index."""
    key = _POETRY_SOURCE_KEYS.get(source.get("type", ""))
    if key is None:
        return None
    dependency = {
        key: source.get("url"),
        "rev": source.get("resolved_reference"),
        "subdirectory": source.get("subdirectory"),
    }
    return location(dependency, home)


def _pdm_package(entry: dict[str, Any], pyproject: Pyproject | None, home: Path) -> LockedPackage:
    """Read one ``[[package]]`` of a ``pdm.lock``."""
    url = location(entry, home)
    requires = [standard_line(line) for line in entry.get("dependencies", ())]
    if pyproject:
        requires = [pyproject.expand(line) for line in requires]
        if url:
            url = pyproject.expand(url)

    groups = normalized(entry.get("groups", ()))
    return LockedPackage(
        name=canonicalize_name(entry["name"]),
        version=entry.get("version", "0"),
        requires_python=entry.get("requires_python", "*"),
        group_markers=dict.fromkeys(groups, entry.get("marker", "")),
        requires=lambda: requires,
        hashes=[file["hash"] for file in entry.get("files", ())],
        url=url,
        extras=frozenset(normalized(entry.get("extras", ()))),
    )


def _names_that_nothing_requires(packages: Sequence[LockedPackage]) -> list[str]:
    required: set[str] = set()
    for package in packages:
        required |= normalized(Requirement(line).name for line in package.requires())
    return [package.name for package in packages if package.name not in required]


def _follow_dependencies(
    packages: Sequence[LockedPackage], roots: Iterable[str], interpreter: Interpreter
) -> list[LockedPackage]:
    """Return the packages that the requirements in ``roots`` need, directly or not."""
    reached = []
    # A package is visited again for other extras, since those may need further packages.
    visited: set[tuple[LockedPackage, frozenset[str]]] = set()
    # Each requirement comes with the extras that were asked of the package that has it.
    pending: deque[tuple[str, frozenset[str]]] = deque((line, frozenset()) for line in roots)

    while pending:
        line, parent_extras = pending.popleft()
        requirement = Requirement(line)
        if requirement.marker and not applies(str(requirement.marker), interpreter, parent_extras):
            continue
        extras = frozenset(normalized(requirement.extras))
        for package in _packages_for(requirement, packages, interpreter):
            if (package, extras) in visited:
                continue
            visited.add((package, extras))
            reached.append(package)
            pending.extend((dependency, extras) for dependency in package.requires())
    return reached


def _packages_for(
    requirement: Requirement, packages: Iterable[LockedPackage], interpreter: Interpreter
) -> list[LockedPackage]:
    """Return the entries that meet a requirement, or else the entries that only have its name."""
    name = canonicalize_name(requirement.name)
    extras = normalized(requirement.extras)
    named = [package for package in packages if package.name == name and package.extras <= extras]
    # A release for another Python is taken if there is no other, so that the installer names it.
    python = interpreter.version.rstrip("+")
    usable = [package for package in named if poetry_syntax.allows(package.requires_python, python)]
    fitting = [
        package
        for package in usable
        if requirement.specifier.contains(package.version, prereleases=True)
    ]
    return fitting or usable or named


def _pin(packages: Iterable[LockedPackage]) -> RequirementList:
    """Pin each package once. Of two releases that both apply, the newer is taken."""
    oldest_first = sorted(packages, key=lambda package: Version(package.version))
    newest = {package.name: package for package in oldest_first}

    pins = RequirementList()
    for name, package in sorted(newest.items()):
        pins.versions[name] = package.version
        if package.url:
            pin = f"{name} @ {package.url}"
            pins.lines.append(pin)
        else:
            pin = f"{name}=={package.version}"
            hash_options = [f"--hash={digest}" for digest in package.hashes]
            pins.lines.append(" ".join([pin, *hash_options]))
        if package.index:
            pins.indexes[pin] = package.index
    return pins
