"""Find out where a project takes one package from. Another index may have a stranger's package."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.environment import wheels
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheel_selection import best_wheel
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.written_lines import read_lines, split_line
from wheelguard.install.uv_settings import absolute_location
from wheelguard.text import toml

#: A lock file names PyPI by these addresses. uv's settings may put a mirror in its place.
_PYPI = re.compile(r"https://(pypi\.org|files\.pythonhosted\.org)/")
_PROJECT_FILES = ("pyproject.toml", "uv.lock", "poetry.lock", "pylock.toml", "requirements.txt")


@dataclass(frozen=True)
class OneIndex:
    """The only index that may supply a package."""

    #: uv looks up the credentials by this name.
    name: str
    url: str
    #: The index is one folder or page of files, as for ``--find-links``.
    is_flat: bool = False


@dataclass(frozen=True)
class OneFile:
    """A file, a folder or a repository that a package is taken from."""

    location: str


@dataclass(frozen=True)
class SearchedIndexes:
    """The indexes that are searched for any package: those of uv's settings, and of pip options."""

    option_lines: tuple[str, ...] = ()
    requirement_files: tuple[Path, ...] = ()


PackageOrigin = OneIndex | OneFile | SearchedIndexes


def find_origins(
    requirement: Requirement, interpreter: Interpreter, home: Path, named_files: Sequence[str]
) -> list[PackageOrigin]:
    """List the places that may have a requirement's wheel, the most likely first.

    There can be several, as where each of two extras has an index of its own.
    """
    if requirement.url:
        return [SearchedIndexes()]
    files = _project_files(home, named_files)
    pyprojects = _readable_pyprojects(files)

    origins: list[PackageOrigin] = []
    for pyproject in pyprojects:
        with reading(pyproject.file):
            origins += _from_uv_sources(requirement, interpreter, pyproject, pyprojects)
    for file in files:
        with reading(file):
            origins += _from_lock(requirement, interpreter, file, pyprojects)
    if not origins:
        for pyproject in pyprojects:
            with reading(pyproject.file):
                origins += _from_poetry_tables(requirement, interpreter, pyproject)
    requirement_files = [file for file in files if kind_of(str(file)) == "requirements"]
    if not origins and requirement_files:
        origins += _from_url_lines(requirement, interpreter, requirement_files)
    if origins:
        return list(dict.fromkeys(origins))

    option_lines: list[str] = []
    for pyproject in pyprojects:
        with reading(pyproject.file):
            option_lines += pyproject.index_options()
    return [SearchedIndexes(tuple(option_lines), tuple(requirement_files))]


def _project_files(home: Path, named_files: Sequence[str]) -> list[Path]:
    """List the files that the user has named, and those of the project and of its workspace."""
    home = home.resolve()
    files = [Path(os.path.abspath(file)) for file in named_files]
    if files:
        files.append(home / "pyproject.toml")
    else:
        files += [home / name for name in _PROJECT_FILES]
    for parent in home.parents:
        root = parent / "pyproject.toml"
        if os.access(root, os.R_OK) and b"tool.uv.workspace" in root.read_bytes():
            files += [root, parent / "uv.lock"]
            break
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def _readable_pyprojects(files: Sequence[Path]) -> list[Pyproject]:
    pyprojects = []
    for file in files:
        if kind_of(str(file)) != "pyproject":
            continue
        try:
            with reading(file):
                pyprojects.append(Pyproject(file))
        except WheelguardError:
            continue  # no tool installs from a damaged file, so it ties no package to an index
    return pyprojects


def entries_for(name: str, table: dict[str, Any]) -> list[Any]:
    """Return a package's entries in a table of uv or Poetry, which may hold one or a list."""
    for key, value in table.items():
        if canonicalize_name(key) == canonicalize_name(name):
            return value if isinstance(value, list) else [value]
    return []


def _from_uv_sources(
    requirement: Requirement,
    interpreter: Interpreter,
    pyproject: Pyproject,
    pyprojects: Sequence[Pyproject],
) -> Iterator[PackageOrigin]:
    for source in entries_for(requirement.name, pyproject.uv.get("sources", {})):
        if not applies(source.get("marker", ""), interpreter):
            continue
        if "index" not in source:
            yield from _direct(requirement, source, pyproject.folder)
            continue
        # A member of a workspace may name an index of the root.
        indexes = [index for index in _uv_indexes(pyprojects) if index.name == source["index"]]
        if not indexes:
            raise ValueError(f"there is no [[tool.uv.index]] named {source['index']!r}")
        yield indexes[0]


def _uv_indexes(pyprojects: Sequence[Pyproject]) -> Iterator[OneIndex]:
    for pyproject in pyprojects:
        for index in pyproject.uv.get("index", []):
            url = absolute_location(index["url"], pyproject.folder)
            yield OneIndex(index.get("name", "own"), url, is_flat=index.get("format") == "flat")


