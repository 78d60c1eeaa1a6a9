"""The lines that make a project's own tool install some wheels."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelguard import guard
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import kind_of, named
from wheelguard.model import Host
from wheelguard.text import toml
from wheelguard.text.escapes import shell_word

#: A sentence, and the lines to paste.
Instruction = tuple[str, list[str]]


@dataclass(frozen=True)
class _Source:
    name: str
    version: str
    #: From the project's folder.
    path: str
    #: Where the wheel can be installed. Other machines keep the release from the index.
    marker: str


def instructions(
    paths: Sequence[Path], chosen: Selection, host: Host, python: str | None
) -> list[Instruction]:
    """Say how to install some wheels, for the project or the ``python`` that was checked."""
    folder = project_folder(chosen)
    document = _read(file := named(folder, "pyproject.toml"))
    sources = [_source(path, folder, host) for path in paths]
    tools = _table(document, "tool")
    if file and (named(folder, "uv.lock") or ("uv" in tools and not named(folder, "poetry.lock"))):
        return list(_for_uv(sources, file, document))
    if file and (named(folder, "poetry.lock") or "poetry" in tools):
        return list(_for_poetry(sources, file, document))
    listed = [each for each in chosen.requirement_files if kind_of(each) == "requirements"]
    return list(_for_pip([_source(path, Path(), host) for path in paths], listed, python))


def _read(file: Path | None) -> dict[str, Any]:
    with contextlib.suppress(WheelguardError):
        return toml.load(file) if file else {}
    return {}


def _source(path: Path, folder: Path, host: Host) -> _Source:
    wheel, tests = wheels.named_like(path), []
    if wheel.name != guard.NAME:
        tests = ["sys_platform == 'linux'", f"platform_machine == '{host.machine}'"]
    if not any(name.startswith("py") or abi == "abi3" for name, abi in wheel.pythons):
        tests.append(f"python_version == '{'.'.join(host.python.split('.')[:2])}'")
    place = Path(os.path.relpath(path, folder) if _is_near(path, folder) else path).as_posix()
    return _Source(wheel.name, wheel.version, place, " and ".join(tests))


def _is_near(path: Path, folder: Path) -> bool:
    """Say whether a relative path can lead to a file. On Windows, none leads to another drive."""
    return path.absolute().drive.lower() == folder.absolute().drive.lower()


def _table(document: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        document = document[key] if isinstance(document.get(key), dict) else {}
    return document


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _dependencies(
    sources: Sequence[_Source], file: Path, document: dict[str, Any]
) -> Iterator[Instruction]:
    """A source counts only for a direct dependency. A workspace's root may not be a project."""
    place = str(file)
    if "project" not in document:
        document = _read(member := named(Path(), "pyproject.toml"))
        place = str(member) if "project" in document else "a member's pyproject.toml"
    lines = _table(document, "project").get("dependencies")
    known = {wheels.name_in(str(each)) for each in lines} if isinstance(lines, list) else set()
    # With its version, the guard cannot be taken from an index, where anyone may claim its name.
    added = [f"{each.name}=={each.version}" for each in sources if each.name == guard.NAME]
    how = f", in place of the old {guard.NAME}" * (bool(added) and guard.NAME in known)
    added += [each.name for each in sources if each.name not in (*known, guard.NAME)]
    if added:
        sentence = f"In {place}, add to the dependencies of [project]{how}"
        yield sentence, [f"{_quoted(each)}," for each in added]


def _entries(
    file: Path, document: dict[str, Any], table: str, entries: dict[str, str]
) -> Instruction:
    *above, last = table.split(".")
    lines = [f"{name} = {value}" for name, value in entries.items()]
    if last not in _table(document, *above):
        return f"In {file}, add this table", [f"[{table}]", *lines]
    if entries.keys() & set(map(canonicalize_name, _table(document, *above, last))):
        return f"In {file}, put these entries into [{table}], in place of the old ones", lines
    return f"In {file}, add to [{table}]", lines


def _for_uv(
    sources: Sequence[_Source], file: Path, document: dict[str, Any]
) -> Iterator[Instruction]:
    yield from _dependencies(sources, file, document)
    entries = {
        each.name: f"{{ path = {_quoted(each.path)}"
        + (f", marker = {_quoted(each.marker)} }}" if each.marker else " }")
        for each in sources
    }
    yield _entries(file, document, "tool.uv.sources", entries)
    yield "Then run", ["uv sync"]


def _for_poetry(
    sources: Sequence[_Source], file: Path, document: dict[str, Any]
) -> Iterator[Instruction]:
    if "dependencies" in _table(document, "project"):
        yield from _dependencies(sources, file, document)
    entries = {each.name: _poetry_entry(each) for each in sources}
    yield _entries(file, document, "tool.poetry.dependencies", entries)
    yield "Then run", ["poetry lock", "poetry install"]


def _poetry_entry(source: _Source) -> str:
    path = f"path = {_quoted(source.path)}"
    if not source.marker:
        return f"{{ {path} }}"
    elsewhere = source.marker.replace("==", "!=").replace(" and ", " or ")
    return (
        f"[\n  {{ {path}, markers = {_quoted(source.marker)} }},\n"
        f"  {{ version = {_quoted(source.version)}, markers = {_quoted(elsewhere)} }},\n]"
    )


def _as_path(path: str) -> str:
    return path if path.startswith(".") or os.path.isabs(path) else f"./{path}"


def _for_pip(
    sources: Sequence[_Source], files: Sequence[str], python: str | None
) -> Iterator[Instruction]:
    paths = [_as_path(each.path) for each in sources]
    program = ["pip", "install"]
    if python and shutil.which("pip", path=os.path.dirname(python)):
        program = [os.path.normpath(python), "-m", *program]
    elif python:
        program = ["uv", *program, "--python", python]
    # A repaired wheel has the version of the original, which pip would leave in place.
    words = [*program, "--force-reinstall", "--no-deps", *paths]
    line = subprocess.list2cmdline(words) if os.name == "nt" else " ".join(map(shell_word, words))
    yield "Install with", [line]

    is_hashed = any(b"--hash" in Path(each).read_bytes() for each in files)
    lines = [
        path
        + f" ; {each.marker}" * bool(each.marker)
        + f" --hash=sha256:{hashlib.sha256(Path(path).read_bytes()).hexdigest()}" * is_hashed
        for path, each in zip(paths, sources, strict=True)
    ]
    place = files[0] if files else "your requirements file"
    yield f"For new environments, add to {place}", lines
