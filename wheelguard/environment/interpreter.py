"""Find the interpreter under test and ask it about itself."""

from __future__ import annotations

import json
import os
import platform
import shutil
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from wheelguard.environment import layout, query
from wheelguard.environment.path_files import with_added_folders
from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.facilities import FACILITIES
from wheelguard.host.tools import run_tool
from wheelguard.model import Host

_QUERY = Path(query.__file__)
_QUERY_SECONDS = 60
_COERCED_LOCALES = ("C.UTF-8", "C.utf8", "UTF-8") if FACILITIES == "linux" else ()


@dataclass(frozen=True)
class Interpreter:
    """A Python of 3.7 or later, with the packages that it can see."""

    executable: str
    version: str
    #: Such as ``glibc 2.36`` or ``musl``, or else ``Windows 10.0`` or ``macOS 14.5``.
    libc: str
    machine: str
    stdlib: str
    path: tuple[str, ...]
    suffixes: tuple[str, ...]
    #: The files that are mapped into a process that has just started.
    mapped: tuple[str, ...]
    #: The environment variables that it is started with.
    variables: Mapping[str, str] = field(repr=False, compare=False)
    #: It runs no ``.pth`` file and no ``sitecustomize``, so a part of its path is a prediction.
    inert: bool

    @property
    def system(self) -> Literal["linux", "macos", "windows"]:
        """Its operating system."""
        name = self.libc.partition(" ")[0]
        return "windows" if name == "Windows" else "macos" if name == "macOS" else "linux"

    @property
    def is_glibc(self) -> bool:
        """Whether its loader is the one that can be traced."""
        return self.libc.startswith("glibc")

    def locate(self, names: Iterable[str]) -> dict[str, list[str]]:
        """The file or folders of each top-level module that exists. None is imported."""
        if not (names := sorted(set(names))):
            return {}
        folders = filter(os.path.isabs, self.path if self.inert else ())
        answer = _ask(self.executable, [*names, *folders], self.variables, self.inert)
        return dict(answer["located"])

    def host(self) -> Host:
        """The facts that a result depends on."""
        variables = _for_the_loader(self.variables)
        return Host(self.executable, self.version, self.libc, self.machine, variables)


def own_host() -> Host:
    """The same facts about this process."""
    libc = " ".join(platform.libc_ver()).strip() or "no glibc"
    libc = query.system_name() or libc
    version, machine = platform.python_version(), platform.machine()
    return Host(sys.executable, version, libc, machine, _for_the_loader(os.environ))


def _for_the_loader(variables: Mapping[str, str]) -> dict[str, str]:
    names = (
        name for name in variables if name.startswith(("LD_", "DYLD_")) or name == "GLIBC_TUNABLES"
    )
    return {name: variables[name] for name in sorted(names)}


def own_variables() -> dict[str, str]:
    """Return the variables that wheelguard was given. In the C locale, Python changes LC_CTYPE."""
    variables = dict(os.environ)
    if variables.get("LC_CTYPE") in _COERCED_LOCALES:
        del variables["LC_CTYPE"]
        for entry in Path("/proc/self/environ").read_bytes().split(b"\0"):
            if entry.startswith(b"LC_CTYPE="):
                variables["LC_CTYPE"] = os.fsdecode(entry.removeprefix(b"LC_CTYPE="))
    return variables


def active_environment() -> str | None:
    """The folder of the virtual or conda environment that the shell has activated."""
    return os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")


def is_environment(folder: Path) -> bool:
    """Say whether a folder is a virtual or conda environment."""
    return os.path.isfile(folder / "pyvenv.cfg") or os.path.isdir(folder / "conda-meta")


def find_interpreter(
    python: str | None = None,
    *,
    isolated: bool = False,
    inert: bool = False,
    variables: Mapping[str, str] | None = None,
) -> Interpreter:
    """Find the interpreter that ``--python`` names, else the active environment's, else this one.

    An ``isolated`` one gets no ``PYTHONPATH``.
    """
    python = python or active_environment()
    variables = own_variables() if variables is None else variables
    variables = {**variables, "PYTHONPATH": ""} if isolated else variables
    answer = _ask(_executable(python) if python else sys.executable, [], variables, inert)
    del answer["located"]
    if inert:
        answer["path"] = with_added_folders(answer["path"])
    answer.update({key: tuple(value) for key, value in answer.items() if isinstance(value, list)})
    return Interpreter(**answer, variables=variables, inert=inert)


def _executable(python: str) -> str:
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


def _ask(executable: str, names: list[str], env: Mapping[str, str], inert: bool) -> dict[str, Any]:
    problem = f"{executable} is not a working Python interpreter of version 3.7 or later"
    with disk.scratch_folder() as folder:
        answer_file = folder / "answer.json"
        command = [executable, "-BS" if inert else "-B", str(_QUERY), str(answer_file), *names]
        try:
            run_tool(command, problem, env, _QUERY_SECONDS)
        except WheelguardError as error:
            if disk.mentions_full_disk(str(error)):
                raise disk.full(None) from None
            first, *traceback = str(error).splitlines()
            raise WheelguardError(" ".join([first, *traceback[-1:]])) from None
        if not answer_file.exists():
            raise WheelguardError(problem)
        answer: dict[str, Any] = json.loads(answer_file.read_bytes())
    if tuple(map(int, answer["version"].split(".")[:2])) < (3, 7):
        raise WheelguardError(f"{problem}: it is {answer['version']}")
    return answer
