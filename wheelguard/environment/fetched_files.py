"""An environment that is on no disk: the files of fetched wheels, as if they were installed.

Its paths are the same in every scan and on every machine, so that cached results stay valid.
"""

from __future__ import annotations

import dataclasses
import hashlib
import itertools
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from wheelguard.binary.native_file import Buffer
from wheelguard.environment import layout
from wheelguard.environment.described import DescribedInterpreter
from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.path_files import with_added_folders
from wheelguard.host import paths

#: It has three levels, so that a run path with a few ``..`` too many does not lead to ``/lib``.
ENVIRONMENT = "/@wheelguard/fetched/environment"
_PREFIX = f"{ENVIRONMENT}/"
_PYTHON = f"{ENVIRONMENT}/{layout.PYTHON}"
#: In a virtual environment this is a link to ``lib``.
_LIB64 = f"{ENVIRONMENT}/lib64"


class WheelContents(ABC):
    """The files that one wheel installs, by their paths inside a virtual environment."""

    #: The distribution's normalised name.
    name: str
    #: A hash that stands for all the files. It is empty if no cache is used.
    key: str
    sizes: Mapping[str, int]

    @abstractmethod
    def read(self, file: str, size: int | None = None) -> bytes:
        """Return a file's contents, or only its first bytes."""

    @abstractmethod
    def map(self, file: str) -> Buffer:
        """Return a file's contents, if possible without copying them."""


class FetchedFiles(FileAccess):
    """Reads the files of wheels below :data:`ENVIRONMENT`, and all others from this host."""

    def __init__(self, wheels: Sequence[WheelContents], python: str) -> None:
        """``python`` is the program behind the environment's interpreter."""
        self._python = HOST_FILES.real(python)
        # If two wheels have a file, the later one overwrites it, as it would in an install.
        self._wheels: dict[str, WheelContents] = {}
        for wheel in wheels:
            self._wheels.update(dict.fromkeys(wheel.sizes, wheel))
        self._folders = paths.names_by_folder(self._wheels)

    def wheel_with(self, path: str) -> tuple[WheelContents, str] | None:
        """Return the wheel that has a file, and the file's path inside the environment."""
        file = self._inside(path)
        if file is None or file not in self._wheels:
            return None
        return self._wheels[file], file

    def _inside(self, path: str) -> str | None:
        """Return a path relative to the environment, or None for a path of this host."""
        # Nearly every path is that of a file, as it is listed.
        file = path.removeprefix(_PREFIX)
        if file is not path and file in self._wheels:
            return file
        if not path.startswith(ENVIRONMENT):
            return None
        real = f"{self.real(path)}/"
        if not real.startswith(_PREFIX):
            return None
        return real.removeprefix(_PREFIX).removesuffix("/")

    def real(self, path: str) -> str:
        if not path.startswith(ENVIRONMENT):
            return super().real(path)
        path = posixpath.normpath(paths.slashed(path))
        if path == _PYTHON:
            return self._python
        if f"{path}/".startswith(f"{_LIB64}/") and self.is_link(_LIB64):
            return f"{ENVIRONMENT}/lib{path.removeprefix(_LIB64)}"
        return path

    def is_link(self, path: str) -> bool:
        if not path.startswith(ENVIRONMENT):
            return super().is_link(path)
        return path == _LIB64 and "lib64" not in self._folders

    def is_file(self, path: str) -> bool:
        file = self._inside(path)
        if file is None:
            return super().is_file(path)
        return file in self._wheels

    def is_folder(self, path: str) -> bool:
        folder = self._inside(path)
        if folder is None:
            return super().is_folder(path)
        return folder in self._folders

    def size(self, path: str) -> int:
        found = self.wheel_with(path)
        if found is None:
            return super().size(path)
        wheel, file = found
        return wheel.sizes[file]

    def names_in(self, folder: str) -> list[str]:
        inside = self._inside(folder)
        if inside is None:
            return super().names_in(folder)
        return sorted(self._folders.get(inside, ()))

    def read(self, path: str, size: int | None = None) -> bytes:
        found = self.wheel_with(path)
        if found is None:
            return super().read(path, size)
        wheel, file = found
        return wheel.read(file, size)

    def map(self, path: str) -> Buffer:
        found = self.wheel_with(path)
        if found is None:
            return super().map(path)
        wheel, file = found
        return wheel.map(file)

    def walk(self, root: str, top: str) -> list[str]:
        inside = self._inside(root)
        if inside is None:
            return super().walk(root, top)
        files = []
        pending = [top]
        while pending:
            name = pending.pop()
            path = f"{inside}/{name}"
            if path in self._wheels:
                files.append(name)
                continue
            for child in self._folders.get(path, ()):
                if child != "__pycache__":
                    pending.append(f"{name}/{child}")
        return sorted(files)

    def stamp(self, path: str) -> str:
        """Describe a file by its contents, which unlike an inode are the same on other machines."""
        found = self.wheel_with(path)
        if found is not None:
            wheel, _file = found
            return wheel.key

        if self.is_folder(path):
            content: Buffer = ascii(self.names_in(path)).encode()
        elif self.is_file(path):
            try:
                content = self.map(path)
            except OSError:
                return "unreadable"
        else:
            return ""
        # The loader takes two links to one file for one library, and two equal files for two.
        return f"{self.real(path)} {hashlib.sha256(content).hexdigest()}"

    def interpreter(self, real: Interpreter, site_packages: str) -> Interpreter:
        """Return the environment's interpreter. ``real`` must be isolated from ``PYTHONPATH``."""
        folder = f"{ENVIRONMENT}/{site_packages}"
        # The standard library comes first on the path, and then all that `site` has added.
        standard = itertools.takewhile(lambda entry: entry not in real.site_folders, real.path)
        in_environment = dataclasses.replace(
            real,
            executable=_PYTHON,
            path=with_added_folders([*standard, folder], self),
            site_folders=(folder,),
            access=self,
        )
        return DescribedInterpreter(**vars(in_environment))
