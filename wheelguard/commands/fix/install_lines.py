"""The lines that make a project's own tool install some wheels."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from wheelguard import guard
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import find_ignoring_case, kind_of
from wheelguard.model import Host
from wheelguard.text import toml
from wheelguard.text.escapes import shell_word


class Instruction(NamedTuple):
    """A sentence that says what to do, and the lines to paste."""

    sentence: str
    lines: list[str]


@dataclass(frozen=True)
class _LocalWheel:
    """A wheel that ``fix`` has written, as a project refers to it."""

    name: str
    version: str
    #: Relative to the project's folder, if that is possible.
    path: str
    #: The value that each marker variable must have where the wheel can be installed. Other
    #: machines keep the release from the index.
    conditions: Mapping[str, str]

    @property
    def marker(self) -> str:
        """The marker for the machines that can install the wheel. Empty if all can."""
        return " and ".join(f"{name} == '{value}'" for name, value in self.conditions.items())

    @property
    def opposite_marker(self) -> str:
        """The marker for the machines that cannot install the wheel."""
        return " or ".join(f"{name} != '{value}'" for name, value in self.conditions.items())


@dataclass(frozen=True)
class _PyprojectFile:
    """A ``pyproject.toml`` with its content."""

    path: Path
    document: dict[str, Any]

    @classmethod
    def find(cls, folder: Path) -> _PyprojectFile | None:
        """Read a folder's file, if there is one. A damaged file counts as empty."""
        path = find_ignoring_case(folder, "pyproject.toml")
        if path is None:
            return None
        try:
            return cls(path, toml.load(path))
        except WheelguardError:
            return cls(path, {})

    def table(self, *keys: str) -> dict[str, Any]:
        """Return a nested table, or an empty one if the file has no such table."""
        table = self.document
        for key in keys:
            if not isinstance(table.get(key), dict):
                return {}
            table = table[key]
        return table

    def dependency_names(self) -> set[str | None]:
        """Name the dependencies of ``[project]``."""
        requirements = self.table("project").get("dependencies")
        if not isinstance(requirements, list):
            return set()
        return {wheels.requirement_name(str(requirement)) for requirement in requirements}


def instructions(
    paths: Sequence[Path], chosen: Selection, host: Host, python: str | None
) -> list[Instruction]:
    """Say how to install some wheels, for the project or the ``python`` that was checked."""
    folder = project_folder(chosen)
    pyproject = _PyprojectFile.find(folder)
    if pyproject:
        local_wheels = [_local_wheel(path, folder, host) for path in paths]
        # A lock file shows which tool is in use. The settings of a tool are only a hint.
        if find_ignoring_case(folder, "uv.lock"):
            return list(_for_uv(local_wheels, pyproject))
        if find_ignoring_case(folder, "poetry.lock"):
            return list(_for_poetry(local_wheels, pyproject))
        if "uv" in pyproject.table("tool"):
            return list(_for_uv(local_wheels, pyproject))
        if "poetry" in pyproject.table("tool"):
            return list(_for_poetry(local_wheels, pyproject))

    # pip takes paths from the current folder, even those in a requirements file.
    local_wheels = [_local_wheel(path, Path(), host) for path in paths]
    files = [file for file in chosen.requirement_files if kind_of(file) == "requirements"]
    return [_pip_command(local_wheels, python), _requirement_lines(local_wheels, files)]


def _local_wheel(path: Path, folder: Path, host: Host) -> _LocalWheel:
    wheel = wheels.parse_wheel_path(path)
    conditions = {}
    if wheel.name != guard.NAME:  # the guard is pure Python, and the repairs are for Linux
        conditions["sys_platform"] = "linux"
        conditions["platform_machine"] = host.machine
    fits_many_pythons = any(tag.startswith("py") or abi == "abi3" for tag, abi in wheel.pythons)
    if not fits_many_pythons:
        conditions["python_version"] = ".".join(host.python.split(".")[:2])
    return _LocalWheel(
        name=wheel.name,
        version=wheel.version,
        path=_seen_from(folder, path).as_posix(),
        conditions=conditions,
    )


def _seen_from(folder: Path, path: Path) -> Path:
    # On Windows, no relative path leads to another drive.
    if path.absolute().drive.lower() != folder.absolute().drive.lower():
        return path
    return Path(os.path.relpath(path, folder))


def _for_uv(
    local_wheels: Sequence[_LocalWheel], pyproject: _PyprojectFile
) -> Iterator[Instruction]:
    yield from _new_dependencies(local_wheels, pyproject)
    entries = {wheel.name: _uv_entry(wheel) for wheel in local_wheels}
    yield _table_entries(pyproject, "tool.uv.sources", entries)
    yield Instruction("Then run", ["uv sync"])


def _uv_entry(wheel: _LocalWheel) -> str:
    if not wheel.marker:
        return _inline_table(path=wheel.path)
    return _inline_table(path=wheel.path, marker=wheel.marker)


