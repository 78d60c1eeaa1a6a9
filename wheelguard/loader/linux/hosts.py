"""Set up glibc's search rules and its model for an interpreter."""

from __future__ import annotations

import os
import re

from wheelguard.environment.interpreter import Interpreter
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.model import GlibcModel
from wheelguard.loader.linux.search import GlibcSearch


def search_of(interpreter: Interpreter, catalog: Catalog) -> GlibcSearch:
    """Return the search rules of a process of this interpreter."""
    folders = re.split("[:;]", interpreter.variables.get("LD_LIBRARY_PATH", ""))
    executable = catalog.get(os.path.realpath(interpreter.executable))
    library_path = tuple(map(os.path.abspath, filter(None, folders)))
    tunables = interpreter.variables.get("GLIBC_TUNABLES", "")
    return GlibcSearch(catalog, executable, library_path, tunables, glibc=_glibc(interpreter.libc))


def model_of(interpreter: Interpreter, catalog: Catalog) -> GlibcModel:
    """Model a real interpreter, with what it links and what ``LD_PRELOAD`` adds."""
    search = search_of(interpreter, catalog)
    chain = [search.executable] if search.executable else []
    names = filter(None, re.split("[: ]", interpreter.variables.get("LD_PRELOAD", "")))
    return GlibcModel(search, [*chain, *filter(None, (search.find(name, chain) for name in names))])


def bare_model(
    catalog: Catalog, like: BinaryFile | None, tunables: str = "", libc: str = ""
) -> GlibcModel:
    """Model an interpreter that links only the C library, so that it masks nothing.

    The system's libraries are this host's, if it has any for the architecture of ``like``.
    """
    search = GlibcSearch(catalog, tunables=tunables, glibc=_glibc(libc))
    found = (search.find(name, [like]) for name in ("libm.so.6", "libc.so.6") if like)
    startup = [file for file in found if file and file.owner is None]
    return GlibcModel(
        search if startup else GlibcSearch(catalog, tunables=tunables, use_host=False), startup
    )


def _glibc(libc: str) -> tuple[int, ...]:
    """Return the release in a name such as ``glibc 2.41``."""
    found = re.match(r"glibc (\d+)\.(\d+)", libc)
    return tuple(map(int, found.groups())) if found else ()
