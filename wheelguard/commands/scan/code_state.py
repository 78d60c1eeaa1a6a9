"""Sum up the code that computes a scan's results, so that no cached result outlives that code.

Only contents and releases count. Paths, inodes and times do not, so a cache that CI restores
still fits a fresh installation of the same wheelguard.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import os
import platform
import re
import sys

import wheelguard
from wheelguard.host.cache import files_under
from wheelguard.inventory.signature import own_signatures

#: The dependencies that take part in a scan, each with its top-level module. The others only
#: install packages, edit projects, or show a finished report.
DEPENDENCIES = {
    "auditwheel": "auditwheel",
    "backports_zstd": "backports",
    "boolean_py": "boolean",  # the parser of license_expression
    "cxxfilt": "cxxfilt",
    "iced_x86": "iced_x86",
    "isal": "isal",
    "license_expression": "license_expression",
    "lief": "lief",
    "numpy": "numpy",
    "packaging": "packaging",
    "pyelftools": "elftools",
    "tomli": "tomli",
}

_METADATA_FOLDER = re.compile(r"(?P<name>[^-]+)-(?P<version>\d[^-]*)(-.+)?\.(dist|egg)-info")
_DIGEST_LENGTH = 32


def code_state() -> str:
    """Return a short hash of wheelguard, its dependencies, its Python and the user's signatures."""
    # The signatures count as they were read, since their files may have changed since then. A
    # program may use other signatures for its next scan, so they are hashed on each call.
    state = (_installation_state(), own_signatures().signatures)
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:_DIGEST_LENGTH]


@functools.cache
def _installation_state() -> tuple[object, ...]:
    # The release of Python decides which sources `ast` can parse.
    python = (sys.implementation.name, tuple(sys.version_info), sys.platform, platform.machine())
    own_files = _digest_of_folder(os.path.dirname(wheelguard.__file__))
    return python, wheelguard.__version__, own_files, _dependency_states()


def _digest_of_folder(folder: str) -> str:
    """Hash the names and contents of the files in a folder and below it."""
    hasher = hashlib.sha256()
    for path in files_under([folder]):
        content = _content_of(path)
        hasher.update(os.fsencode(f"{path.removeprefix(folder)}\0{len(content)}\0"))
        hasher.update(content)
    return hasher.hexdigest()


def _dependency_states() -> dict[str, object]:
    """Describe the copy of each dependency that an import finds. None stands for a missing one."""
    releases_in = functools.cache(_releases_in)
    states: dict[str, object] = {}
    for name, module in DEPENDENCIES.items():
        location = _location_of(module)
        if location is None:
            states[name] = None
        elif releases := releases_in(os.path.dirname(location)).get(name):
            states[name] = releases
        # A copy with no metadata beside it, such as a checkout, is known only by its contents.
        elif os.path.isdir(location):
            states[name] = _digest_of_folder(location)
        else:
            states[name] = hashlib.sha256(_content_of(location)).hexdigest()
    return states


def _location_of(module: str) -> str | None:
    """Return the folder of a package or the file of a module, without importing it."""
    try:
        spec = importlib.util.find_spec(module)
    except ValueError:  # a program has put a stand-in into sys.modules
        return None
    if spec is None:
        return None
    return next(iter(spec.submodule_search_locations or ()), spec.origin)


def _releases_in(folder: str) -> dict[str, list[str]]:
    """Return the versions of each distribution in a folder, from the names of their metadata.

    ``importlib.metadata`` would take longer to import than all of this module's work takes.
    """
    try:
        entries = sorted(os.listdir(folder))
    except OSError:
        return {}
    releases: dict[str, list[str]] = {}
    for entry in entries:
        match = _METADATA_FOLDER.fullmatch(entry)
        if match:
            name = match["name"].lower().replace(".", "_")
            releases.setdefault(name, []).append(match["version"])
    return releases


def _content_of(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""  # no scan can use this file either
