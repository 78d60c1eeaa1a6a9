"""Set up glibc's search rules and its model for an interpreter."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from wheelguard.environment.interpreter import Interpreter
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.model import GlibcModel
from wheelguard.loader.linux.search import GlibcSearch

_C_LIBRARY_NAMES = ("libm.so.6", "libc.so.6")


def search_of(interpreter: Interpreter, catalog: Catalog) -> GlibcSearch:
    """Return the search rules of a process of this interpreter."""
    folders = re.split("[:;]", interpreter.variables.get("LD_LIBRARY_PATH", ""))
    return GlibcSearch(
        catalog,
        executable=catalog.get(os.path.realpath(interpreter.executable)),
        library_path=tuple(os.path.abspath(folder) for folder in folders if folder),
        tunables=interpreter.variables.get("GLIBC_TUNABLES", ""),
        glibc=_glibc(interpreter.libc),
    )


def model_of(interpreter: Interpreter, catalog: Catalog) -> GlibcModel:
    """Return the model of a real interpreter, with its libraries and those of ``LD_PRELOAD``."""
    search = search_of(interpreter, catalog)
    return GlibcModel(search, startup_files(search, interpreter.variables))


def startup_files(search: GlibcSearch, variables: Mapping[str, str]) -> list[BinaryFile]:
    """List the interpreter's program and the files of ``LD_PRELOAD``."""
    chain = [search.executable] if search.executable else []
    startup = list(chain)
    for name in re.split("[: ]", variables.get("LD_PRELOAD", "")):
        if not name:
            continue
        if preloaded := search.find(name, chain):
            startup.append(preloaded)
    return startup


def bare_model(
    catalog: Catalog, like: BinaryFile | None, tunables: str = "", libc: str = ""
) -> GlibcModel:
    """Return the model of an interpreter that links only the C library, and so hides no conflict.

    The system's libraries are this host's, if it has any for the architecture of ``like``.
    """
    search = GlibcSearch(catalog, tunables=tunables, glibc=_glibc(libc))
    startup = _c_library_for(like, search) if like else []
    if not startup:
        search = GlibcSearch(catalog, tunables=tunables, use_host=False)
    return GlibcModel(search, startup)


def _c_library_for(user: BinaryFile, search: GlibcSearch) -> list[BinaryFile]:
    """Return the files of this host's C library that ``user`` could load."""
    files = []
    for name in _C_LIBRARY_NAMES:
        file = search.find(name, [user])
        # A file with an owner is a package's own copy, not the system's.
        if file is not None and file.owner is None:
            files.append(file)
    return files


def _glibc(libc: str) -> tuple[int, ...]:
    """Return the release in a name such as ``glibc 2.41``. It is empty for another C library."""
    release = re.match(r"glibc (?P<major>\d+)\.(?P<minor>\d+)", libc)
    if release is None:
        return ()
    return (int(release["major"]), int(release["minor"]))
