"""Find the native files that are the user's own: no distribution has installed them."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from wheelguard.environment.distribution import SYSTEM
from wheelguard.environment.file_access import HOST_FILES
from wheelguard.execution.stack_lines import stack_of
from wheelguard.loader.bindings import Bindings

if TYPE_CHECKING:
    from wheelguard.execution.events import Event, EventLog

_SYSTEM_FOLDERS = ("/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/")
_WINDOWS_FOLDER = re.compile(r"(?i)[a-z]:/windows/")


def register_own_code(log: EventLog, bindings: Bindings) -> None:
    """Give each extension or library of the user's an owner, so that findings can name it."""
    for event in log.all("open"):
        path = log.resolve(event["file"])
        if path not in bindings.objects or log.owner(path) is not SYSTEM:
            continue
        if event["route"] == "import" or _is_users_library(path, event, log):
            _register(path, log, bindings)


def _is_users_library(path: str, event: Event, log: EventLog) -> bool:
    """Say whether a file that ctypes or cffi has opened is the user's, and not the system's."""
    stack = stack_of(event)
    if stack and log.owner(stack[-1].file).kind != "user":
        return False
    python_prefix = os.path.dirname(os.path.dirname(log.environment.interpreter.stdlib))
    if path.startswith(f"{python_prefix}/lib/"):
        return False
    return not path.startswith(_SYSTEM_FOLDERS) and not _WINDOWS_FOLDER.match(path)


def _register(path: str, log: EventLog, bindings: Bindings) -> None:
    """Register a file's top-level package, and the libraries beside it that the file loads."""
    root, top_level = os.path.split(path)
    while os.path.exists(f"{root}/__init__.py"):
        root, top_level = os.path.split(root)

    files = list(HOST_FILES.walk(root, top_level))
    for loaded in bindings.objects.values():
        if loaded.root != path or not loaded.path.startswith(f"{root}/"):
            continue
        if log.owner(loaded.path) is SYSTEM:
            files.append(loaded.path.removeprefix(f"{root}/"))

    name = top_level.partition(".")[0]
    log.environment.site.add_own_code(name, root, files)
