"""Tell from its name, in any letter case, what kind of file lists a project's packages."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from wheelguard.errors import WheelguardError
from wheelguard.text.shells import host_command

FileKind = Literal["uv", "poetry", "pdm", "pylock", "pyproject", "requirements"]

#: For each kind, the pattern of its file names in lower case.
_NAME_PATTERNS: dict[FileKind, str] = {
    "uv": r"uv\.lock",
    "poetry": r"poetry\.lock",
    "pdm": r"pdm\.(.+\.)?lock",
    "pylock": r"pylock\.([^.]+\.)?toml",
    "pyproject": r"pyproject\.toml",
    "requirements": r"requirements.*\.(txt|in)",
}
#: The names of other tools' files that a user may type, and that must not be taken for modules.
_OTHER_WELL_KNOWN_PATTERNS = (r"environment\.ya?ml", r"pipfile\.lock")


class _UnusableFile(NamedTuple):
    """A kind of file that wheelguard cannot take packages from."""

    #: For the file's name in lower case.
    pattern: str
    #: Follows the file's name in the error message.
    problem: str
    #: What to run instead. ``{file}`` stands for the file.
    commands: list[str]


if os.name == "nt":
    # Windows PowerShell has no &&.
    INSTALL_INTO_NEW_ENVIRONMENT = ["python -m venv env", r".\env\Scripts\pip install ."]
    _COPY = "copy"
else:
    INSTALL_INTO_NEW_ENVIRONMENT = ["python3 -m venv env && env/bin/pip install ."]
    _COPY = "cp"
_CHECK_NEW_ENVIRONMENT = "wheelguard check --python ./env"
#: The first entry that matches counts, so the special names come before the general ones.
_UNUSABLE_FILES = (
    _UnusableFile(
        pattern=r"(.*[.-])?conda-lock\.ya?ml",
        problem="is for conda",
        commands=["conda-lock install -p ./env {file}", _CHECK_NEW_ENVIRONMENT],
    ),
    _UnusableFile(
        pattern=r".*\.ya?ml",
        problem="is for conda",
        commands=["conda env create --prefix ./env --file {file}", _CHECK_NEW_ENVIRONMENT],
    ),
    _UnusableFile(
        pattern=r"pixi\.(toml|lock)",
        problem="is for pixi",
        commands=["pixi install", "wheelguard check .pixi/envs/default"],
    ),
    _UnusableFile(
        pattern=r"pipfile(\.lock)?",
        problem="is for Pipenv",
        commands=["pipenv requirements > requirements.txt", "wheelguard check requirements.txt"],
    ),
    _UnusableFile(
        pattern=r"setup\.(py|cfg)",
        problem="has to be run to list the dependencies",
        commands=[*INSTALL_INTO_NEW_ENVIRONMENT, _CHECK_NEW_ENVIRONMENT],
    ),
    _UnusableFile(
        pattern=r".*\.py",
        problem="is a program",
        commands=["wheelguard run -- python {file}"],
    ),
    _UnusableFile(
        pattern=r".*\.ipynb",
        problem="is a notebook",
        commands=["wheelguard run -- jupyter execute {file}"],
    ),
    _UnusableFile(
        pattern=r".*\.json",
        problem="is not a list of packages. If it is a saved report",
        commands=["wheelguard report {file}"],
    ),
    _UnusableFile(
        pattern=r".*\.(tar\.\w+|tgz|zip)",
        problem="is not a wheel",
        commands=["pip wheel -w dist {file}", "wheelguard scan dist"],
    ),
    _UnusableFile(
        pattern=r".*\.so(\.\d+)*",
        problem="is one native file. Name its wheel or distribution",
        commands=["wheelguard scan NAME"],
    ),
    _UnusableFile(
        pattern=r".*\.(toml|cfg)",
        problem="has no name of a lock file",
        commands=[f"{_COPY} {{file}} pylock.toml", "wheelguard check pylock.toml"],
    ),
)


def is_well_known(name: str) -> bool:
    """Say whether a name stands for a project's file, even if the file does not exist."""
    patterns = [*_NAME_PATTERNS.values(), *_OTHER_WELL_KNOWN_PATTERNS]
    return re.fullmatch("|".join(patterns), os.path.basename(name).lower()) is not None


def kind_of(file: str) -> FileKind:
    """Return a file's kind. A file with an unknown name is taken for a requirements file."""
    if Path(file).is_fifo():
        raise WheelguardError(
            f"-r needs a file that can be read more than once, and {file} is a pipe. "
            "Save the requirements in a file first."
        )
    if not os.path.isfile(file):
        raise WheelguardError(f"a file is needed, and there is none at {file}")

    name = os.path.basename(file).lower()
    for kind, pattern in _NAME_PATTERNS.items():
        if re.fullmatch(pattern, name):
            return kind

    for unusable in _UNUSABLE_FILES:
        if re.fullmatch(unusable.pattern, name):
            commands = "\n  ".join(_with_file(command, file) for command in unusable.commands)
            raise WheelguardError(f"{file} {unusable.problem}. Run this instead:\n  {commands}")
    return "requirements"


def _with_file(command: str, file: str) -> str:
    if "{file}" not in command:
        return command
    return host_command([word.format(file=file) for word in command.split()])


def find_ignoring_case(folder: Path, name: str) -> Path | None:
    """Return a folder's file whose name in lower case is ``name``. The exact name comes first."""
    if not os.access(folder, os.R_OK):
        return None
    spellings = [entry for entry in os.listdir(folder) if entry.lower() == name]
    if name in spellings and os.path.isfile(folder / name):
        return folder / name
    for spelling in spellings:
        if os.path.isfile(folder / spelling):
            return folder / spelling
    return None
