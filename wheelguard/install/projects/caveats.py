"""Say where a project's own installer would take other packages than a file gives."""

from __future__ import annotations

from pathlib import Path

from wheelguard.environment.interpreter import Interpreter
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.stale_locks import missing_from_lock
from wheelguard.text.prose import listing


def caveats(file: Path, interpreter: Interpreter) -> list[str]:
    """Return sentences on a lock that is out of date, or on settings that only a lock applies."""
    kind = kind_of(str(file))
    if kind == "requirements":
        return []
    if kind == "pyproject":
        with reading(file):
            if Pyproject(file).pdm.get("resolution"):
                return ["tool.pdm.resolution was NOT applied. To check its result, run: pdm lock"]
        return []

    missing = missing_from_lock(file, kind, interpreter)
    if not missing:
        return []
    advice = "Write the file again." if kind == "pylock" else f"Run: {kind} lock"
    return [f"{file} is out of date, so {listing(missing)} was NOT checked. {advice}"]
