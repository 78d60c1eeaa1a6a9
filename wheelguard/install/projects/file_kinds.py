"""Tell from its name, in any letter case, what kind of file lists a project's packages."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Literal

from wheelguard.errors import WheelguardError
from wheelguard.text.escapes import shell_word

Kind = Literal["uv", "poetry", "pdm", "pylock", "pyproject", "requirements"]

#: In the order in which a project's folder is searched.
_KINDS: dict[Kind, str] = {
    "uv": r"uv\.lock",
    "poetry": r"poetry\.lock",
    "pdm": r"pdm\.(.+\.)?lock",
    "pylock": r"pylock\.([^.]+\.)?toml",
    "pyproject": r"pyproject\.toml",
    "requirements": r"requirements.*\.(txt|in)",
}
_THEN_CHECK = "wheelguard check --python ./env"
#: For each file that cannot be used: what it is, and the commands to run instead.
_UNUSABLE = {
    r"(.*[.-])?conda-lock\.ya?ml": ("is for conda", "conda-lock install -p ./env {}", _THEN_CHECK),
    r".*\.ya?ml": ("is for conda", "conda env create --prefix ./env --file {}", _THEN_CHECK),
    r"pixi\.(toml|lock)": ("is for pixi", "pixi install", "wheelguard check .pixi/envs/default"),
    r"pipfile(\.lock)?": (
        "is for Pipenv",
        "pipenv requirements > requirements.txt",
        "wheelguard check requirements.txt",
    ),
    r"setup\.(py|cfg)": (
        "has to be run to list the dependencies",
        "python3 -m venv env && env/bin/pip install .",
        _THEN_CHECK,
    ),
    r".*\.py": ("is a program", "wheelguard run -- python {}"),
    r".*\.ipynb": ("is a notebook", "wheelguard run -- jupyter execute {}"),
    r".*\.json": ("is not a list of packages. If it is a saved report", "wheelguard report {}"),
    r".*\.(tar\.\w+|tgz|zip)": ("is not a wheel", "pip wheel -w dist {}", "wheelguard scan dist"),
    r".*\.so(\.\d+)*": (
        "is one native file. Name its wheel or distribution",
        "wheelguard scan NAME",
    ),
    r".*\.(toml|cfg)": (
        "has no name of a lock file",
        "cp {} pylock.toml",
        "wheelguard check pylock.toml",
    ),
}


def is_well_known(name: str) -> bool:
    """Say whether a name stands for a project's file, even if the file does not exist."""
    patterns = (*_KINDS.values(), r"environment\.ya?ml", r"pipfile\.lock")
    return re.fullmatch("|".join(patterns), os.path.basename(name).lower()) is not None


def kind_of(file: str) -> Kind:
    """Return a file's kind. A file with any other name is taken for a requirements file."""
    if Path(file).is_fifo():
        raise WheelguardError(
            f"-r needs a file that can be read more than once, and {file} is a pipe. "
            "Save the requirements in a file first."
        )
    if not os.path.isfile(file):
        raise WheelguardError(f"a file is needed, and there is none at {file}")
    name = os.path.basename(file).lower()
    for kind, pattern in _KINDS.items():
        if re.fullmatch(pattern, name):
            return kind
    for pattern, (problem, *commands) in _UNUSABLE.items():
        if re.fullmatch(pattern, name):
            lines = (f"\n  {each.format(shell_word(file))}" for each in commands)
            raise WheelguardError(f"{file} {problem}. Run this instead:{''.join(lines)}")
    return "requirements"


def named(folder: Path, name: str) -> Path | None:
    """Return a folder's file of a name in any letter case. The exact name comes first."""
    names = sorted(os.listdir(folder), key=name.__ne__) if os.access(folder, os.R_OK) else ()
    files = (folder / each for each in names if each.lower() == name)
    return next(filter(os.path.isfile, files), None)
