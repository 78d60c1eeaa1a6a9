"""Choose the line of the user's repository at which a finding is shown.

GitHub shows an alert or an annotation only on a committed file, and a wheel's files are not.
"""

from __future__ import annotations

import itertools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.model import Finding, Location, Report

_PROJECT_FILES = ("pyproject.toml", "setup.cfg", "setup.py", "requirements.txt")
_INSTALLED = frozenset(["site-packages", "dist-packages"])
#: Matches a name in a requirement or a setting, but not in a sentence or a path.
_NAMED = re.compile(
    r"""(?:^|["'=,])\s*([A-Za-z0-9][\w.-]*)\s*(?=$|["',;@(\[<>=!~\\])""", flags=re.ASCII
)


class AlertLocator:
    """Finds locations, relative to the root of the repository that holds the working folder."""

    def __init__(self, report: Report) -> None:
        folders = [Path.cwd(), *Path.cwd().parents]
        self._root = next((each for each in folders if os.path.exists(each / ".git")), folders[0])
        self._tracked = _tracked(self._root)
        project = (str(folder / name) for folder in folders for name in _PROJECT_FILES)
        self._files = list(filter(None, map(self._committed, [*report.inputs, *project])))
        self._names = {file: _first_lines(self._root / file) for file in self._files}

    def of(self, finding: Finding) -> Location:
        """Return the user's import of an involved package, or else the line that requires one."""
        return next(self._candidates(finding))

    def _candidates(self, finding: Finding) -> Iterator[Location]:
        for origin in finding.origins:
            steps = (self._own(step.location) for step in origin.imports)
            yield from filter(None, reversed(list(itertools.takewhile(bool, steps))))
        requirers = [name for origin in finding.origins for name in origin.required_by]
        for file, lines in self._names.items():
            for name in map(canonicalize_name, [*finding.distributions, *requirers]):
                if name in lines:
                    yield Location(file, lines[name])
        if finding.location and (own := self._own(finding.location)):
            yield own
        # Any committed file will do, but it has to be the same one next time.
        others = sorted(self._tracked or (), key=lambda f: (not f.startswith("README"), f))
        committed = filter(None, (self._committed(str(self._root / file)) for file in others))
        for file in itertools.chain(self._files, committed, _PROJECT_FILES):
            yield Location(file, 1)

    def _own(self, location: Location) -> Location | None:
        name, in_cell = re.subn(r":cell \d+$", "", location.file)  # its lines are not the file's
        file = self._committed(name)
        return Location(file, 1 if in_cell else max(location.line, 1)) if file else None

    def _committed(self, file: str) -> str | None:
        if not os.path.isfile(file):
            return None
        path = Path(file).resolve()  # GitHub follows no links
        if not path.is_relative_to(self._root) or path.suffix == ".whl":
            return None
        path = path.relative_to(self._root)
        is_tracked = self._tracked is None or str(path) in self._tracked
        return str(path) if is_tracked and _INSTALLED.isdisjoint(path.parts) else None


def _tracked(root: Path) -> frozenset[str] | None:
    """Return the files that git tracks. None, as in an unpacked archive, means any file counts."""
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z"]
    try:
        listed = subprocess.run(command, cwd=root, capture_output=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return frozenset(os.fsdecode(listed.stdout).split("\0")[:-1]) or None


def _first_lines(file: Path) -> dict[str, int]:
    """Return the number of the first line that has each name."""
    lines: dict[str, int] = {}
    # Names are ASCII, which is what is left of UTF-16 without its zeros, and of a byte order mark.
    for number, line in enumerate(file.read_bytes().replace(b"\0", b"").splitlines(), 1):
        for name in _NAMED.findall(line.decode("ascii", "ignore").partition("#")[0]):
            lines.setdefault(canonicalize_name(name), number)
    return lines
