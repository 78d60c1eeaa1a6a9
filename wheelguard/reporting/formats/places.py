"""Choose the line of the user's repository at which a finding is shown.

GitHub shows an alert or an annotation only on a committed file, and a wheel's files are not.
"""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.host.process_log import run_logged
from wheelguard.model import Finding, Location, Origin, Report

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "requirements.txt")
_INSTALLATION_FOLDERS = frozenset(["site-packages", "dist-packages"])
#: Matches a name in a requirement or a setting, but not in a sentence or a path.
_PACKAGE_NAME = re.compile(
    r"""(?:^|["'=,])\s*([A-Za-z0-9][\w.-]*)\s*(?=$|["',;@(\[<>=!~\\])""", flags=re.ASCII
)
_NOTEBOOK_CELL = re.compile(r":cell \d+$")
_GIT_TIMEOUT_SECONDS = 60


class AlertLocator:
    """Finds locations, relative to the root of the repository that holds the working folder."""

    def __init__(self, report: Report) -> None:
        self._root = _repository_root(Path.cwd())
        self._tracked = _tracked_files(self._root)
        self._requirement_files = self._find_requirement_files(report.inputs)
        self._lines_by_file = {
            file: _first_lines(self._root / file) for file in self._requirement_files
        }

    def locate(self, finding: Finding) -> Location:
        """Return the user's import of an involved package, or else the line that requires one."""
        for origin in finding.origins:
            if location := self._last_own_import(origin):
                return location
        if location := self._requirement_line(finding):
            return location
        if finding.location is not None:
            location = self._in_repository(finding.location)
            if location is not None:
                return location
        return Location(self._fallback_file, line=1)

    def _find_requirement_files(self, inputs: Sequence[str]) -> list[str]:
        """Return the committed files that may name packages, starting with the job's inputs."""
        candidates = list(inputs)
        for folder in (Path.cwd(), *Path.cwd().parents):
            candidates.extend(str(folder / name) for name in _PROJECT_FILES)

        files = []
        for candidate in candidates:
            if file := self._committed_path(candidate):
                files.append(file)
        return files

    def _last_own_import(self, origin: Origin) -> Location | None:
        """Follow a chain of imports from the user's end, to its last line in the repository."""
        last = None
        for step in origin.imports:
            location = self._in_repository(step.location)
            if location is None:
                break
            last = location
        return last

    def _requirement_line(self, finding: Finding) -> Location | None:
        """Return a line that names a party, or a distribution that has brought a party in."""
        names = list(finding.distributions)
        for origin in finding.origins:
            names.extend(origin.required_by)

        for file, lines in self._lines_by_file.items():
            for name in names:
                line = lines.get(canonicalize_name(name))
                if line is not None:
                    return Location(file, line)
        return None

    @cached_property
    def _fallback_file(self) -> str:
        """Some committed file. The choice is stable, so that GitHub knows the alert next time."""
        if self._requirement_files:
            return self._requirement_files[0]
        readme_first = sorted(self._tracked, key=lambda file: (not file.startswith("README"), file))
        for tracked in readme_first:
            if file := self._committed_path(str(self._root / tracked)):
                return file
        return "pyproject.toml"

    def _in_repository(self, location: Location) -> Location | None:
        file = self._committed_path(_NOTEBOOK_CELL.sub("", location.file))
        if file is None:
            return None
        # The lines of a notebook's cell are not the lines of its file.
        if _NOTEBOOK_CELL.search(location.file):
            return Location(file, line=1)
        return Location(file, max(location.line, 1))

    def _committed_path(self, file: str) -> str | None:
        """Return a file's path from the root, or None if GitHub could show no alert there."""
        if not os.path.isfile(file):
            return None
        # GitHub follows no links.
        path = Path(file).resolve()
        if not path.is_relative_to(self._root) or path.suffix == ".whl":
            return None

        relative = path.relative_to(self._root)
        # A committed environment is still not the user's own code.
        if not _INSTALLATION_FOLDERS.isdisjoint(relative.parts):
            return None
        # Where git tracks nothing, as in an unpacked archive, any file counts.
        if self._tracked and str(relative) not in self._tracked:
            return None
        return str(relative)


def _repository_root(start: Path) -> Path:
    for folder in (start, *start.parents):
        if os.path.exists(folder / ".git"):
            return folder
    return start


def _tracked_files(root: Path) -> frozenset[str]:
    """Return the files that git tracks. The set is empty if git cannot tell."""
    # A repository's configuration could name a program to run as its file monitor.
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z"]
    try:
        result = run_logged(command, _GIT_TIMEOUT_SECONDS, cwd=root)
        result.check_returncode()
    except (OSError, subprocess.SubprocessError):
        return frozenset()
    return frozenset(name for name in os.fsdecode(result.stdout).split("\0") if name)


def _first_lines(file: Path) -> dict[str, int]:
    """Return the number of the first line that has each package's name."""
    # Names are ASCII. Dropping zeros and other bytes reads UTF-16 and a byte order mark as well.
    content = file.read_bytes().replace(b"\0", b"")
    first_lines: dict[str, int] = {}
    for number, line in enumerate(content.splitlines(), start=1):
        without_comment, _, _ = line.decode("ascii", "ignore").partition("#")
        for name in _PACKAGE_NAME.findall(without_comment):
            first_lines.setdefault(canonicalize_name(name), number)
    return first_lines
