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

from wheelguard.errors import WheelguardError
from wheelguard.host.links import link_or_copy
from wheelguard.install import scratch
from wheelguard.install.projects.markers import Parts, decided
from wheelguard.install.projects.source_trees import private_copy
from wheelguard.text import toml

_SOURCES = {"vcs": "a repository", "directory": "a folder", "archive": "a source archive"}
_UNUSED = ("tool", "attestation-identities", "dependencies", "upload-time")


class Lock:
    """A lock file's contents, with the tests for extras and groups decided."""

    def __init__(self, file: Path, data: dict[str, Any], parts: Parts) -> None:
        self._home = file.absolute().parent
        table = toml.Table(data, f"{file}: ")
        if not all(each.text("name") for each in table.tables("packages")):
            raise WheelguardError(f"{file}: one of the packages has no name")
        groups = [*table.texts("default-groups"), *parts.groups]
        parts.require_known(file, table.texts("extras"), table.texts("dependency-groups"))
        self._data = data
        self._packages: list[dict[str, Any]] = data.get("packages", [])
        for each in (each for each in self._packages if "marker" in each):
            each["marker"] = decided(each["marker"], parts.extras, groups)

    def source(self, name: str) -> str | None:
        """Describe a package's source, or return None for a release on an index."""
        packages = (each for each in self._packages if canonicalize_name(each["name"]) == name)
        kinds = (key for each in packages for key in _SOURCES if key in each)
        return next((_SOURCES[kind] for kind in kinds), None)

    def allow_any_python(self) -> None:
        """Drop ``requires-python``, which uv compares with the real interpreter in any case."""
        self._data.pop("requires-python", None)

    def write_wheels(self, copy: Path, without: Collection[str]) -> None:
        """Write a copy with no source code. A package with no wheel stays in, for its marker."""
        packages = [
            {key: value for key, value in each.items() if not _is_source(key, value)}
            for each in self._packages
            if canonicalize_name(each["name"]) not in without
        ]
        self._write(copy, packages)

    def write_all(self, copy: Path) -> None:
        """Write a copy whose folders of source code are copies too."""
        packages = [dict(each) for each in self._packages]
        for each in (each for each in packages if "directory" in each):
            tree = private_copy(self._home / each["directory"]["path"], copy.parent)
            each["directory"] = {**each["directory"], "path": str(tree)}
        self._write(copy, packages)

    def _write(self, copy: Path, packages: list[dict[str, Any]]) -> None:
        copy.write_text(toml.dumps(self._moved({**self._data, "packages": packages})), "utf-8")

    def _moved(self, value: Any) -> Any:
        """Make the paths absolute, and drop the keys that no installer reads."""
        if isinstance(value, list):
            return list(map(self._moved, value))
        if not isinstance(value, dict):
            return value
        if isinstance(path := value.get("path"), str):
            value = {**value, "path": str(self._home / path)}
        return {key: self._moved(each) for key, each in value.items() if key not in _UNUSED}


def from_uv_lock(file: Path, parts: Parts, folder: Path) -> Lock:
    """Let uv list what ``uv sync`` takes, without the project itself. uv only reads the files."""
    toml.load(file)  # for a clear message
    home = file.absolute().parent
    if file.name != "uv.lock":  # uv knows its files only in lower case
        (links := folder / "project").mkdir()
        above = json.dumps(f"{home}/../", ensure_ascii=False)[:-1]
        (links / "uv.lock").write_bytes(file.read_bytes().replace(b'"../', os.fsencode(above)))
        for name in sorted(os.listdir(home)):
            link = links / (name.lower() if name.lower() == "pyproject.toml" else name)
            if not os.path.lexists(link):
                link_or_copy(home / name, link)
        home = links
    options = [
        *(f"--extra={name}" for name in parts.extras),
        *(f"--group={name}" for name in parts.groups),
        *([f"--package={parts.member}"] if parts.member else []),
    ]
    text = scratch.uv(
        *("export", "--frozen", "--no-config", "--no-emit-project", "--format=pylock.toml"),
        *options,
        failure=f"could not read {file}",
        project=home,
    )
    return Lock(file, toml.loads(text), Parts())


def _is_source(key: str, value: object) -> bool:
    if key == "archive" and isinstance(value, dict):
        location = str(value.get("path") or value.get("url"))
        return not location.partition("#")[0].partition("?")[0].endswith(".whl")
    return key == "sdist" or key in _SOURCES
