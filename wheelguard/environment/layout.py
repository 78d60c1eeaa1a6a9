"""Where a virtual environment of this host keeps its interpreter and its packages."""

from __future__ import annotations

import os
from pathlib import Path

from wheelguard.environment.file_access import HOST_FILES, FileAccess

_IS_WINDOWS = os.name == "nt"

# All of these are relative to the environment's folder. SITE_PACKAGES is a pattern for glob.
# PYTHONS also has the places that other kinds of environment use.
PYTHONS: tuple[str, ...]
if _IS_WINDOWS:
    PYTHON = "Scripts/python.exe"
    PYTHONS = (PYTHON, "python.exe")  # conda has the interpreter at the top
    SITE_PACKAGES = "Lib/site-packages"
else:
    PYTHON = "bin/python"
    PYTHONS = (PYTHON, "bin/python3", "python", "python3")
    SITE_PACKAGES = "lib/*/site-packages"


def site_packages(environment: Path) -> Path:
    """Return the folder of a virtual environment's packages."""
    return next(environment.glob(SITE_PACKAGES))


def is_package_folder(folder: str, access: FileAccess = HOST_FILES) -> bool:
    """Tell whether distributions are installed directly in a folder, as by ``pip --target``."""
    for name in access.names_in(folder):
        if not name.endswith(".dist-info"):
            continue
        # A project's build may leave such a folder too, but only with the METADATA.
        if any(access.is_file(f"{folder}/{name}/{file}") for file in ("RECORD", "WHEEL")):
            return True
    return False


def prefix_above(root: Path) -> Path | None:
    """Return the environment that a folder of packages is part of, if it has the usual place."""
    if _IS_WINDOWS and root.match(SITE_PACKAGES):
        return root.parent.parent
    if not _IS_WINDOWS and root.match("lib*/python*/*-packages"):
        return root.parent.parent.parent
    return None


def program_folders(executable: str) -> list[str]:
    """Return what activating an interpreter's environment puts at the start of ``PATH``."""
    folder = os.path.dirname(os.path.normpath(executable))
    if _IS_WINDOWS and os.path.isdir(os.path.join(folder, "conda-meta")):
        return [folder, os.path.join(folder, "Library", "bin"), os.path.join(folder, "Scripts")]
    return [folder]
