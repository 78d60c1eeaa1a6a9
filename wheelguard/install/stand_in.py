"""A scratch environment that looks as the user's would after installing other wheels.

A folder on ``PYTHONPATH`` would not do. The old release's files would still be found, no ``.pth``
file would run, and a library that finds another through ``$ORIGIN`` would keep the old one.
"""

from __future__ import annotations

import contextlib
import csv
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.environment.ownership import InstalledMetadata, read_metadata
from wheelguard.environment.site import Site
from wheelguard.host import paths
from wheelguard.host.links import link_or_copy
from wheelguard.install import scratch


@dataclass(frozen=True, eq=False)
class StandIn:
    """The finished environment. ``root`` takes the place of the site-packages ``original_root``."""

    environment: Environment
    root: str
    original_root: str

    def original(self, path: str) -> str:
        """Return where a file would be in the user's environment."""
        is_inside = path.startswith(f"{self.root}/")
        return self.original_root + path.removeprefix(self.root) if is_inside else path


class StandInBuilder:
    """Installs the releases first and adds the links last, so nothing is written through a link."""

    def __init__(self, environment: Environment, folder: Path) -> None:
        self._original, self._folder = environment, folder.resolve()
        scratch.create(self._folder, environment.interpreter.executable)
        self._root = layout.site_packages(self._folder)

    def install(self, requirement: str) -> InstalledMetadata:
        """Install one wheel without its dependencies."""
        before = set(self._root.glob("*.dist-info"))
        options = "--no-deps", "--only-binary=:all:", f"--python={self._folder / layout.PYTHON}"
        scratch.uv("pip", "install", *options, "--", requirement, failure="")
        [info] = set(self._root.glob("*.dist-info")) - before
        return read_metadata(info)

    def finish(self, names: Collection[str]) -> StandIn:
        """Add everything that the user's environment has, except the distributions named."""
        site, interpreter = self._original.site, self._original.interpreter
        old = [site.distributions[name] for name in names if name in site.distributions]
        folders = (each for each in interpreter.path if each.endswith("-packages"))
        roots = {paths.real(each): each for each in folders if os.path.isdir(each)}
        root = next((dist.root for dist in old if dist.root in roots), next(iter(roots), ""))
        if root:
            self._link(root, old)
        others = (each for each in roots if not f"{each}/".startswith(f"{root}/"))
        with contextlib.suppress(FileExistsError), open(self._root / "~others.pth", "x") as file:
            file.writelines(f"import site; site.addsitedir({each!a})\n" for each in others)
        found = find_interpreter(str(self._folder), variables=interpreter.variables)
        environment = Environment(found, installed(found))
        environment.site.add_originals(site, names)
        for own in site.own_code.values():
            environment.site.add_own_code(own.name, own.root, own.files)
        return StandIn(environment, paths.slashed(self._root), roots.get(root, root))

    def _link(self, root: str, old: Collection[Dist]) -> None:
        site = self._original.site
        dists = [dist for dist in site.distributions.values() if dist.root == root]
        removed = _paths(root, _uninstalled(root, [dist for dist in old if dist in dists]))
        # Code that looks for another package often resolves __file__, which would follow a link.
        sources = (
            file
            for dist in dists
            if any(each in old for each in site.dependencies(dist)[0])
            or any(file.endswith(".pth") for file in dist.files)
            for file in dist.files
            if file.endswith(".py")
        )
        copied = _paths(root, sources) | site.shared(_sources_that_find_files)
        native = _paths(root, (file for dist in dists for file in dist.native_files))
        tree = _LinkTree(removed, copied, _parents(removed | copied | native))
        tree.fill(root, self._root)
        if not (prefix := layout.prefix_above(Path(root))):  # wheels also install into the prefix
            return
        if os.name == "nt":  # the rest is the interpreter's own
            data = {"bin", "etc", "Library", "share"}
            tree.fill(paths.slashed(prefix), self._folder, skip={*os.listdir(prefix)} - data)
        else:
            python, lib = list(Path(root).parents)[:2]
            tree.fill(str(prefix), self._folder, skip=("lib", "lib64"))
            tree.fill(str(lib), self._folder / "lib", skip=(python.name,))


@dataclass(frozen=True)
class _LinkTree:
    """What to do with the original's paths. Any other path gets a link."""

    removed: set[str]
    copied: set[str]
    #: Folders to make anew with all below them, so that a path with ``..`` stays in the stand-in.
    remade: set[str]

    def fill(
        self, source: str, target: Path, skip: Collection[str] = (), *, is_nested: bool = False
    ) -> None:
        """Add a folder's entries to the target, which keeps whatever it has."""
        for entry in list(os.scandir(source)):
            path = paths.slashed(entry.path)
            if path in self.removed or entry.name in skip:
                continue
            new = target / entry.name
            is_folder = entry.is_dir(follow_symlinks=False) and entry.name != "__pycache__"
            is_remade = is_nested or path in self.remade
            if is_folder and (is_remade or new.is_dir()) and not new.is_symlink():
                self.fill(path, new, is_nested=is_remade)
            elif not os.path.lexists(new):
                target.mkdir(parents=True, exist_ok=True)
                (shutil.copy2 if path in self.copied else link_or_copy)(path, new)


def _sources_that_find_files(site: Site) -> set[str]:
    """Return the sources that may work out from their own place where their native files are."""
    found = set()
    for dist in (each for each in site.distributions.values() if each.native_files):
        for path in _paths(dist.root, (file for file in dist.files if file.endswith(".py"))):
            with contextlib.suppress(OSError):
                if b"__file__" in Path(path).read_bytes():
                    found.add(path)
    return found


def _uninstalled(root: str, dists: Collection[Dist]) -> Iterator[str]:
    """Yield what an installer removes. That includes files which another distribution shares."""
    names = {dist.name for dist in dists}
    for dist in dists:
        yield from dist.files
        yield from {os.path.join(os.path.dirname(file), "__pycache__") for file in dist.files}
    for info in Path(root).glob("*-info"):
        if canonicalize_name(info.stem.partition("-")[0]) in names:
            yield info.name
            with contextlib.suppress(OSError, ValueError, csv.Error):
                yield from (file for files in read_metadata(info).tops.values() for file in files)


def _paths(root: str, files: Iterable[str]) -> set[str]:
    return {paths.normal(os.path.join(root, file)) for file in files}


def _parents(files: Iterable[str]) -> set[str]:
    folders = set(map(os.path.dirname, files))
    return folders | {parent.as_posix() for folder in folders for parent in Path(folder).parents}
