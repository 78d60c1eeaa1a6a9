"""The versions of Python that a project's files accept."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from wheelguard.install.projects import poetry_syntax
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.text import toml

#: From Python 3.20 down to 3.7, which is the oldest version that wheelguard can test.
_MINOR_NUMBERS = range(20, 6, -1)
#: The patch releases that are tried, to tell whether a constraint allows any release of 3.X.
_PATCH_NUMBERS = range(30)


class RequiredPython:
    """The constraints that some lock files and ``pyproject.toml`` files put on Python's version."""

    def __init__(self, files: Sequence[str]) -> None:
        self._constraints: dict[str, str] = {}
        for file in files:
            constraint = _read_constraint(Path(file))
            if constraint:
                self._constraints[file] = constraint

    def describe(self) -> str:
        """Return words such as "uv.lock needs Python >=3.12"."""
        return " and ".join(
            f"{file} needs Python {constraint}" for file, constraint in self._constraints.items()
        )

    def allows(self, version: str) -> bool:
        """Say whether a full version meets all constraints. 3.14.0rc1 counts as 3.14.0."""
        release = re.split(r"[^\d.]", version)[0]
        for file, constraint in self._constraints.items():
            with reading(Path(file)):
                if not poetry_syntax.allows(constraint, release):
                    return False
        return True

    def allows_any_patch(self, version: str) -> bool:
        """Say whether a version is allowed. For a version such as 3.12, any 3.12.Z will do."""
        has_patch_number = version.count(".") > 1
        if has_patch_number:
            return self.allows(version)
        return any(self.allows(f"{version}.{patch}") for patch in _PATCH_NUMBERS)

    def allowed_versions(self) -> list[str]:
        """Return the allowed versions in the form 3.X, the newest first."""
        versions = [f"3.{minor}" for minor in _MINOR_NUMBERS]
        return [version for version in versions if self.allows_any_patch(version)]

    def pinned_versions(self) -> list[str]:
        """Return the versions that are pinned beside each file that has a constraint."""
        versions = []
        for file in self._constraints:
            versions += pinned_pythons(Path(file).parent)
        return versions


def pinned_pythons(folder: Path) -> list[str]:
    """Return the versions in ``.python-version``. For pyenv, the file may have several."""
    try:
        text = (folder / ".python-version").read_text("utf-8-sig")
    except (OSError, UnicodeError):
        return []
    without_comments = re.sub(r"#.*", "", text)
    return re.findall(r"(?<![\d.])3\.\d+", without_comments)


def _read_constraint(file: Path) -> str:
    """Return a file's constraint on Python's version, or "" if the file has none."""
    kind = kind_of(str(file))
    if kind == "requirements":
        return ""
    with reading(file):
        if kind == "pyproject":
            return Pyproject(file).requires_python
        return _read_lock_constraint(file)


def _read_lock_constraint(file: Path) -> str:
    lock = toml.load(file)
    # uv.lock and pylock.toml
    if lock.get("requires-python"):
        return str(lock["requires-python"])
    metadata = lock.get("metadata", {})
    # poetry.lock
    if metadata.get("python-versions"):
        return str(metadata["python-versions"])
    # pdm.lock, which may be for several targets. The bars are Poetry's syntax for alternatives.
    return "||".join(target["requires_python"] for target in metadata.get("targets", ()))
