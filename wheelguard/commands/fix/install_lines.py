"""The lines that make a project's own tool install some wheels."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard import guard
from wheelguard.commands.fix.local_wheel import LocalWheel
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment import wheels
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.origins import entries_for, poetry_tables
from wheelguard.install.projects.file_kinds import find_ignoring_case, kind_of
from wheelguard.install.projects.written_lines import read_lines, split_line
from wheelguard.model import Host
from wheelguard.text import toml
from wheelguard.text.escapes import shell_word

#: A source of uv, or a constraint of Poetry.
_Entry = dict[str, Any]

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_HASH_OPTION = re.compile(r"(?:^|\s)--(?:hash|require-hashes)\b")


class Instruction(NamedTuple):
    """A sentence that says what to do, and the lines to paste."""

    sentence: str
    lines: list[str]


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

    def url_requirements(self, name: str) -> list[str]:
        """Return the requirements in ``[project]`` that take a package from a URL."""
        lines = list(self.table("project").get("dependencies", []))
        for extra_lines in self.table("project", "optional-dependencies").values():
            lines += extra_lines
        own = [line for line in lines if wheels.requirement_name(line) == name]
        return [line for line in own if Requirement(line).url]


def instructions(
    paths: Sequence[Path], chosen: Selection, host: Host, python: str | None
) -> list[Instruction]:
    """Say how to install some wheels, for the project or the ``python`` that was checked."""
    folder = project_folder(chosen)
    pyproject = _PyprojectFile.find(folder)
    if pyproject:
        local_wheels = [LocalWheel.at(path, folder, host) for path in paths]
        # A lock file shows which tool is in use. The settings of a tool are only a hint.
        if find_ignoring_case(folder, "uv.lock"):
            return list(_for_uv(local_wheels, pyproject, chosen))
        if find_ignoring_case(folder, "poetry.lock"):
            return list(_for_poetry(local_wheels, pyproject))
        if "uv" in pyproject.table("tool"):
            return list(_for_uv(local_wheels, pyproject, chosen))
        if "poetry" in pyproject.table("tool"):
            return list(_for_poetry(local_wheels, pyproject))

    # pip takes paths from the current folder, even those in a requirements file.
    local_wheels = [LocalWheel.at(path, Path(), host) for path in paths]
    files = _requirement_files(chosen, folder)
    lines_by_file = read_lines(files, find_interpreter(None, inert=True)) if files else {}
    # Once one requirement has a hash, pip demands a hash for all of them.
    needs_hashes = any(_HASH_OPTION.search("\n".join(lines)) for lines in lines_by_file.values())
    return [
        _pip_command(local_wheels, python),
        _requirement_lines(local_wheels, files, needs_hashes=needs_hashes),
        *_narrowed_lines(local_wheels, lines_by_file),
    ]


def _for_uv(
    local_wheels: Sequence[LocalWheel], pyproject: _PyprojectFile, chosen: Selection
) -> Iterator[Instruction]:
    project = _file_with_project_table(pyproject, chosen)
    member = _member_file(pyproject, chosen)
    undeclared = []
    in_root = {}
    in_member = {}
    for wheel in local_wheels:
        # A member's own source takes the place of the workspace's.
        if member and (old := entries_for(wheel.name, member.table("tool", "uv", "sources"))):
            path = os.path.relpath(pyproject.path.parent / wheel.path, member.path.parent)
            seen_from_member = dataclasses.replace(wheel, path=Path(path).as_posix())
            scopes = _scopes_of(wheel, old, pyproject, chosen)
            in_member[wheel.name] = _uv_sources(seen_from_member, old, scopes)
        else:
            old = entries_for(wheel.name, pyproject.table("tool", "uv", "sources"))
            in_root[wheel.name] = _uv_sources(wheel, old, _scopes_of(wheel, old, pyproject, chosen))
        # A package with a source is declared already. A line in [project] would escape a source
        # that is only for an extra or a group.
        if not old or wheel.name == guard.NAME:
            undeclared.append(wheel)

    yield from _new_dependencies(undeclared, project, with_markers=True)
    if in_root:
        yield _table_entries(pyproject, ("tool", "uv", "sources"), in_root)
    if member and in_member:
        yield _table_entries(member, ("tool", "uv", "sources"), in_member)
    yield Instruction("Then run", ["uv sync"])


def _uv_sources(
    wheel: LocalWheel, old: Sequence[Any], scopes: Sequence[tuple[str, str]]
) -> list[_Entry]:
    """Return a package's sources: the wheel, and the old sources for all other machines."""
    own: _Entry = {"path": wheel.path}
    if not wheel.marker:
        return [own]
    own["marker"] = wheel.marker
    sources = [{**own, key: name} for key, name in scopes] or [own]
    for source in old:
        if scopes and not any(_has_scope(source, *scope) for scope in scopes):
            sources.append(source)
        elif marker := wheel.rest_of(source.get("marker", "")):
            sources.append({**source, "marker": marker})
    return sources


