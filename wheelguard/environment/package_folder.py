"""A folder that ``pip install --target`` has filled, as for AWS Lambda.

Such a folder has no interpreter. The tags of its wheels say which Python it was made for.
"""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass

from wheelguard.environment.described import DescribedInterpreter, linux_suffixes
from wheelguard.environment.destination import Destination, system_and_machine
from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import Platform, platforms_of

_TAG = re.compile(r"(?m)^Tag: *(?P<python>[^-\s]+)-(?P<abi>[^-\s]+)-(?P<platform>\S+)")
_CPYTHON = re.compile(r"cp3(?P<minor>\d{1,2})(?P<threading>t?)m?")
#: No file is below this path.
_NO_STANDARD_LIBRARY = "/<no standard library>"


@dataclass(frozen=True)
class PackageFolder:
    """A folder of installed distributions, and what most of them were built for."""

    path: str
    access: FileAccess
    #: The one release of Python that the extensions are for, such as ``3.12`` or ``3.13t``.
    release: str | None
    #: The lowest minor version of Python 3 that the wheels for the stable ABI allow.
    oldest_minor: int
    #: None if all packages are pure Python.
    platform: Platform | None

    @classmethod
    def at(cls, path: str, access: FileAccess = HOST_FILES) -> PackageFolder:
        """Read the tags in a folder. The packages that differ from most others are faults."""
        releases: Counter[tuple[int, str]] = Counter()
        platforms: Counter[Platform] = Counter()
        oldest_minor = 0
        for name in access.names_in(path):
            if not name.endswith(".dist-info"):
                continue
            tags = list(_TAG.finditer(_text_of(f"{path}/{name}/WHEEL", access)))
            platforms.update(platforms_of(".".join(tag["platform"] for tag in tags).split(".")))
            if not tags:
                continue
            if exact := _CPYTHON.fullmatch(tags[0]["abi"]):
                # A wheel that only ctypes uses may have such a tag by mistake, and runs anywhere.
                record = _text_of(f"{path}/{name}/RECORD", access)
                if not record or re.search(rf"\.(cpython-|cp)3{exact['minor']}", record):
                    releases[int(exact["minor"]), exact["threading"]] += 1
            elif tags[0]["abi"] == "abi3" and (oldest := _CPYTHON.match(tags[0]["python"])):
                oldest_minor = max(oldest_minor, int(oldest["minor"]))

        release = None
        if releases:
            minor, threading = max(releases, key=lambda each: (releases[each], each))
            release = f"3.{minor}{threading}"
        platform = max(
            platforms, key=lambda each: (platforms[each], each.system == "linux"), default=None
        )
        return cls(access.real(path), access, release, oldest_minor, platform)

    def meant_for(self, destination: Destination) -> PackageFolder:
        """Return the folder with what the user has said in place of what the tags say."""
        release = self.release
        if destination.python:
            release = ".".join(destination.python.split(".")[:2])
        platform = destination.platform or self.platform
        return dataclasses.replace(self, release=release, platform=platform)

    @property
    def version(self) -> str | None:
        """The version of Python to look for, such as ``3.13``. None if any will do."""
        if self.release:
            return self.release.rstrip("t")
        return f"3.{self.oldest_minor}" if self.oldest_minor else None

    def describe(self) -> str:
        """Return words such as ``Python 3.12 on glibc, aarch64``."""
        python = "any Python"
        if self.release:
            python = f"Python {self.release}"
        elif self.version:
            python = f"Python {self.version} or later"
        if self.platform is None:
            return python
        return f"{python} on {', '.join(system_and_machine(self.platform))}"

    def runs_on_machine_of(self, interpreter: Interpreter) -> bool:
        """Tell whether the packages are for an interpreter's system, machine and C library."""
        return self.platform in (None, interpreter.platform)

    def fits(self, interpreter: Interpreter) -> bool:
        """Tell whether an interpreter is of the kind that the packages were built for."""
        if not self.runs_on_machine_of(interpreter):
            return False
        if self.release:
            return _release_of(interpreter) == self.release
        return int(interpreter.version.split(".")[1]) >= self.oldest_minor

    def seen_by(self, interpreter: Interpreter) -> DescribedInterpreter:
        """Return an interpreter that has only its standard library and this folder."""
        own = [interpreter.stdlib]
        own += [folder for folder in interpreter.path if folder.endswith(("/lib-dynload", "/DLLs"))]
        fields = {**vars(interpreter), "path": (self.path, *own), "site_folders": ()}
        return DescribedInterpreter(**fields)

    def imagined_interpreter(self, real: Interpreter) -> DescribedInterpreter:
        """Describe the Python that the folder is for. ``real`` gives what the tags leave open.

        There is no program, so the folder itself stands for it in messages.
        """
        release = self.release or _release_of(real)
        if not self.release and int(real.version.split(".")[1]) < self.oldest_minor:
            release = f"3.{self.oldest_minor}"
        platform = self.platform or real.platform
        libc, machine = system_and_machine(platform)
        suffixes: tuple[str, ...] = ()
        if platform.system == "linux":
            suffixes = linux_suffixes(release, machine, is_musl=platform.is_musl)
        return DescribedInterpreter(
            executable=self.path,
            version=release.rstrip("t"),
            libc=real.libc if self.runs_on_machine_of(real) else libc,
            machine=machine,
            stdlib=_NO_STANDARD_LIBRARY,
            path=(self.path,),
            suffixes=suffixes,
            mapped=(),
            variables={},
            inert=True,
            access=self.access,
        )


def _text_of(path: str, access: FileAccess) -> str:
    try:
        return access.read(path).decode(errors="replace")
    except OSError:
        return ""


def _release_of(interpreter: Interpreter) -> str:
    major, minor, *_ = interpreter.version.split(".")
    is_free_threaded = any(f"{major}{minor}t-" in suffix for suffix in interpreter.suffixes)
    return f"{major}.{minor}t" if is_free_threaded else f"{major}.{minor}"
