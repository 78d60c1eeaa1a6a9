"""List the libraries that a change to some packages can break, though no import loads them."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from wheelguard.analysis.exposed_modules import is_for_import, with_dependents
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Job, Step
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.exports.link_resolver import LinkResolver

#: An import that fails must not end the run. The modules have a test of their own.
_IMPORT = """\
for name in {modules!a}:
    try:
        __import__(name)
    except Exception:
        pass
"""
#: A fork opens the file, so that it can neither help nor harm the next file. The paths are
#: relative, because the script also runs in copies of the environment.
_OPEN = """\
import ctypes, os, signal, sys

def found(file):
    for folder in sys.path:
        path = os.path.join(folder, file)
        if os.path.exists(path):
            return [path]
    return []

def load():
    for provider in {providers!a}:
        for path in found(provider):
            try:
                ctypes.CDLL(path, os.RTLD_NOLOAD)
            except OSError:
                ctypes.CDLL(path, os.RTLD_GLOBAL)
    for path in found({file!a}):  # a repair gives new names to files that no code names
        ctypes.CDLL(path)

reader, writer = os.pipe()
pid = os.fork()
if pid == 0:
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(20)
        load()
    except OSError as error:
        os.write(writer, os.fsencode(str(error).rpartition("/")[2])[:1000])
    finally:
        os._exit(0)
os.close(writer)
status = os.waitpid(pid, 0)[1]
os.set_blocking(reader, False)
with open(reader, "rb") as pipe:
    problem = os.fsdecode(pipe.read() or b"")
if problem or status:
    raise OSError(problem or "the process ended while it opened the file")
"""


def library_jobs(
    search: LibrarySearch, changed: Iterable[str], hooked: Collection[str], scratch: Path
) -> list[Job]:
    """Return jobs that import a package and then open its libraries, as a function would.

    There is a job for each changed distribution and each that requires it, if it has a file that
    relies on the changed one. ``hooked`` are the modules on whose import a guard acts.
    """
    site = search.catalog.site
    jobs = []
    for name in changed:
        dist = site.distributions.get(name)
        if dist is None or dist.system != "linux":
            continue
        modules = [module for module in hooked if module.partition(".")[0] in dist.top_names]
        supplied = _supplied_names(search, dist)
        for owner in with_dependents(site, [dist]):
            steps = _opening_steps(search, owner, dist, supplied, scratch)
            if steps:
                names = dict.fromkeys([*owner.modules, *dist.modules, *modules])
                source = _IMPORT.format(modules=list(filter(is_for_import, names)))
                jobs.append(Job((), (_script(f"import {owner.name}", source, scratch), *steps)))
    return jobs


def _libraries(search: LibrarySearch, dist: Dist) -> list[BinaryFile]:
    files = search.catalog.files(dist)
    return [file for file in files if file.is_library and file.native.system == "linux"]


def _supplied_names(search: LibrarySearch, dist: Dist) -> set[str]:
    """Return the symbols that a distribution can make global, with those of its dependencies."""
    links = LinkResolver(search, dist)
    files = set()
    for file in _libraries(search, dist):
        files.update([file, *links.tree(file)])
    names: set[str] = set()
    for file in files:
        names |= file.native.exports
    return names


def _opening_steps(
    search: LibrarySearch, owner: Dist, changed: Dist, supplied: set[str], scratch: Path
) -> list[Step]:
    """Return the steps that open those files of ``owner`` which rely on ``changed``."""
    links = LinkResolver(search, owner)
    files = _libraries(search, owner)
    #: For each file, the symbols that it can get only from the global scope.
    unlinked = {}
    linked: set[BinaryFile] = set()
    for file in files:
        imports = file.native.imports
        unlinked[file] = imports - links.providers(file, imports).keys()
        linked.update(links.tree(file))

    steps = []
    for file in files:
        if file.is_grafted and file in linked:
            continue  # it is loaded with its user, which may link what it lacks
        if not is_for_import(os.path.dirname(_relative(file, owner)).replace("/", ".")):
            continue
        tree = links.tree(file)
        wanted: set[str] = set()
        for member in (file, *tree):
            wanted.update(unlinked.get(member, ()))
        # An extension that only links the changed package is tested by its import.
        is_linked = not file.is_extension and any(member.owner is changed for member in tree)
        if not is_linked and wanted.isdisjoint(supplied):
            continue

        steps.append(_opening(file, (), owner, scratch))
        providers = [other for other in files if not wanted.isdisjoint(other.native.exports)]
        if providers:  # the function may first open these globally
            steps.append(_opening(file, providers, owner, scratch))
    return steps


def _opening(file: BinaryFile, providers: Sequence[BinaryFile], owner: Dist, scratch: Path) -> Step:
    paths = [_relative(provider, owner) for provider in providers]
    source = _OPEN.format(file=_relative(file, owner), providers=paths)
    name = f"opening {file.label}" + (" after the libraries that it uses" if providers else "")
    return _script(name, source, scratch)


def _relative(file: BinaryFile, owner: Dist) -> str:
    """Return a file's path in its site folder, or its whole path if it is kept elsewhere."""
    return file.path.removeprefix(os.path.realpath(owner.root) + "/")


def _script(name: str, source: str, scratch: Path) -> Step:
    # A script's folder comes first on the module path, so it holds nothing else.
    file = Path(tempfile.mkdtemp(dir=scratch)) / "open_library.py"
    file.write_text(source, "ascii")
    return Step("script", name, file=str(file))