def _scopes_of(
    wheel: LocalWheel, old: Sequence[_Entry], pyproject: _PyprojectFile, chosen: Selection
) -> list[tuple[str, str]]:
    """Return the extras and groups whose build was repaired, where each has a source of its own."""
    named = [("extra", name) for name in chosen.extras]
    named += [("group", name) for name in chosen.groups]
    scopes = [scope for scope in named if any(_has_scope(source, *scope) for source in old)]
    if scopes:
        return scopes

    # An environment does not say which extra it was made for, but the release often does.
    indexes = _indexes_with_release(wheel, pyproject)
    for source in old:
        for key in ("extra", "group"):
            if key in source and source.get("index") in indexes:
                scopes.append((key, source[key]))
    return list(dict.fromkeys(scopes))


def _indexes_with_release(wheel: LocalWheel, pyproject: _PyprojectFile) -> set[str]:
    """Name the project's indexes from which ``uv.lock`` takes a wheel's release."""
    try:
        packages = toml.load(pyproject.path.with_name("uv.lock")).get("package", [])
    except WheelguardError:
        return set()
    urls = set()
    for package in packages:
        if package.get("name") == wheel.name and package.get("version") == wheel.version:
            urls.add(package.get("source", {}).get("registry", "").rstrip("/"))
    names = set()
    for index in pyproject.table("tool", "uv").get("index", []):
        if "name" in index and index.get("url", "").rstrip("/") in urls:
            names.add(index["name"])
    return names


def _has_scope(source: _Entry, key: str, name: str) -> bool:
    return canonicalize_name(source.get(key, "")) == canonicalize_name(name)


def _for_poetry(
    local_wheels: Sequence[LocalWheel], pyproject: _PyprojectFile
) -> Iterator[Instruction]:
    tables = poetry_tables(pyproject.table("tool", "poetry"))
    main = ("dependencies",)
    changes: dict[tuple[str, ...], dict[str, list[_Entry]]] = {}
    in_main = []
    for wheel in local_wheels:
        if wheel.marker and (with_urls := pyproject.url_requirements(wheel.name)):
            # Poetry refuses a path for a requirement that has a URL, so the requirement is split.
            for line in with_urls:
                yield from _split_requirement(line, wheel, pyproject.path)
            changes.setdefault(main, {})[wheel.name] = _poetry_entries(wheel, old=[])
            continue
        homes = [keys for keys, table in tables.items() if entries_for(wheel.name, table)]
        for keys in homes or [main]:
            old = entries_for(wheel.name, tables[keys])
            if not old:
                # A constraint in [project] still applies beside this entry.
                is_declared = wheel.name in pyproject.dependency_names()
                old = [{"version": "*" if is_declared else wheel.version}]
            changes.setdefault(keys, {})[wheel.name] = _poetry_entries(wheel, old)
        if not homes or wheel.name == guard.NAME:
            in_main.append(wheel)

    if "dependencies" in pyproject.table("project"):
        yield from _new_dependencies(in_main, pyproject, with_markers=False)
    for keys, entries in changes.items():
        yield _table_entries(pyproject, ("tool", "poetry", *keys), entries)
    yield Instruction("Then run", ["poetry lock", "poetry install"])


def _split_requirement(line: str, wheel: LocalWheel, file: Path) -> Iterator[Instruction]:
    """Say how to keep a requirement's URL for only the machines that cannot install a wheel."""
    requirement = Requirement(line)
    old_marker = _take_marker(requirement)
    marker = wheel.rest_of(old_marker)
    if marker == old_marker:
        return
    lines = [f"{requirement} ; {marker}"] if marker else []
    requirement.url = None
    lines.append(f"{requirement}; {wheel.marker}")
    sentence = f"In {file}, replace the requirement that starts with {requirement} @ by"
    yield Instruction(sentence, [f"{_quoted(new_line)}," for new_line in lines])


def _take_marker(requirement: Requirement) -> str:
    """Remove a requirement's marker, and return it with the quotes that a wheel's marker has."""
    marker = str(requirement.marker or "").replace('"', "'")
    requirement.marker = None
    return marker


def _poetry_entries(wheel: LocalWheel, old: Sequence[Any]) -> list[_Entry]:
    """Return a package's constraints: the wheel, and the old ones for all other machines."""
    own: _Entry = {"path": wheel.path}
    if not wheel.marker:
        return [own]
    own["markers"] = wheel.marker
    entries = [own]
    for written in old:
        entry = written if isinstance(written, dict) else {"version": written}
        for key in ("extras", "optional"):
            if key in entry:
                own[key] = entry[key]
        marker = wheel.rest_of(entry.get("markers", ""))
        if marker:
            entries.append({**entry, "markers": marker})
    return entries