def _direct(requirement: Requirement, source: dict[str, Any], folder: Path) -> Iterator[OneFile]:
    """Yield the place that a source names, unless that is a wheel of another release."""
    for key in ("git", "url", "path", "directory", "editable"):
        location = source.get(key)
        if not isinstance(location, str):
            continue
        if key != "git":
            location = absolute_location(location, folder)
        if location.endswith(".whl"):
            version = wheels.parse_wheel_path(Path(location.replace("%2B", "+"))).version
            if not requirement.specifier.contains(version, prereleases=True):
                return
        yield OneFile(location)
        return


def _from_url_lines(
    requirement: Requirement, interpreter: Interpreter, files: Sequence[Path]
) -> Iterator[PackageOrigin]:
    for lines in read_lines(files, interpreter).values():
        for line in lines:
            written, _ = split_line(line)
            if written is None or not written.url:
                continue
            is_same = canonicalize_name(written.name) == canonicalize_name(requirement.name)
            if is_same and applies(str(written.marker or ""), interpreter):
                yield from _direct(requirement, {"url": written.url}, Path.cwd())


def _from_poetry_tables(
    requirement: Requirement, interpreter: Interpreter, pyproject: Pyproject
) -> Iterator[PackageOrigin]:
    urls = {}
    for source in pyproject.poetry.get("source", []):
        urls[source["name"].lower()] = source.get("url")
    for table in poetry_tables(pyproject.poetry).values():
        for entry in entries_for(requirement.name, table):
            if not isinstance(entry, dict) or not applies(entry.get("markers", ""), interpreter):
                continue
            name = entry.get("source", "")
            if not name:
                yield from _direct(requirement, entry, pyproject.folder)
            elif name.lower() == "pypi":
                yield SearchedIndexes()
            elif urls.get(name.lower()):
                yield OneIndex(name, urls[name.lower()])
            else:
                raise ValueError(f"there is no [[tool.poetry.source]] named {name!r}")


def poetry_tables(poetry: dict[str, Any]) -> dict[tuple[str, ...], dict[str, Any]]:
    """Return each table of dependencies in ``[tool.poetry]``, by the keys that lead to it."""
    tables: dict[tuple[str, ...], dict[str, Any]] = {}
    for key in ("dependencies", "dev-dependencies"):
        tables[(key,)] = poetry.get(key, {})
    for name, group in poetry.get("group", {}).items():
        tables["group", name, "dependencies"] = group.get("dependencies", {})
    return tables


def _from_lock(
    requirement: Requirement, interpreter: Interpreter, file: Path, pyprojects: Sequence[Pyproject]
) -> Iterator[PackageOrigin]:
    """Yield the places that a lock file has recorded. It knows them for indirect packages too."""
    kind = kind_of(str(file))
    if kind not in ("uv", "poetry", "pylock"):
        return
    for package in toml.load(file).get("packages" if kind == "pylock" else "package", []):
        if canonicalize_name(package["name"]) != canonicalize_name(requirement.name):
            continue
        markers = package.get("resolution-markers", [""])
        if not any(applies(marker, interpreter) for marker in markers):
            continue
        if kind == "uv":
            yield from _from_uv_package(requirement, package["source"], file.parent, pyprojects)
        elif kind == "poetry":
            yield from _from_poetry_package(requirement, package.get("source", {}), file.parent)
        else:
            yield from _from_pylock_package(requirement, interpreter, package, file.parent)


def _from_uv_package(
    requirement: Requirement, source: dict[str, Any], folder: Path, pyprojects: Sequence[Pyproject]
) -> Iterator[PackageOrigin]:
    if "registry" not in source:
        yield from _direct(requirement, source, folder)
        return
    url = absolute_location(source["registry"], folder)
    if _PYPI.match(url):
        yield SearchedIndexes()
        return
    for index in _uv_indexes(pyprojects):
        if index.url.rstrip("/") == url.rstrip("/"):
            yield index
            return
    # The lock file does not say which kind of index it was.
    yield OneIndex("locked", url)
    # As a link, since a project with the setting no-index turns every index off, even a flat one.
    link = url if "://" in url else Path(url).as_uri()
    yield SearchedIndexes(("--no-index", f"--find-links {link}"))


def _from_poetry_package(
    requirement: Requirement, source: dict[str, Any], folder: Path
) -> Iterator[PackageOrigin]:
    if not source:
        yield SearchedIndexes()
    elif source["type"] == "legacy":  # Poetry's word for any index other than PyPI
        yield OneIndex(source["reference"], source["url"])
    else:
        key = "git" if source["type"] == "git" else "url"
        yield from _direct(requirement, {key: source["url"]}, folder)


def _from_pylock_package(
    requirement: Requirement, interpreter: Interpreter, package: dict[str, Any], folder: Path
) -> Iterator[PackageOrigin]:
    for entry in package.get("wheels") or [package.get("archive", {})]:
        if _PYPI.match(entry.get("url", "")):
            yield SearchedIndexes()
            continue
        for origin in _direct(requirement, entry, folder):
            if _can_install(origin.location, interpreter):
                yield origin


def _can_install(location: str, interpreter: Interpreter) -> bool:
    try:
        best_wheel([wheels.parse_wheel_path(Path(location.replace("%2B", "+")))], interpreter)
    except WheelguardError:
        return False
    return True
