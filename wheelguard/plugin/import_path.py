"""Give the interpreter under test what the session has added to its path.

This runs in the worker.
"""

from __future__ import annotations

import glob
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wheelguard.environment.interpreter import find_interpreter
from wheelguard.host.subprocess_api import IMPORT_ROOT

_SITE_NAMES = ("site-packages", "dist-packages")


def pass_on(session_path: Sequence[str], python: str, targets: Sequence[str]) -> None:
    """Put the session's own entries in front of ``PYTHONPATH``, for the children of the worker.

    The worker has started by now, so no module of the project can shadow one that it needs.
    """
    entries = _added_entries(session_path)
    if not entries:
        return
    # A source tree often lacks the built extensions, and the installed target is what is tested.
    installed_path = _path_of_hidden_target(entries, python, targets)
    if installed_path:
        entries = [*installed_path, *entries]
    elif os.environ.get("PYTHONPATH"):
        entries.append(os.environ["PYTHONPATH"])
    os.environ["PYTHONPATH"] = os.pathsep.join(entries)


def _path_of_hidden_target(
    entries: Sequence[str], python: str, targets: Sequence[str]
) -> Sequence[str]:
    """Return the interpreter's own path, if the entries would hide a target that it has."""
    in_session = [name for name in targets if _has_module(entries, name)]
    if not in_session:
        return ()
    own_path = find_interpreter(python).path
    # An editable install may have the very folder that the session has added.
    other_folders = [folder for folder in own_path if os.path.abspath(folder) not in entries]
    if any(_has_module(other_folders, name) for name in in_session):
        return own_path
    return ()


def _has_module(folders: Sequence[str], module: str) -> bool:
    """Say whether any folder has a module's top-level package or file, for any Python."""
    top, _, _ = module.partition(".")
    for folder in folders:
        start = glob.escape(os.path.join(folder, top))
        if glob.glob(start) or glob.glob(f"{start}.*"):
            return True
    return False


def _added_entries(session_path: Sequence[str]) -> list[str]:
    """Leave out what belongs to pytest's environment, which may not be the one under test."""
    # The worker is a new process of pytest's interpreter, so its path is the environment's own.
    # The entries are counted, because `src` can come from an editable install and from pytest too.
    own = Counter(os.path.abspath(entry) for entry in sys.path)
    own[os.path.abspath(IMPORT_ROOT)] -= 1
    added = Counter(session_path) - own

    site_folders = [entry for entry in own if os.path.basename(entry) in _SITE_NAMES]
    entries = []
    for entry in added:
        # Some packages add a folder of their own when they are imported, as setuptools does.
        if any(Path(entry).is_relative_to(folder) for folder in site_folders):
            continue
        # PYTHONPATH would split such a name into two other folders.
        if os.pathsep in entry:
            continue
        if not _is_from_launcher(entry):
            entries.append(entry)
    return entries


def _is_from_launcher(entry: str) -> bool:
    """Say whether an entry is the folder of the ``pytest`` script, or that program on Windows."""
    return os.path.isfile(os.path.join(entry, "pytest")) or entry.lower().endswith(".exe")
