"""Find the Python environments in an image, and describe them from their files. Nothing is run."""

from __future__ import annotations

import posixpath
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.environment.described import DescribedInterpreter, linux_suffixes
from wheelguard.environment.file_access import TreeAccess
from wheelguard.environment.interpreter import OLDEST_PYTHON
from wheelguard.environment.layout import is_package_folder
from wheelguard.environment.path_files import with_added_folders
from wheelguard.errors import WheelguardError
from wheelguard.host.limits import KB
from wheelguard.system.linux_system import ROOT_PREFIX, LinuxSystem

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAM_NAME = re.compile(r"(python|pypy)[\d.]*[tm]?")
#: The name of a program, or of the folder of its standard library.
_RELEASE_NAME = re.compile(r"python(?P<release>3\.\d{1,2}t?)m?")
_LIBRARY_FOLDERS = ("lib", "lib64")
#: Deep enough for Poetry's environments in the cache folder of an image's root user.
_SEARCH_DEPTH = 5
#: These folders have no environments, but many files.
_NOT_SEARCHED = re.compile(
    r"/(proc|sys|dev|run|tmp|etc|usr/(local/)?(s?bin|include|lib\w*|share)|var/(cache|log))"
    r"|.*/(node_modules|\.git|__pycache__|pkgs|\.cache/(uv|pip)|lib(64)?/python[\d.t]+)"
)
#: What comes with Python itself, and so is no sign that an application is installed.
_INSTALLERS = re.compile(r"(pip|setuptools|wheel|packaging|pkg_resources|uv)(-.*)?\.\w+-info")


@dataclass(frozen=True)
class _Installation:
    """A Python with its standard library."""

    prefix: str
    #: Such as ``3.13`` or ``3.13t``.
    release: str
    stdlib: str


