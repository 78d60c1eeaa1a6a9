"""An earlier version of a project's lock file, which may have any name and lie in any folder."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import FileKind, find_ignoring_case, kind_of
from wheelguard.text import toml

_LOCK_KINDS = ("uv", "poetry", "pdm", "pylock")
#: An option, a path, a URL or a variable, or a name with what may follow it.
_START_OF_REQUIREMENT = re.compile(r"[-.~/$]|[\w.+-]+\s*(?:$|[\[(<>=!~;@#:/\\]|--)")


@dataclass(frozen=True)
class EarlierFile:
    """A lock file or a requirements file that is a baseline."""

    #: As the user has named it.
    path: str
    kind: FileKind
    #: The folder that the file was written for. Its relative paths start there.
    home: Path


def kind_by_contents(file: str, text: str) -> FileKind:
    """Return the kind of a file that lists packages. A copy from git has often lost its name."""
    try:
        data = toml.loads(text)
    except ValueError as error:
        if "[[package" in text or kind_of(file) in _LOCK_KINDS:
            raise WheelguardError(f"the baseline {file} is not valid TOML: {error}") from None
        if not _starts_like_requirements(text):
            raise WheelguardError(
                f"the baseline {file} is not a report in JSON, a lock file or a requirements file"
            ) from None
        return "requirements"

    metadata = data.get("metadata")
    if "lock-version" in data:
        return "pylock"
    if isinstance(metadata, dict):
        return "pdm" if "lock_version" in metadata or "content_hash" in metadata else "poetry"
    if "version" in data and ("package" in data or "requires-python" in data):
        return "uv"
    if "project" in data or "tool" in data:
        raise WheelguardError(
            f"the baseline {file} is a pyproject.toml, which does not say which releases were "
            "installed. Name the earlier lock file."
        )
    raise WheelguardError(f"the baseline {file} lists no packages")


def _starts_like_requirements(text: str) -> bool:
    for line in text.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            return _START_OF_REQUIREMENT.match(line.strip()) is not None
    return False


def home_of(file: str, kind: FileKind, project: Path) -> Path:
    """Return the file's own folder if that has what the file refers to, and else the project's."""
    folder = Path(file).absolute().parent
    if kind == "requirements" or find_ignoring_case(folder, "pyproject.toml"):
        return folder
    paths = list(_relative_paths(toml.load(Path(file))))
    if paths and all(os.path.exists(folder / path) for path in paths):
        return folder
    return project.absolute()


def _relative_paths(value: Any) -> Iterator[str]:
    """Yield the relative paths of the files and folders from which a lock takes packages."""
    if isinstance(value, list):
        for item in value:
            yield from _relative_paths(item)
    elif isinstance(value, dict):
        for key in ("path", "registry", "url"):
            location = value.get(key)
            if isinstance(location, str) and ":" not in location and not os.path.isabs(location):
                yield location
        # The paths of a package's wheels start at its registry, where it has one.
        source = value.get("source")
        is_in_registry = isinstance(source, dict) and "registry" in source
        yield from _relative_paths(source if is_in_registry else list(value.values()))
