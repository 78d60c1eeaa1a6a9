"""Copy a finished wheel to the output folder atomically."""

from __future__ import annotations

import filecmp
import os
import shutil
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.host.disk import draft_of, reporting_full_disk


def destination(wheel: Path, folder: Path) -> Path:
    """Return the new wheel's path. An unusable folder is refused before the repair begins."""
    path = folder / wheel.name
    nearest = _nearest_existing(folder)
    if not nearest.is_dir():
        raise WheelguardError(f"cannot write into {folder}: {nearest} is not a folder")
    if path.exists() and path.samefile(wheel):
        raise WheelguardError(f"the new wheel would replace {wheel}. Choose another --wheel-dir.")
    return path


def _nearest_existing(folder: Path) -> Path:
    """Return the folder if it exists, or else the closest of its parents that exists."""
    if folder.exists():
        return folder
    return next(parent for parent in folder.absolute().parents if parent.exists())


def deliver(draft: Path, path: Path) -> None:
    """Copy the wheel to ``path``. An existing file is never replaced, and must be identical."""
    try:
        with reporting_full_disk(path.parent):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft_of(path) as partial:
                shutil.copyfile(draft, partial)
                if not os.path.lexists(path):
                    partial.rename(path)
    except OSError as error:
        raise WheelguardError(f"cannot write into {path.parent}: {error.strerror}") from None
    if not path.is_file() or not filecmp.cmp(draft, path, shallow=False):
        raise WheelguardError(f"{path} exists and differs. Remove it, or choose another folder.")
