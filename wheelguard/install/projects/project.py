"""Find a project's environment, the file that lists its packages, and a Python that fits it."""

from __future__ import annotations

import contextlib
import importlib.metadata
import itertools
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from wheelguard.environment.distribution import required_names
from wheelguard.environment.interpreter import Interpreter, find_interpreter, is_environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects import poetry_syntax, tool_locks
from wheelguard.install.projects.declared import Declared, reading
from wheelguard.install.projects.file_kinds import kind_of, named
from wheelguard.install.projects.markers import Parts, normalized
from wheelguard.install.pythons import installed_pythons
from wheelguard.text import toml

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
#: A new environment has these, before anything is installed.
_SEEDS = ("pip", "setuptools", "wheel")
_MINOR_VERSIONS = range(20, 6, -1)


@dataclass(frozen=True)
class Project:
    """A folder with a ``.venv``, a lock file or declared dependencies."""

    folder: Path
    #: Its name, if it is a member of the uv workspace in ``root``.
    member: str | None
    root: Path

    @classmethod
    def at(cls, folder: Path) -> Project | None:
        """Return the project in a folder, if there is one."""
        project = cls(folder, None, folder)
        if not (project.venv or project.lock) and (declared := project.declared):
            above = (Path(os.path.relpath(each)) for each in folder.resolve().parents)
            for root in (each for each in above if os.path.isfile(each / "uv.lock")):
                members = toml.read_table(root / "uv.lock").table("manifest").texts("members")
                if declared.name in members:
                    return cls(folder, declared.name, root)
        return project if project.venv or project.file() else None

    @classmethod
    def around(cls, folder: Path) -> Project | None:
        """Return the project in a folder, or else that of the nearest ``pyproject.toml`` above."""
        above = (
            each for each in folder.resolve().parents if os.path.isfile(each / "pyproject.toml")
        )
        nearest = None if named(folder, "pyproject.toml") else next(above, None)
        return cls.at(folder) or (cls.at(Path(os.path.relpath(nearest))) if nearest else None)

    @property
    def venv(self) -> Path | None:
        """Its ``.venv``, even if that is empty."""
        return self.root / ".venv" if is_environment(self.root / ".venv") else None

    @property
    def lock(self) -> Path | None:
        """Its lock file."""
        return next(filter(None, (named(self.root, name) for name in _LOCKS)), None)

    @property
    def declared(self) -> Declared | None:
        """Its ``pyproject.toml``."""
        return Declared.beside(self.folder / "pyproject.toml")

    def has_packages(self) -> bool:
        """Say whether anything is installed in its ``.venv``. Some tools make an empty one."""
        infos = self.venv.glob("lib*/*/site-packages/*-info") if self.venv else ()
        return any(each.name.partition("-")[0] not in _SEEDS for each in infos)

    def file(self) -> Path | None:
        """Return its lock file, or else the file that declares its dependencies."""
        if lock := self.lock:
            return lock
        listed, declared = named(self.folder, "requirements.txt"), self.declared
        if declared:
            with reading(declared.file):
                if declared.has_dependencies or (declared.is_dynamic and not listed):
                    return declared.file
                if not listed and (declared.extras or declared.groups):
                    return declared.file
        return listed

    def is_installed_here(self) -> bool:
        """Say whether the running interpreter has the project's dependencies, and there are any."""
        if self.venv and self.venv.resolve() == Path(sys.prefix).resolve():
            return False  # it is the same choice, and the report should name the .venv
        try:
            wanted = self._requirements()
            versions = [importlib.metadata.version(each.name) for each in wanted]
        except (ImportError, KeyError, OSError, ValueError, WheelguardError):
            return False
        names = normalized(each.name for each in wanted)
        if self.lock or self.has_packages():  # wheelguard's own dependencies are here in any case
            names -= _own_dependencies()
        pairs = zip(wanted, versions, strict=True)
        return bool(names) and all(r.specifier.contains(v, prereleases=True) for r, v in pairs)

    def _requirements(self) -> list[Requirement]:
        """Return the direct dependencies. Raises if a line, such as an include, is none."""
        lines: list[str] = []
        if declared := self.declared:
            with reading(declared.file):
                lines = declared.listing(Parts()).lines
        if not lines and (file := named(self.folder, "requirements.txt")):
            lines = file.read_text("utf-8-sig").splitlines()
        texts = (re.split(r"(?:^|\s)(?:#|--|\\)", line)[0].strip() for line in lines)
        wanted = map(Requirement, filter(None, texts))
        return [each for each in wanted if not each.marker or each.marker.evaluate()]


def _own_dependencies() -> set[str]:
    names = ["wheelguard"]
    for name in names:
        with contextlib.suppress(ImportError):
            names += required_names(importlib.metadata.requires(name) or ()).difference(names)
    return set(names)


def python_for(
    files: Sequence[str], given: str | None, preferred: Iterable[str], imagined: str | None = None
) -> Interpreter:
    """Return a Python that fits what the files require: the one that is given, or the first.

    If the wheels are chosen for an ``imagined`` version, that has to fit, and any Python will do.
    """
    required = {file: text for file in files if (text := _requires_python(Path(file)))}
    wanted = " and ".join(f"{file} needs Python {text}" for file, text in required.items())

    def fits(version: str) -> bool:
        with reading(Path(files[0])):
            release = re.split(r"[^\d.]", version)[0]
            return all(poetry_syntax.allows(text, release) for text in required.values())

    if imagined:
        patches = [f"{imagined}.{z}" for z in range(30)] if imagined.count(".") < 2 else [imagined]
        if not any(map(fits, patches)):
            raise WheelguardError(f"{wanted}, but --python-version is {imagined}")
        return find_interpreter(given or sys.executable, inert=True)
    if given:
        if not fits((interpreter := find_interpreter(given, inert=True)).version):
            raise WheelguardError(f"{wanted}, but {given} is Python {interpreter.version}")
        return interpreter
    versions = [f"3.{n}" for n in _MINOR_VERSIONS if any(fits(f"3.{n}.{z}") for z in range(30))]
    pinned = [each for file in required for each in _pinned_version(Path(file).parent)]
    for candidate in itertools.chain(
        preferred,
        itertools.chain.from_iterable(map(installed_pythons, pinned)),
        [sys.executable],
        itertools.chain.from_iterable(map(installed_pythons, versions)),
    ):
        with contextlib.suppress(WheelguardError):  # pyenv has a shim for every version
            if fits((interpreter := find_interpreter(candidate, inert=True)).version):
                return interpreter
    raise WheelguardError(
        f"{wanted}, and no such Python was found. Install one, as with 'uv python install', or "
        "name one with --python."
    )


def _requires_python(file: Path) -> str:
    kind = kind_of(str(file))
    with reading(file):
        if kind == "pyproject":
            return Declared(file).requires_python
        return "" if kind == "requirements" else tool_locks.requires_python(file)


def _pinned_version(folder: Path) -> list[str]:
    with contextlib.suppress(OSError, UnicodeError):
        return re.findall(r"3\.\d+", (folder / ".python-version").read_text("utf-8-sig"))[:1]
    return []
