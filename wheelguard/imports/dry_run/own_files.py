"""Answer what code asks about files, as far as the distribution's list of files tells."""

from __future__ import annotations

import posixpath
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any

from wheelguard.environment.distribution import is_native
from wheelguard.imports.dry_run.process import PaperProcess
from wheelguard.imports.evaluator import UNKNOWN


def exists(process: PaperProcess, path: Any) -> Any:
    """Tell whether there is a file or a folder at a path, or return ``UNKNOWN``."""
    if not isinstance(path, (str, PurePosixPath)) or "\0" in str(path):
        return UNKNOWN
    text = posixpath.normpath(path)
    if is_native(text, "linux") or text.endswith((".dll", ".dylib")):
        return text.startswith("/") and process.has_file(text)
    name = _name_in_wheel(process, text)
    if name is None:
        return UNKNOWN
    return any(file == name or file.startswith(f"{name}/") for file in process.dist.files)


def matching(process: PaperProcess, pattern: Any) -> Any:
    """Return the paths that match a glob pattern, or ``UNKNOWN``."""
    if not isinstance(pattern, (str, PurePosixPath)):
        return UNKNOWN
    name = _name_in_wheel(process, posixpath.normpath(pattern))
    if name is None or "**" in name:
        return UNKNOWN
    depth = name.count("/") + 1
    process.spend(len(process.dist.files) // 10)
    starts = {"/".join(file.split("/")[:depth]) for file in process.dist.files}
    matches = [start for start in starts if start.count("/") + 1 == depth]
    return [process.dist.place(start) for start in sorted(matches) if fnmatchcase(start, name)]


def _name_in_wheel(process: PaperProcess, path: str) -> str | None:
    """Return a path as the wheel names it, if it is in a package that has no other owner."""
    name = path.removeprefix(f"{process.dist.root}/")
    top_name = name.partition("/")[0]
    if name == path or list(process.modules.providers(top_name)) != [process.dist]:
        return None
    return name
