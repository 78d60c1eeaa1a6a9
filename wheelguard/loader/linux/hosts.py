"""Set up glibc's search rules and its model for an interpreter."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from posixpath import basename

from wheelguard.environment.interpreter import Interpreter, is_environment
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.model import GlibcModel
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.system.linux_system import LinuxSystem, path_in_root

_C_LIBRARY_NAMES = ("libm.so.6", "libc.so.6")


def search_of(interpreter: Interpreter, catalog: Catalog) -> GlibcSearch:
    """Return the search rules of a process of this interpreter."""
    linux = catalog.site.linux
    if linux.is_root:
        return _search_in_root(catalog, interpreter)
    folders = _library_path(interpreter.variables)
    executable = program_of(interpreter, catalog)
    glibc = _glibc(interpreter.libc)
    return GlibcSearch(
        catalog,
        executable=executable,
        library_path=tuple(os.path.abspath(folder) for folder in folders),
        tunables=interpreter.variables.get("GLIBC_TUNABLES", ""),
        glibc=glibc,
        is_python_absent=bool(glibc) and os.path.isdir(interpreter.executable),
        preload=_preload(interpreter.variables, linux),
    )


def _search_in_root(catalog: Catalog, interpreter: Interpreter | None) -> GlibcSearch:
    """Return the search rules in a root. Only Python's own files are taken from this host."""
    linux = catalog.site.linux
    variables = linux.tree.variables
    executable = None
    libpython: list[str] = []
    python_folders: list[str] = []
    if interpreter:
        executable = program_of(interpreter, catalog)
    if interpreter and not path_in_root(interpreter.executable):
        libpython = [path for path in interpreter.mapped if basename(path).startswith("libpy")]
        python_folders = _python_folders(interpreter)

    # The working folder is not known, so a relative folder leads nowhere.
    folders = [folder for folder in _library_path(variables) if folder.startswith("/")]
    return GlibcSearch(
        catalog,
        executable=executable,
        library_path=tuple(linux.place(folder) for folder in folders),
        tunables=variables.get("GLIBC_TUNABLES", ""),
        glibc=_glibc(linux.libc),
        preload=(*_preload(variables, linux), *libpython),
        python_places=(*libpython, *python_folders),
    )


def program_of(interpreter: Interpreter, catalog: Catalog) -> BinaryFile | None:
    """Return an interpreter's program. One that is only described from files may have none."""
    path = interpreter.access.real(interpreter.executable)
    return catalog.get(path) if catalog.site.exists(path) else None


def _python_folders(interpreter: Interpreter) -> list[str]:
    """List the standard library's folder, and that of a virtual or conda environment."""
    folders = [interpreter.stdlib]
    prefix = Path(interpreter.executable).parent.parent
    if is_environment(prefix):
        folders.append(str(prefix))
    return [os.path.realpath(folder) for folder in folders]


def _library_path(variables: Mapping[str, str]) -> list[str]:
    return [folder for folder in re.split("[:;]", variables.get("LD_LIBRARY_PATH", "")) if folder]


def _preload(variables: Mapping[str, str], linux: LinuxSystem) -> tuple[str, ...]:
    names = [name for name in re.split("[: ]", variables.get("LD_PRELOAD", "")) if name]
    return (*names, *linux.preloaded)


def model_of(interpreter: Interpreter, catalog: Catalog) -> GlibcModel:
    """Return the model of a real interpreter, with its libraries and the preloaded ones."""
    search = search_of(interpreter, catalog)
    return GlibcModel(search, startup_files(search))


def startup_files(search: GlibcSearch) -> list[BinaryFile]:
    """List the interpreter's program, or else the C library, and the preloaded files."""
    if search.executable:
        chain = [search.executable]
        startup = [search.executable]
    else:
        chain = []
        has_system = search.linux.is_root or search.is_python_absent
        startup = _c_library_for(None, search) if has_system else []
    for name in search.preload:
        if preloaded := search.find(name, chain):
            startup.append(preloaded)
    return startup


def root_model(catalog: Catalog) -> GlibcModel:
    """Return the model of an interpreter in a root that links only the root's C library."""
    search = _search_in_root(catalog, interpreter=None)
    return GlibcModel(search, startup_files(search))


def bare_model(
    catalog: Catalog, like: BinaryFile | None, tunables: str = "", libc: str = ""
) -> GlibcModel:
    """Return the model of an interpreter that links only the C library, and so hides no conflict.

    The system's libraries are this host's, if it has any for the architecture of ``like``.
    """
    search = GlibcSearch(catalog, tunables=tunables, glibc=_glibc(libc))
    startup = _c_library_for(like, search) if like else []
    if not startup:
        search = GlibcSearch(catalog, tunables=tunables, use_system=False)
    return GlibcModel(search, startup)


def _c_library_for(user: BinaryFile | None, search: GlibcSearch) -> list[BinaryFile]:
    """Return the files of the system's C library that ``user`` could load."""
    files = []
    for name in _C_LIBRARY_NAMES:
        file = search.find(name, [user] if user else [])
        # A file with an owner is a package's own copy, not the system's.
        if file is not None and file.owner is None and file not in files:
            files.append(file)
    return files


def _glibc(libc: str) -> tuple[int, ...]:
    """Return the release in a name such as ``glibc 2.41``. It is empty for another C library."""
    release = re.match(r"glibc (?P<major>\d+)\.(?P<minor>\d+)", libc)
    if release is None:
        return ()
    return (int(release["major"]), int(release["minor"]))