def _for_poetry(
    local_wheels: Sequence[_LocalWheel], pyproject: _PyprojectFile
) -> Iterator[Instruction]:
    if "dependencies" in pyproject.table("project"):
        yield from _new_dependencies(local_wheels, pyproject)
    entries = {wheel.name: _poetry_entry(wheel) for wheel in local_wheels}
    yield _table_entries(pyproject, "tool.poetry.dependencies", entries)
    yield Instruction("Then run", ["poetry lock", "poetry install"])


def _poetry_entry(wheel: _LocalWheel) -> str:
    if not wheel.marker:
        return _inline_table(path=wheel.path)
    from_file = _inline_table(path=wheel.path, markers=wheel.marker)
    from_index = _inline_table(version=wheel.version, markers=wheel.opposite_marker)
    return f"[\n  {from_file},\n  {from_index},\n]"


def _new_dependencies(
    local_wheels: Sequence[_LocalWheel], pyproject: _PyprojectFile
) -> Iterator[Instruction]:
    """Say which dependencies to add, if any. A source counts only for a direct dependency."""
    project = _file_with_project_table(pyproject)
    place = str(project.path) if project else "a member's pyproject.toml"
    known = project.dependency_names() if project else set()

    sentence = f"In {place}, add to the dependencies of [project]"
    requirements: list[str] = []
    for wheel in local_wheels:
        if wheel.name == guard.NAME:
            # With its version, the guard cannot come from an index, where anyone may take its name.
            requirements.insert(0, f"{wheel.name}=={wheel.version}")
            if guard.NAME in known:
                sentence += f", in place of the old {guard.NAME}"
        elif wheel.name not in known:
            requirements.append(wheel.name)
    if requirements:
        yield Instruction(sentence, [f"{_quoted(requirement)}," for requirement in requirements])


def _file_with_project_table(pyproject: _PyprojectFile) -> _PyprojectFile | None:
    """Return the file that lists the dependencies. The root of a workspace may have none."""
    if "project" in pyproject.document:
        return pyproject
    member = _PyprojectFile.find(Path())
    if member and "project" in member.document:
        return member
    return None


def _table_entries(
    pyproject: _PyprojectFile, table: str, entries: Mapping[str, str]
) -> Instruction:
    """Say how to get some entries into a table, which the file may or may not have."""
    *parents, last = table.split(".")
    lines = [f"{name} = {value}" for name, value in entries.items()]
    if last not in pyproject.table(*parents):
        return Instruction(f"In {pyproject.path}, add this table", [f"[{table}]", *lines])

    old_names = pyproject.table(*parents, last)
    if any(canonicalize_name(name) in entries for name in old_names):
        sentence = f"put these entries into [{table}], in place of the old ones"
    else:
        sentence = f"add to [{table}]"
    return Instruction(f"In {pyproject.path}, {sentence}", lines)


def _inline_table(**values: str) -> str:
    pairs = ", ".join(f"{key} = {_quoted(value)}" for key, value in values.items())
    return f"{{ {pairs} }}"


def _quoted(text: str) -> str:
    """Return a TOML string. TOML understands the escapes of JSON."""
    return json.dumps(text, ensure_ascii=False)


def _pip_command(local_wheels: Sequence[_LocalWheel], python: str | None) -> Instruction:
    if not python:
        words = ["pip", "install"]
    elif shutil.which("pip", path=os.path.dirname(python)):
        words = [os.path.normpath(python), "-m", "pip", "install"]
    else:  # uv makes environments without pip
        words = ["uv", "pip", "install", "--python", python]
    # A repaired wheel has the version of the original, which pip would leave in place.
    words += ["--force-reinstall", "--no-deps"]
    words += [_path_for_pip(wheel) for wheel in local_wheels]

    if os.name == "nt":
        command = subprocess.list2cmdline(words)
    else:
        command = " ".join(shell_word(word) for word in words)
    return Instruction("Install with", [command])


def _requirement_lines(local_wheels: Sequence[_LocalWheel], files: Sequence[str]) -> Instruction:
    # Once one requirement has a hash, pip demands a hash for all of them.
    needs_hashes = any(b"--hash" in Path(file).read_bytes() for file in files)
    lines = []
    for wheel in local_wheels:
        line = _path_for_pip(wheel)
        if wheel.marker:
            line += f" ; {wheel.marker}"
        if needs_hashes:
            digest = hashlib.sha256(Path(wheel.path).read_bytes()).hexdigest()
            line += f" --hash=sha256:{digest}"
        lines.append(line)
    place = files[0] if files else "your requirements file"
    return Instruction(f"For new environments, add to {place}", lines)


def _path_for_pip(wheel: _LocalWheel) -> str:
    """Return a wheel's path in a form that cannot be taken for a name or an option."""
    if wheel.path.startswith(".") or os.path.isabs(wheel.path):
        return wheel.path
    return f"./{wheel.path}"