class ImagePythons:
    """The Pythons of a root. A place is a path in the image: of a program or of a folder."""

    def __init__(self, root: LinuxSystem) -> None:
        self._root = root
        self._tree = root.tree
        self.access = TreeAccess(root.tree, ROOT_PREFIX)

    def is_python(self, place: str) -> bool:
        """Tell whether a place is an interpreter, an environment, or a prefix such as /usr."""
        return self._program_at(place) is not None

    def is_package_folder(self, place: str) -> bool:
        """Tell whether distributions are installed directly in a folder."""
        return is_package_folder(self._root.place(place), self.access)

    def default_python(self) -> str | None:
        """Return the program that the command ``python3`` starts, or else any ``python3.N``."""
        return next(self._programs_on_path(), None)

    def places_with_packages(self) -> list[str]:
        """List where an application's packages may be. If the image says where, list only that."""
        variables = self._tree.variables
        default = self.default_python()
        active = [variables.get("VIRTUAL_ENV"), variables.get("CONDA_PREFIX")]
        if default:
            active.append(_prefix_of(default))
        for place in active:
            if place and self._is_environment(place) and self._has_packages(place):
                return [place]

        places = []
        imported: set[str] = set()
        for place in [*self._programs_on_path(), *self._search()]:
            if not self.is_python(place):
                if self._root.place(place) not in imported:
                    places.append(place)
            elif self._has_packages(place):
                path = set(self.describe(place).path)
                if not path <= imported:  # a prefix may be that of the default program
                    places.append(place)
                imported |= path
        return places

    def describe(self, place: str) -> DescribedInterpreter:
        """Return the interpreter at a place, as it would describe itself."""
        program = self._program_at(place)
        assert program is not None, "the caller has asked is_python"
        venv = self._venv_of(program)
        settings = self._venv_settings(venv) if venv else {}
        base = self._installation(program, venv, settings)

        site_folders = self._site_folders(venv, base.release) if venv else []
        if not venv or settings.get("include-system-site-packages", "").lower() == "true":
            site_folders += self._user_folders(base.release) + self._system_folders(base)
        python_path = self._tree.variables.get("PYTHONPATH", "").split(":")
        own = self._existing([base.stdlib, f"{base.stdlib}/lib-dynload"])
        site_folders = self._existing(site_folders)
        path = [*self._existing(python_path), *own, *site_folders]
        return DescribedInterpreter(
            executable=self._root.place(program),
            version=self._version(base, settings),
            libc="musl" if self._root.is_musl else self._root.libc,
            machine=self._root.machine,
            stdlib=self.access.real(self._root.place(base.stdlib)),
            path=with_added_folders(list(dict.fromkeys(path)), self.access),
            suffixes=self._suffixes(base),
            mapped=(),
            variables=self._tree.variables,
            inert=True,
            site_folders=tuple(site_folders),
            access=self.access,
        )

    def _has_packages(self, place: str) -> bool:
        try:
            interpreter = self.describe(place) if self.is_python(place) else None
        except WheelguardError:
            return False  # a Python 2 that some tool needs does not stop the scan
        for folder in interpreter.path if interpreter else ():
            for name in self.access.names_in(folder):
                if name.endswith((".dist-info", ".egg-info")) and not _INSTALLERS.fullmatch(name):
                    return True
        return False

    def _programs_on_path(self) -> Iterator[str]:
        path = self._tree.variables.get("PATH", _DEFAULT_PATH)
        folders = [folder.rstrip("/") for folder in path.split(":") if folder.startswith("/")]
        programs = []
        for folder in folders:
            programs += [f"{folder}/python3", f"{folder}/python"]
        # An application often has a newer Python than the system's own, under its full name only.
        for folder in folders:
            names = filter(_RELEASE_NAME.fullmatch, self._tree.names_in(folder))
            programs += [f"{folder}/{name}" for name in names]

        for program in programs:
            # A shim of pyenv is a script, and a venv's program may be a link to nothing.
            if self._read(program, 4) == b"\x7fELF" or self._venv_of(program):
                yield program

    def _search(self) -> Iterator[str]:
        """Yield the environments, prefixes and folders of packages near the top of the image."""
        pending = deque([""])
        while pending:
            folder = pending.popleft()
            if folder and (self.is_python(folder) or self.is_package_folder(folder)):
                yield folder
                # Further Pythons lie below /usr, and further environments below conda's prefix.
                if self._is_environment(folder) or not self.is_python(folder):
                    pending.append(f"{folder}/envs")
                    continue
            if folder.count("/") >= _SEARCH_DEPTH:
                continue
            for name in self._tree.names_in(folder or "/"):
                path = f"{folder}/{name}"
                is_real_folder = self._tree.is_folder(path) and self._tree.resolve(path) == path
                if is_real_folder and not _NOT_SEARCHED.fullmatch(path):
                    pending.append(path)

    def _is_environment(self, folder: str) -> bool:
        if self._tree.is_file(f"{folder}/pyvenv.cfg"):
            return True
        return self._tree.is_folder(f"{folder}/conda-meta")

    def _program_at(self, place: str) -> str | None:
        place = place.rstrip("/")
        if not self._tree.is_folder(place or "/"):
            if not _PROGRAM_NAME.fullmatch(posixpath.basename(place)):
                return None
            return place if self._tree.is_file(place) or self._venv_of(place) else None
        for name in ("python3", "python"):
            if self._tree.is_file(f"{place}/bin/{name}"):
                return f"{place}/bin/{name}"
        # An environment may have been copied into an image without its Python.
        return f"{place}/bin/python" if self._tree.is_file(f"{place}/pyvenv.cfg") else None

    def _venv_of(self, program: str) -> str | None:
        prefix = _prefix_of(program)
        return prefix if prefix and self._tree.is_file(f"{prefix}/pyvenv.cfg") else None

    def _venv_settings(self, venv: str) -> dict[str, str]:
        settings = {}
        for line in self._read(f"{venv}/pyvenv.cfg", 64 * KB).decode(errors="replace").splitlines():
            key, _, value = line.partition("=")
            settings[key.strip().lower()] = value.strip()
        return settings

    def _installation(
        self, program: str, venv: str | None, settings: dict[str, str]
    ) -> _Installation:
        """Find the standard library. A venv's own folders count if its Python is not there."""
        real_program = self._tree.resolve(program) or program
        prefixes = [_prefix_of(real_program)]
        if home := settings.get("home"):
            prefixes.append(posixpath.dirname(self._tree.resolve(home) or home).rstrip("/"))
        if home := self._tree.variables.get("PYTHONHOME"):
            prefixes.insert(0, home.partition(":")[0])

        named = _RELEASE_NAME.fullmatch(posixpath.basename(real_program))
        of_venv = list(self._library_folders(venv)) if venv else []
        wanted = [named["release"]] if named else [folder.release for folder in of_venv]
        found = []
        for prefix in prefixes:
            for candidate in self._library_folders(prefix):
                has_library = self._tree.is_folder(f"{candidate.stdlib}/encodings")
                if has_library and (not wanted or candidate.release in wanted):
                    found.append(candidate)
        found += of_venv

        where = f"{program} in {self._tree.name}"
        if not found:
            raise WheelguardError(
                f"{where} is not a CPython of version 3.7 or later with its standard library"
            )
        if (3, int(found[0].release[2:].rstrip("t"))) < OLDEST_PYTHON:
            raise WheelguardError(f"{where} is Python {found[0].release}, which is older than 3.7")
        return found[0]

    def _library_folders(self, prefix: str) -> Iterator[_Installation]:
        for library in _LIBRARY_FOLDERS:
            for name in self._tree.names_in(f"{prefix}/{library}"):
                path = f"{prefix}/{library}/{name}"
                match = _RELEASE_NAME.fullmatch(name)
                # conda has a link python3.1 to python3.10.
                if match and posixpath.basename(self._tree.resolve(path) or "") == name:
                    yield _Installation(prefix, match["release"], stdlib=path)

    def _site_folders(self, prefix: str, release: str) -> list[str]:
        return [f"{prefix}/{lib}/python{release}/site-packages" for lib in _LIBRARY_FOLDERS[::-1]]

    def _user_folders(self, release: str) -> list[str]:
        """List the folders of ``pip install --user``. Which user will run Python is not known."""
        variables = self._tree.variables
        if variables.get("PYTHONNOUSERSITE"):
            return []
        homes = [f"/home/{name}" for name in self._tree.names_in("/home")]
        bases = [f"{home}/.local" for home in (variables.get("HOME", "/root"), *homes)]
        if variables.get("PYTHONUSERBASE"):
            bases = [variables["PYTHONUSERBASE"]]
        return [f"{base}/lib/python{release}/site-packages" for base in bases]

    def _system_folders(self, base: _Installation) -> list[str]:
        name = f"python{base.release}"
        folders = []
        if base.prefix == "/usr":
            # These are Debian's folders.
            folders += [f"/usr/local/lib/{name}/dist-packages", "/usr/lib/python3/dist-packages"]
            # Fedora's pip installs below /usr/local, where other images have a second Python.
            if not self._tree.is_folder(f"/usr/local/lib/{name}/encodings"):
                folders += self._site_folders("/usr/local", base.release)
        return folders + self._site_folders(base.prefix, base.release)

    def _existing(self, folders: list[str]) -> list[str]:
        """Return the folders that exist, as resolved paths for :attr:`access`."""
        places = [self._root.place(folder) for folder in folders if folder.startswith("/")]
        real = [self.access.real(place) for place in places if self.access.is_folder(place)]
        return list(dict.fromkeys(real))

    def _version(self, base: _Installation, settings: dict[str, str]) -> str:
        """Return the version, with its third number if a small file states that."""
        release = base.release.rstrip("t")
        header = self._read(f"{base.prefix}/include/python{base.release}/patchlevel.h", 8 * KB)
        texts = [header.decode(errors="replace")]
        texts += [settings.get(key, "") for key in ("version", "version_info")]
        for text in texts:
            if match := re.search(rf"\b{re.escape(release)}\.\d{{1,3}}", text):
                return match[0]
        return release

    def _suffixes(self, base: _Installation) -> tuple[str, ...]:
        usual = linux_suffixes(base.release, self._root.machine, is_musl=self._root.is_musl)
        # Distributions patch the suffix, and Python's own extensions show the result.
        for name in self._tree.names_in(f"{base.stdlib}/lib-dynload"):
            if match := re.fullmatch(r"\w+(\.cpython-\d+[tm]?-[\w-]+\.so)", name):
                return match[1], *usual[1:]
        return usual

    def _read(self, path: str, size: int) -> bytes:
        try:
            return self._tree.read_start(path, size)
        except OSError:
            return b""


def _prefix_of(program: str) -> str:
    """Return the folder above a program's ``bin``. That is empty for the root."""
    return posixpath.dirname(posixpath.dirname(program)).rstrip("/")
