"""The edits of a project whose packages are listed in requirements files."""

from __future__ import annotations

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from wheelguard import guard
from wheelguard.commands.fix.project.change import Change, allows, take_marker, with_version
from wheelguard.commands.fix.project.edit import Edit, Instruction
from wheelguard.commands.fix.project.line_edits import AddLines, ReplaceLine
from wheelguard.commands.fix.project.local_wheel import LocalWheel
from wheelguard.commands.fix.project.pip_resolver import PipResolver
from wheelguard.commands.fix.project.tool import Declaration, ManagedProject
from wheelguard.commands.selection import Selection
from wheelguard.environment.interpreter import Interpreter
from wheelguard.install.projects.written_lines import constraint_files, read_lines, split_line
from wheelguard.text import shells

_HASH_OPTION = re.compile(r"(?:^|\s)--(?:hash|require-hashes)\b")
_GUARD_PATH = re.compile(rf"\s*(?P<path>(?:.*[/\\])?{guard.PACKAGE}-[^/\\\s]*\.whl)")
_CONTINUATION = " \\\n    "


@dataclass(frozen=True)
class _FileSet:
    """Some requirements files that are read together, with all that they include."""

    #: The file that takes the new requirements.
    main: Path
    lines: Mapping[Path, Sequence[str]]
    #: Those of the files that hold constraints.
    constraints: Sequence[Path]

    @classmethod
    def read(cls, files: Sequence[Path], interpreter: Interpreter) -> _FileSet:
        return cls(files[0], read_lines(files, interpreter), constraint_files(files, interpreter))

    @property
    def needs_hashes(self) -> bool:
        """Once one requirement has a hash, pip demands a hash for all of them."""
        return any(_HASH_OPTION.search("\n".join(lines)) for lines in self.lines.values())

    def written_lines(self) -> Iterator[tuple[Path, str]]:
        for file, lines in self.lines.items():
            for line in lines:
                yield file, line.strip()

    def declarations(self) -> list[Declaration]:
        found = []
        for file, line in self.written_lines():
            requirement, _ = split_line(line)
            if requirement and not _GUARD_PATH.match(line):
                found.append(Declaration(file, line, requirement))
        return found


