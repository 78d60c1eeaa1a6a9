"""Find the interpreter under test and ask it about itself."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wheelguard.binary.native_file import System
from wheelguard.environment import layout, query
from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.environment.path_files import with_added_folders
from wheelguard.environment.platforms import Platform, platform_of_machine
from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.tools import run_tool
from wheelguard.model import Host

OLDEST_PYTHON = (3, 7)

_QUERY_SECONDS = 60
#: What Python may set ``LC_CTYPE`` to when it starts in the C locale (PEP 538).
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8")


@dataclass(frozen=True)
class Interpreter:
    """A Python of 3.7 or later, with the packages that it can see."""

    executable: str
    version: str
    #: Such as ``glibc 2.36`` or ``musl``, or else ``Windows 10.0`` or ``macOS 14.5``.
    libc: str
    machine: str
    stdlib: str
    #: The import path.
    path: tuple[str, ...]
    #: The suffixes of extension modules, the most specific first.
    suffixes: tuple[str, ...]
    #: The files that are mapped into a process that has just started.
    mapped: tuple[str, ...]
    #: The environment variables that the interpreter is started with.
    variables: Mapping[str, str] = field(repr=False, compare=False)
    #: If set, no ``.pth`` file and no ``sitecustomize`` is run, so part of the path is predicted.
    inert: bool
    #: The folders whose ``.pth`` files Python reads by itself, in that order.
    site_folders: tuple[str, ...] = ()
    #: Reads the files at the paths above.
    access: FileAccess = field(default=HOST_FILES, repr=False, compare=False)

    @property
    def system(self) -> System:
        """The operating system."""
        name = self.libc.partition(" ")[0]
        if name == "Windows":
            return "windows"
        if name == "macOS":
            return "macos"
        return "linux"

    @property
    def is_glibc(self) -> bool:
        """Whether the C library is glibc, whose loader can be traced."""
        return self.libc.startswith("glibc")

    @property
    def platform(self) -> Platform:
        """What native code has to be built for."""
        is_musl = self.system == "linux" and not self.is_glibc
        return platform_of_machine(self.system, self.machine, is_musl=is_musl)

    def locate(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return the file or folders of each top-level module that exists. None is imported."""
        arguments = sorted(set(names))
        if not arguments:
            return {}
        if self.inert:
            # The query does not run .pth files, so it is told the folders that they would add.
            arguments.extend(folder for folder in self.path if os.path.isabs(folder))
        answer = _run_query(self.executable, arguments, self.variables, inert=self.inert)
        return dict(answer["located"])

    def host(self) -> Host:
        """Return the facts about the interpreter that a result depends on."""
        return Host(
            interpreter=self.executable,
            python=self.version,
            libc=self.libc,
            machine=self.machine,
            environment=loader_variables(self.variables),
        )


def own_host() -> Host:
    """Return the facts that :meth:`Interpreter.host` gives, for wheelguard's own process."""
    return Host(
        interpreter=sys.executable,
        python=platform.python_version(),
        libc=_own_libc(),
        machine=platform.machine(),
        environment=loader_variables(os.environ),
    )


def _own_libc() -> str:
    if system := query.system_name():
        return system
    name, version = platform.libc_ver()
    return f"{name} {version}".strip() or "no glibc"


def loader_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the environment variables that change what the dynamic loader does."""
    chosen = {}
    for name in sorted(variables):
        if name.startswith(("LD_", "DYLD_")) or name == "GLIBC_TUNABLES":
            chosen[name] = variables[name]
    return chosen


def own_variables() -> dict[str, str]:
    """Return the environment variables that wheelguard was started with."""
    variables = dict(os.environ)
    if FACILITIES == "linux" and variables.get("LC_CTYPE") in _COERCED_LOCALES:
        # Python itself may have set this value. The kernel still has the original variables.
        del variables["LC_CTYPE"]
        for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                variables["LC_CTYPE"] = os.fsdecode(entry.removeprefix(b"LC_CTYPE="))
    return variables


def active_environment() -> str | None:
    """Return the folder of the virtual or conda environment that the shell has activated."""
    return os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")


def is_environment(folder: Path) -> bool:
    """Tell whether a folder is a virtual or conda environment."""
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def find_interpreter(
    python: str | None = None,
    *,
    isolated: bool = False,
    inert: bool = False,
    variables: Mapping[str, str] | None = None,
) -> Interpreter:
    """Find the interpreter that ``--python`` names, else the active environment's, else this one.

    An ``isolated`` interpreter gets no ``PYTHONPATH``. An ``inert`` one runs no package's code.
    """
    python = python or active_environment()
    executable = _find_executable(python) if python else sys.executable
    if variables is None:
        variables = own_variables()
    if isolated:
        variables = {**variables, "PYTHONPATH": ""}

    answer = _run_query(executable, [], variables, inert=inert)
    path = tuple(answer["path"])
    if inert:
        path = with_added_folders(path, HOST_FILES)
    return Interpreter(
        executable=answer["executable"],
        version=answer["version"],
        libc=answer["libc"],
        machine=answer["machine"],
        stdlib=answer["stdlib"],
        path=path,
        suffixes=tuple(answer["suffixes"]),
        mapped=tuple(answer["mapped"]),
        variables=variables,
        inert=inert,
        site_folders=tuple(answer["site_folders"]),
    )


def _find_executable(python: str) -> str:
    """Return the interpreter for an environment's folder, a path or a command's name."""
    # Links stay unresolved: a virtual environment's interpreter is a link out of it.
    path = Path(os.path.abspath(os.path.expanduser(python)))
    if path.is_dir():
        for candidate in layout.PYTHONS:
            if (path / candidate).is_file():
                return str(path / candidate)
        raise WheelguardError(
            f"{python} is not a Python environment: it has no working {layout.PYTHON}"
        )
    if path.exists():
        return str(path)
    if found := shutil.which(python):
        return found
    raise WheelguardError(f"there is no Python interpreter or environment at {python}")


def _run_query(
    executable: str, arguments: Sequence[str], variables: Mapping[str, str], *, inert: bool
) -> dict[str, Any]:
    """Run ``query.py`` in an interpreter and return its answer."""
    problem = f"{executable} is not a working Python interpreter of version 3.7 or later"
    flags = "-BS" if inert else "-B"
    with disk.scratch_folder() as folder:
        # The answer comes in a file, because a .pth file or sitecustomize may print.
        answer_file = folder / "answer.json"
        command = [executable, flags, query.__file__, str(answer_file), *arguments]
        try:
            run_tool(command, problem, env=variables, seconds=_QUERY_SECONDS)
        except WheelguardError as error:
            if disk.mentions_full_disk(str(error)):
                raise disk.full_disk_error(None) from None
            raise WheelguardError(_without_traceback(str(error))) from None
        if not answer_file.exists():
            raise WheelguardError(problem)
        answer: dict[str, Any] = json.loads(answer_file.read_bytes())

    major, minor, *_ = answer["version"].split(".")
    if (int(major), int(minor)) < OLDEST_PYTHON:
        raise WheelguardError(f"{problem}: it is {answer['version']}")
    return answer


def _without_traceback(message: str) -> str:
    """Shorten a message to its first and last lines. The last line names the exception."""
    first_line, *traceback = message.splitlines()
    if not traceback:
        return first_line
    return f"{first_line} {traceback[-1]}"
