"""Copy a ``pylock.toml`` for uv, or make one from a ``uv.lock``.

uv reads the copy: it evaluates the markers, picks the wheels and checks their hashes.
``packaging.pylock`` is not used: it needs packaging 26, which many packages still exclude.
"""

from __future__ import annotations

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host.links import link_or_copy
from wheelguard.install import scratch
from wheelguard.install.projects.markers import ProjectParts, applies, decide_parts, normalized
from wheelguard.install.projects.source_trees import private_copy
from wheelguard.text import toml

#: The keys of a package that does not come from an index, each with the words for a report.
_DIRECT_SOURCES = {"vcs": "a repository", "directory": "a folder", "archive": "a source archive"}
#: The keys that no installer needs. Some hold dates, which ``toml.dumps`` would write as text.
_UNUSED_KEYS = ("tool", "attestation-identities", "dependencies", "upload-time")
#: What PDM and Poetry call the group of a project's own dependencies.
_MAIN_GROUPS = frozenset({"default", "main"})


class Pylock:
    """The contents of a ``pylock.toml``, with the tests for extras and groups decided."""

    def __init__(
        self, file: Path, data: dict[str, Any], parts: ProjectParts, home: Path | None = None
    ) -> None:
        """``home`` is the project's folder, if the file is not in there."""
        table = toml.Table(data, f"{file}: ")
        if not all(package.text("name") for package in table.tables("packages")):
            raise WheelguardError(f"{file}: one of the packages has no name")
        groups = [*_default_groups(table, parts), *parts.groups]
        parts.require_known(file, table.texts("extras"), table.texts("dependency-groups"))

        self.home = home or file.absolute().parent
        self._data = data
        self._packages: list[dict[str, Any]] = data.get("packages", [])
        for package in self._packages:
            if "marker" in package:
                package["marker"] = decide_parts(package["marker"], parts.extras, groups)

    def describe_source(self, name: str) -> str | None:
        """Say where a package comes from, or return None for a release on an index."""
        for package in self._packages:
            if canonicalize_name(package["name"]) != name:
                continue
            for key, description in _DIRECT_SOURCES.items():
                if key in package:
                    return description
        return None

    def versions(self, interpreter: Interpreter) -> dict[str, str | None]:
        """Return the packages for an interpreter. One from a folder may have no version."""
        versions: dict[str, str | None] = {}
        for package in self.packages_for(interpreter):
            versions[canonicalize_name(package["name"])] = package.get("version")
        return versions

    def packages_for(self, interpreter: Interpreter) -> list[dict[str, Any]]:
        """Return the tables of the packages whose markers hold for an interpreter."""
        packages = self._packages
        return [package for package in packages if applies(package.get("marker", ""), interpreter)]

    def allow_any_python(self) -> None:
        """Drop ``requires-python``, which uv compares with the real interpreter in any case."""
        self._data.pop("requires-python", None)

    def write_wheels(self, copy: Path, without: Collection[str]) -> None:
        """Write a copy that has no source code, and none of the packages in ``without``."""
        packages = []
        for package in self._packages:
            if canonicalize_name(package["name"]) in without:
                continue
            # A package with no wheel stays in: uv complains of it only if its marker applies.
            kept = {key: value for key, value in package.items() if not _is_source(key, value)}
            packages.append(kept)
        self._write(copy, packages)

    def write_all(self, copy: Path) -> None:
        """Write a copy whose folders of source code are copies too."""
        packages = [dict(package) for package in self._packages]
        for package in packages:
            if "directory" in package:
                directory = package["directory"]
                tree = private_copy(self.home / directory["path"], copy.parent)
                package["directory"] = {**directory, "path": str(tree)}
        self._write(copy, packages)

    def _write(self, copy: Path, packages: list[dict[str, Any]]) -> None:
        document = self._relocate({**self._data, "packages": packages})
        copy.write_text(toml.dumps(document), "utf-8")

    def _relocate(self, value: Any) -> Any:
        """Return data for a file in another folder: with absolute paths, and no unused keys."""
        if isinstance(value, list):
            return [self._relocate(item) for item in value]
        if not isinstance(value, dict):
            return value

        table = {}
        for key, item in value.items():
            if key == "path" and isinstance(item, str):
                table[key] = str(self.home / item)
            elif key not in _UNUSED_KEYS:
                table[key] = self._relocate(item)
        return table


def _default_groups(lock: toml.Table, parts: ProjectParts) -> set[str]:
    """Return the groups of a ``pylock.toml`` that are installed without being asked for."""
    groups = normalized(lock.texts("default-groups"))
    if parts.dev:
        return groups
    # One default group may stand for the project's own dependencies. By the standard, such a
    # group is not among those that a user can choose, but PDM lists it there too.
    development_groups = normalized(lock.texts("dependency-groups")) - _MAIN_GROUPS
    return groups - development_groups


def _is_source(key: str, value: object) -> bool:
    """Say whether a key of a package leads to source code."""
    if key == "archive" and isinstance(value, dict):
        # An archive may also be a wheel.
        location = str(value.get("path") or value.get("url"))
        without_fragment = location.partition("#")[0]
        without_query = without_fragment.partition("?")[0]
        return not without_query.endswith(".whl")
    return key == "sdist" or key in _DIRECT_SOURCES


def from_uv_lock(file: Path, parts: ProjectParts, folder: Path, home: Path | None = None) -> Pylock:
    """Let uv list what ``uv sync`` takes, without the project itself. uv only reads the files."""
    home = home or file.absolute().parent
    project = home
    if file.absolute() != home / "uv.lock":
        project = _mirror_with_lock(file, home, folder / "project")

    options = ["--frozen", "--no-config", "--no-emit-project", "--format=pylock.toml"]
    options += [f"--extra={name}" for name in parts.extras]
    options += [f"--group={name}" for name in parts.groups]
    if not parts.dev:
        # uv's own --no-dev would leave out only the group that is named "dev".
        options.append("--no-default-groups")
    if parts.member:
        options.append(f"--package={parts.member}")
    try:
        exported = scratch.uv("export", *options, failure=f"could not read {file}", project=project)
    except WheelguardError:
        toml.load(file)  # for a file that is not valid TOML, this has a clearer message than uv
        raise
    # uv has already applied the extras and the groups.
    return Pylock(file, toml.loads(exported), ProjectParts(), home)


def _mirror_with_lock(lock_file: Path, home: Path, mirror: Path) -> Path:
    """Mirror a project's folder, because uv reads only ``uv.lock`` and ``pyproject.toml`` there."""
    mirror.mkdir()

    # A path that leaves the project's folder must still start from the real folder.
    quoted_parent = json.dumps(f"{home}/../", ensure_ascii=False)
    start_of_path = os.fsencode(quoted_parent.removesuffix('"'))
    (mirror / "uv.lock").write_bytes(lock_file.read_bytes().replace(b'"../', start_of_path))

    for name in sorted(os.listdir(home)):
        new_name = "pyproject.toml" if name.lower() == "pyproject.toml" else name
        if new_name == "pyproject.toml" and not _locks_project(lock_file, home / name):
            continue  # uv would refuse the two together, but can read the lock alone
        if not os.path.lexists(mirror / new_name):
            link_or_copy(home / name, mirror / new_name)
    return mirror


def _locks_project(lock_file: Path, pyproject: Path) -> bool:
    """Say whether a lock knows the project. An earlier lock may know it by another name."""
    name = toml.load(pyproject).get("project", {}).get("name")
    locked = {package["name"] for package in toml.load(lock_file).get("package", ())}
    return not name or canonicalize_name(name) in locked