class PipProject(ManagedProject):
    """Requirements files. A ``NAME.in`` and the ``NAME.txt`` that was made from it both change."""

    def __init__(
        self, files: Sequence[str], folder: Path, chosen: Selection, interpreter: Interpreter
    ) -> None:
        super().__init__(folder, chosen, interpreter)
        self._files = list(dict.fromkeys(_beside(Path(file), ".in", ".txt") for file in files))
        self._resolver = PipResolver(self._files, folder, interpreter)

    @functools.cached_property
    def _installed_set(self) -> _FileSet:
        """The files that pip is given."""
        return _FileSet.read(self._files, self.interpreter)

    @functools.cached_property
    def _sets(self) -> list[_FileSet]:
        """The files that pip is given, and then the inputs from which those are compiled."""
        if not self._files:  # the packages come from a pylock.toml, or from an environment
            return []
        inputs = []
        for file in self._installed_set.lines:
            source = _beside(file, ".txt", ".in")
            if source != file and file not in self._installed_set.constraints:
                inputs.append(source)
        if not inputs:
            return [self._installed_set]
        return [self._installed_set, _FileSet.read(inputs, self.interpreter)]

    def source_files(self) -> list[str]:
        return [str(file) for file in self._files]

    def declarations(self) -> list[Declaration]:
        return [declared for files in self._sets for declared in files.declarations()]

    def is_installed_as(self, releases: Mapping[str, str]) -> bool:
        files = self._installed_set
        for declared in files.declarations():
            if not self.holds_here(declared.requirement):
                continue
            version = releases.get(declared.name)
            if version is None and declared.file not in files.constraints:
                return False
            if version and not allows(declared.requirement, version):
                return False
        versions = {path.name.split("-")[1] for path in self.guard_files()}
        if guard.NAME in releases:
            return versions == {releases[guard.NAME]}
        return not versions

    def guard_files(self) -> list[Path]:
        matches = [_GUARD_PATH.match(line) for _, line in self._installed_set.written_lines()]
        return [self.folder / match["path"] for match in matches if match]

    def edits(self, change: Change) -> list[Edit]:
        edits: list[Edit] = []
        for files in self._sets:
            edits += self._wheel_edits(files, change)
            edits += self._pin_edits(files, change)
        # Two sets may include the same file.
        return [edit for index, edit in enumerate(edits) if edit not in edits[:index]]

    def _pin_edits(self, files: _FileSet, change: Change) -> Iterator[Edit]:
        undeclared = []
        for name, version in change.pins.items():
            own = [old for old in files.declarations() if old.name == name]
            own = [old for old in own if self.holds_here(old.requirement)]
            for old in own:
                text, *options = re.split(r"\s+(?=--)", old.line)
                kept = [option for option in options if not _HASH_OPTION.match(option)]
                line = " ".join([with_version(text, version), *kept])
                if len(kept) < len(options):
                    line = self._with_hashes(line, name, version)
                yield ReplaceLine(old.file, name, old.line, line)
            if not own:
                undeclared.append(name)
        if not undeclared:
            return

        lines = [change.pin_line(name) for name in undeclared]
        # With hashes, or in a compiled file, every package is listed as a requirement.
        if files.needs_hashes:
            for index, name in enumerate(undeclared):
                lines[index] = self._with_hashes(lines[index], name, change.pins[name])
            yield AddLines(files.main, lines)
        else:
            yield AddLines(self._home_of_constraints(files), lines)

    def _home_of_constraints(self, files: _FileSet) -> Path:
        """Choose the file for an indirect dependency's pin.

        No new file is made for it, since an image or a script may copy only the files it knows.
        """
        for file in files.constraints:
            is_compiled = _beside(file, ".txt", ".in") != file
            if not is_compiled and file.resolve().is_relative_to(self.folder.resolve()):
                return file
        return files.main

    def _with_hashes(self, line: str, name: str, version: str) -> str:
        return _CONTINUATION.join([line, *self._resolver.hash_options(name, version)])

    def _wheel_edits(self, files: _FileSet, change: Change) -> Iterator[Edit]:
        wheels = self.local_wheels(change)
        new_lines = {}
        for wheel in wheels:
            new_lines[wheel.name] = self._line_for(wheel, needs_hash=files.needs_hashes)

        for file, line in files.written_lines():
            if _GUARD_PATH.match(line) and (change.removes_guard or guard.NAME in new_lines):
                yield ReplaceLine(file, guard.NAME, line, new_lines.pop(guard.NAME, ""))
        present = [line.split() for _, line in files.written_lines()]
        missing = [line for line in new_lines.values() if line.split() not in present]
        if missing:
            yield AddLines(files.main, missing)
        yield from _narrowed_lines(wheels, files)

    def _line_for(self, wheel: LocalWheel, *, needs_hash: bool) -> str:
        line = _path_for_pip(wheel)
        if wheel.marker:
            line += f" ; {wheel.marker}"
        if needs_hash:
            digest = hashlib.sha256((self.folder / wheel.path).read_bytes()).hexdigest()
            line += f" --hash=sha256:{digest}"
        return line

    def instructions(self, change: Change, python: str | None) -> list[Instruction]:
        steps = []
        words = [_path_for_pip(wheel) for wheel in self.local_wheels(change)]
        words += [change.pin_line(name) for name in change.pins]
        if words:
            # A repaired wheel has the version of the original, which pip would leave in place.
            command = _pip_command(python, "install", "--force-reinstall", "--no-deps", *words)
            steps.append(Instruction("Install with", [command]))
        if self._files:
            return steps + [edit.instruction() for edit in self.edits(change)]
        lines = [self._line_for(wheel, needs_hash=False) for wheel in self.local_wheels(change)]
        lines += [change.pin_line(name) for name in change.pins]
        if lines:
            steps.append(Instruction("For new environments, add to your requirements file", lines))
        return steps

    def lock(self, change: Change, verified: Mapping[str, str]) -> None:
        self._resolver.confirm(change, verified)

    def sync_command(self, change: Change, python: str | None) -> list[str]:
        commands = []
        if change.removes_guard:
            commands.append(_pip_command(python, "uninstall", guard.NAME))
        words = []
        if any(wheel.name != guard.NAME for wheel in self.local_wheels(change)):
            words.append("--force-reinstall")  # pip would leave the original in place
        for file in self._files:
            words += ["-r", os.path.relpath(file, self.folder)]
        if not self.folder.samefile("."):
            commands.append(shells.enter_folder(str(self.folder), shells.host_system()))
            python = python and os.path.abspath(python)
        return [*commands, _pip_command(python, "install", *words)]


def _beside(file: Path, suffix: str, other_suffix: str) -> Path:
    """Return the file of the same name with another suffix, or the file itself if there is none."""
    if file.suffix == suffix and file.with_suffix(other_suffix).is_file():
        return file.with_suffix(other_suffix)
    return file


def _narrowed_lines(wheels: Sequence[LocalWheel], files: _FileSet) -> Iterator[Edit]:
    """Keep a line with a URL or a hash for the other machines. It would contradict the wheel."""
    by_name = {wheel.name: wheel for wheel in wheels if wheel.marker}
    for declared in files.declarations():
        wheel = by_name.get(declared.name)
        _, options = split_line(declared.line)
        if wheel is None or not (declared.requirement.url or options):
            continue
        requirement = Requirement(str(declared.requirement))
        old_marker = take_marker(requirement)
        marker = wheel.rest_of(old_marker)
        if marker != old_marker:
            line = _CONTINUATION.join([f"{requirement} ; {marker}", *options]) if marker else ""
            yield ReplaceLine(declared.file, wheel.name, declared.line, line)


def _pip_command(python: str | None, action: str, *arguments: str) -> str:
    if not python:
        words = ["pip", action]
    elif shutil.which("pip", path=os.path.dirname(python)):
        words = [os.path.normpath(python), "-m", "pip", action]
    else:  # uv makes environments without pip
        words = ["uv", "pip", action, "--python", python]
    words += arguments
    return shells.host_command(words)


def _path_for_pip(wheel: LocalWheel) -> str:
    """Return a wheel's path in a form that cannot be taken for a name or an option."""
    if wheel.path.startswith(".") or os.path.isabs(wheel.path):
        return wheel.path
    return f"./{wheel.path}"