def _new_dependencies(
    local_wheels: Sequence[LocalWheel], project: _PyprojectFile | None, *, with_markers: bool
) -> Iterator[Instruction]:
    """Say which dependencies to add, if any. A source counts only for a direct dependency."""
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
            # Other machines may not need the package, or may get it from another place.
            requirements.append(f"{wheel.name}; {wheel.marker}" if with_markers else wheel.name)
    if requirements:
        yield Instruction(sentence, [f"{_quoted(requirement)}," for requirement in requirements])


def _file_with_project_table(pyproject: _PyprojectFile, chosen: Selection) -> _PyprojectFile | None:
    """Return the file that lists the dependencies. The root of a workspace may have none."""
    if "project" in pyproject.document:
        return pyproject
    return _member_file(pyproject, chosen)


def _member_file(root: _PyprojectFile, chosen: Selection) -> _PyprojectFile | None:
    """Return the file of the workspace's member that the user has named, or works in."""
    member = _PyprojectFile.find(chosen.home or Path())
    if member is None or "project" not in member.document:
        return None
    is_below_root = root.path.resolve().parent in member.path.resolve().parent.parents
    return member if is_below_root else None


def _table_entries(
    pyproject: _PyprojectFile, keys: Sequence[str], entries: Mapping[str, Sequence[_Entry]]
) -> Instruction:
    """Say how to get some entries into a table, which the file may or may not have."""
    table = ".".join(key if _BARE_KEY.fullmatch(key) else _quoted(key) for key in keys)
    lines = [f"{name} = {_one_or_list(values)}" for name, values in entries.items()]
    if keys[-1] not in pyproject.table(*keys[:-1]):
        return Instruction(f"In {pyproject.path}, add this table", [f"[{table}]", *lines])

    if any(canonicalize_name(name) in entries for name in pyproject.table(*keys)):
        sentence = f"put these entries into [{table}], in place of the old ones"
    else:
        sentence = f"add to [{table}]"
    return Instruction(f"In {pyproject.path}, {sentence}", lines)


def _one_or_list(entries: Sequence[_Entry]) -> str:
    if len(entries) == 1:
        return _inline_table(entries[0])
    lines = [f"  {_inline_table(entry)},\n" for entry in entries]
    return f"[\n{''.join(lines)}]"


def _inline_table(entry: _Entry) -> str:
    pairs = ", ".join(f"{key} = {_quoted(value)}" for key, value in entry.items())
    return f"{{ {pairs} }}"


def _quoted(value: object) -> str:
    """Return a string, a boolean or a list in TOML, which writes them as JSON does."""
    return json.dumps(value, ensure_ascii=False, default=str)


def _pip_command(local_wheels: Sequence[LocalWheel], python: str | None) -> Instruction:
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


def _requirement_files(chosen: Selection, folder: Path) -> list[str]:
    """Return the files that were checked, or else the project's own file."""
    files = [file for file in chosen.requirement_files if kind_of(file) == "requirements"]
    if not files and (own := find_ignoring_case(folder, "requirements.txt")):
        return [str(own)]
    return files


def _narrowed_lines(
    local_wheels: Sequence[LocalWheel], lines_by_file: Mapping[Path, Sequence[str]]
) -> Iterator[Instruction]:
    """Keep a line with a URL or a hash for the other machines. It would contradict the wheel."""
    by_name = {wheel.name: wheel for wheel in local_wheels if wheel.marker}
    for file, lines in lines_by_file.items():
        for line in lines:
            requirement, options = split_line(line)
            if requirement is None:
                continue
            wheel = by_name.get(canonicalize_name(requirement.name))
            if wheel is None or not (requirement.url or options):
                continue
            old_marker = _take_marker(requirement)
            marker = wheel.rest_of(old_marker)
            if marker == old_marker:
                continue
            if marker is None:
                yield Instruction(
                    f"In {file}, remove the line that starts with", [str(requirement)]
                )
                continue
            narrowed = " \\\n    ".join([f"{requirement} ; {marker}", *options])
            yield Instruction(f"In {file}, replace the line of {wheel.name} with", [narrowed])


def _requirement_lines(
    local_wheels: Sequence[LocalWheel], files: Sequence[str], *, needs_hashes: bool
) -> Instruction:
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


def _path_for_pip(wheel: LocalWheel) -> str:
    """Return a wheel's path in a form that cannot be taken for a name or an option."""
    if wheel.path.startswith(".") or os.path.isabs(wheel.path):
        return wheel.path
    return f"./{wheel.path}"
