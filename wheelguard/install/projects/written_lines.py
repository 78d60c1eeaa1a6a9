"""Read requirements files as the user wrote them, with no variable filled in."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host.disk import scratch_folder
from wheelguard.install.projects.requirement_files import RequirementsCopier


def read_lines(files: Sequence[str | Path], interpreter: Interpreter) -> dict[Path, list[str]]:
    """Read some requirements files and all that they include, without the comments."""
    lines_by_file = {}
    for original in _follow_includes(files, interpreter).originals.values():
        if os.access(original, os.R_OK) and original.is_file():
            data = original.read_bytes()
            text = data.decode(json.detect_encoding(data), "replace")
            text = re.sub(r"(?m)(^|[ \t])#.*", "", text)
            lines_by_file[original] = re.sub(r"\\\r?\n", " ", text).splitlines()
    return lines_by_file


def constraint_files(files: Sequence[str | Path], interpreter: Interpreter) -> list[Path]:
    """Return the files that some requirements files include as constraints."""
    return _follow_includes(files, interpreter).constraint_files


def _follow_includes(files: Sequence[str | Path], interpreter: Interpreter) -> RequirementsCopier:
    with scratch_folder() as folder:
        copier = RequirementsCopier(folder, interpreter, builds=False)
        for file in files:
            # An install reports a bad line. The files that were found are still of use.
            with contextlib.suppress(WheelguardError):
                copier.copy(Path(file))
    return copier


def split_line(line: str) -> tuple[Requirement | None, list[str]]:
    """Return the named requirement on a line, if there is one, and the options after it."""
    text, *options = re.split(r"\s+(?=--)", line.strip())
    try:
        return Requirement(text), options
    except InvalidRequirement:
        return None, options
