"""Predict the name that ``ctypes.util.find_library`` returns on a system."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections.abc import Iterator, Sequence

from wheelguard.environment.site import Site
from wheelguard.system.dynamic_loader import contents
from wheelguard.system.linux_system import MUSL_FOLDERS

_USUAL_PROGRAM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#: Where an image has its Python. One that was built from source comes first on the path.
_PYTHON_FOLDERS = ("/usr/local/lib", "/usr/lib")


def names_in_cache(site: Site, link_name: str) -> list[str]:
    """List the names like ``libz.so`` that ``/sbin/ldconfig -p`` prints. Python asks that first."""
    linux = site.linux
    if not site.exists(linux.place("/sbin/ldconfig")):
        return []
    start = link_name.removesuffix("so")
    return [name for name in linux.cache if name.startswith(start)]


def paths_of_linker(site: Site, link_name: str, library_path: Sequence[str]) -> list[str]:
    """List where a linker looks for ``libz.so``. Python asks one next, and then objdump."""
    has_linker = any(_has_program(site, name) for name in ("gcc", "cc", "ld"))
    if not has_linker or not _has_program(site, "objdump"):
        return []
    linux = site.linux
    folders = [*linux.default_folders, "/usr/local/lib64", "/usr/local/lib"]
    places = [*library_path, *(linux.place(folder) for folder in folders)]
    return [f"{place}/{link_name}" for place in places]


def names_in_folders(site: Site, link_name: str, library_path: Sequence[str]) -> Iterator[str]:
    """Yield the names that Alpine's own Python finds. It is patched to list some folders."""
    linux = site.linux
    if not linux.is_musl or _has_unpatched_python(site):
        return
    start = glob.escape(link_name.removesuffix(".so"))
    for place in (*library_path, *(linux.place(folder) for folder in MUSL_FOLDERS)):
        names = site.names_in(place)
        for pattern in (f"{start}.so", f"{start}.so.*"):
            yield from fnmatch.filter(names, pattern)


def _has_program(site: Site, name: str) -> bool:
    linux = site.linux
    folders = linux.tree.variables.get("PATH", _USUAL_PROGRAM_PATH).split(":")
    paths = [linux.place(f"{folder}/{name}") for folder in folders if folder.startswith("/")]
    return any(site.exists(path) for path in paths)


def _has_unpatched_python(site: Site) -> bool:
    """Tell whether the system's Python knows nothing of musl, as in Docker's python:alpine."""
    linux = site.linux
    for folder in _PYTHON_FOLDERS:
        for name in site.names_in(linux.place(folder)):
            source = f"{folder}/{name}/ctypes/util.py"
            if re.fullmatch(r"python3\.\d+t?", name) and site.exists(linux.place(source)):
                return contents(linux.tree, source).find(b"musl") < 0
    return False
