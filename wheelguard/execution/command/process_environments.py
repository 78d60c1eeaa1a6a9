"""Find and read the environments that a command's processes ran in."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter, own_variables
from wheelguard.errors import WheelguardError
from wheelguard.execution.command.journals import Journal
from wheelguard.host.cache import stamp
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.loader.search import LibrarySearch

#: A line of the loader's trace about a package's file. The group is the environment's folder.
_PACKAGE_IN_TRACE = re.compile(
    rb"calling init: (/.*)/lib(?:64)?/python[\d.]+t?/(?:site|dist)-packages/"
)
#: The variables that a process has only because it is watched.
_WATCHER_VARIABLES = ("LD_DEBUG", "LD_DEBUG_OUTPUT", "WHEELGUARD_PADDING")


class _EnvironmentKey(NamedTuple):
    """What decides which packages and libraries a process finds."""

    python: str
    python_path: str | None
    library_path: str | None
    glibc_tunables: str | None


@dataclass(frozen=True)
class _KnownEnvironment:
    """An environment that has been read."""

    environment: Environment
    search: LibrarySearch
    #: The state of the package folders before they were read.
    stamps: list[str]

    def is_current(self) -> bool:
        return _package_folder_stamps(self.environment.interpreter) == self.stamps


@dataclass
class ProcessEnvironments:
    """Reads each environment once for all processes and reruns, unless the command changes it."""

    _known: dict[_EnvironmentKey, _KnownEnvironment] = field(default_factory=dict)

    def of(self, journal: Journal) -> tuple[Environment, LibrarySearch]:
        """Return a process's environment. Raises if its interpreter is unknown or gone."""
        python = _python_of(journal)
        variables = _variables_of(journal)
        key = _EnvironmentKey(
            python=python,
            python_path=variables.get("PYTHONPATH"),
            library_path=variables.get("LD_LIBRARY_PATH"),
            glibc_tunables=variables.get("GLIBC_TUNABLES"),
        )
        known = self._known.get(key)
        if known is None or not known.is_current():
            known = _read_environment(python, variables)
            self._known[key] = known
        return known.environment.with_variables(variables), known.search


def _python_of(journal: Journal) -> str:
    """Return a process's interpreter. If it was not watched, return its environment's folder."""
    if journal.start:
        executable: str = journal.start["executable"]
        return executable
    match = _PACKAGE_IN_TRACE.search(journal.whole_trace())
    if match is None:
        raise WheelguardError("this Python could not be watched, and loaded no package")
    return os.fsdecode(match[1])


def _variables_of(journal: Journal) -> dict[str, str]:
    """Return the variables with which another process finds the same packages as this process."""
    variables = dict(journal.start["environment"]) if journal.start else own_variables()
    folders = [*_python_path_at_start(journal), *_added_package_folders(journal)]
    variables["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))
    for name in _WATCHER_VARIABLES:
        variables.pop(name, None)
    return variables


def _python_path_at_start(journal: Journal) -> list[str]:
    """List the folders in a process's ``PYTHONPATH``, without the watcher's own folder."""
    start = journal.start
    if not start:
        return []
    entries = start["environment"].get("PYTHONPATH", "").split(os.pathsep)
    folders = [os.path.join(start["cwd"], entry) for entry in entries if entry]
    return [folder for folder in folders if folder != start["hooks"]]


def _added_package_folders(journal: Journal) -> list[str]:
    """List the folders with installed packages that a program has added to ``sys.path``."""
    folders = []
    for event in journal.all("path"):
        for entry in event["entries"]:
            if not _is_site_folder(entry) and any(Path(entry).glob("*.dist-info")):
                folders.append(entry)
    return folders


def _read_environment(python: str, variables: Mapping[str, str]) -> _KnownEnvironment:
    interpreter = find_interpreter(python, inert=True, variables=variables)
    # The stamps come first, so that an installation during the reading shows as a change.
    stamps = _package_folder_stamps(interpreter)
    site = installed(interpreter)
    return _KnownEnvironment(
        environment=Environment(interpreter, site),
        search=search_of(interpreter, Catalog(site)),
        stamps=stamps,
    )


def _package_folder_stamps(interpreter: Interpreter) -> list[str]:
    return [stamp(entry) for entry in interpreter.path if _is_site_folder(entry)]


def _is_site_folder(path: str) -> bool:
    return path.endswith("-packages")  # site-packages, or Debian's dist-packages
