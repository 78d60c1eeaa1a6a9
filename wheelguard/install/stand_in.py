"""A scratch environment that looks as the user's would after installing other wheels.

A folder on ``PYTHONPATH`` would not do. The old release's files would still be found, no ``.pth``
file would run, and a library that finds another through ``$ORIGIN`` would keep the old one.
"""

from __future__ import annotations

import csv
import os
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.environment.metadata import InstalledMetadata, read_metadata
from wheelguard.environment.site import Site
from wheelguard.host import paths
from wheelguard.host.links import link_or_copy
from wheelguard.install import scratch
from wheelguard.install.transplant import transplant

if TYPE_CHECKING:
    from wheelguard.install.release_index import ReleaseIndex

#: The folders of a prefix on Windows into which wheels install. The rest is the interpreter's own.
_WINDOWS_DATA_FOLDERS = frozenset({"bin", "etc", "Library", "share"})


@dataclass(frozen=True, eq=False)
class StandIn:
    """The finished environment. ``root`` takes the place of the site-packages ``original_root``."""

    environment: Environment
    root: str
    original_root: str

    def original(self, path: str) -> str:
        """Return where a file would be in the user's environment."""
        if not path.startswith(f"{self.root}/"):
            return path
        return self.original_root + path.removeprefix(self.root)


class StandInBuilder:
    """Builds a stand-in for the user's environment.

    The wheels are installed first and the links are added last, so that nothing is written through
    a link.
    """

    def __init__(
        self, environment: Environment, folder: Path, index: ReleaseIndex | None = None
    ) -> None:
        """``index`` supplies the exact releases. Without one, uv's own settings decide."""
        self._index = index
        self._original = environment
        self._folder = folder.resolve()
        scratch.create(self._folder, environment.interpreter.executable)
        self._root = layout.site_packages(self._folder)

    def install(self, requirement: str) -> InstalledMetadata:
        """Install one wheel without its dependencies, and return the wheel's metadata."""
        infos_before = set(self._root.glob("*.dist-info"))
        python = self._folder / layout.PYTHON
        if self._index and not requirement.endswith(".whl"):
            self._index.install(requirement, python)
        else:
            options = ["--no-deps", "--only-binary=:all:", f"--python={python}"]
            scratch.uv("pip", "install", *options, "--", scratch.for_uv(requirement), failure="")
        [new_info] = set(self._root.glob("*.dist-info")) - infos_before
        return read_metadata(new_info)

    def take(self, dist: Dist) -> None:
        """Install a release by taking its files from another scratch environment."""
        transplant(dist, self._folder)

    def finish(self, names: Collection[str]) -> StandIn:
        """Add everything that the user's environment has, except the distributions named."""
        site = self._original.site
        interpreter = self._original.interpreter
        replaced = [site.distributions[name] for name in names if name in site.distributions]

        site_folders = _site_folders(interpreter.path)
        root = _folder_to_mirror(site_folders, replaced)
        if root:
            tree = _plan_links(site, root, replaced)
            tree.fill(root, self._root)
            self._fill_prefix(tree, root)
        self._add_other_site_folders(site_folders, root)

        new_interpreter = find_interpreter(str(self._folder), variables=interpreter.variables)
        environment = Environment(new_interpreter, installed(new_interpreter))
        environment.site.add_originals(site, names)
        for own_code in site.own_code.values():
            environment.site.add_own_code(own_code.name, own_code.root, own_code.files)
        return StandIn(
            environment=environment,
            root=paths.slashed(self._root),
            original_root=site_folders.get(root, root),
        )

    def _fill_prefix(self, tree: _LinkTree, root: str) -> None:
        """Add what wheels have installed outside site-packages, such as ``share`` and ``lib``."""
        prefix = layout.prefix_above(Path(root))
        if not prefix:
            return
        if os.name == "nt":
            interpreter_files = set(os.listdir(prefix)) - _WINDOWS_DATA_FOLDERS
            tree.fill(paths.slashed(prefix), self._folder, skip=interpreter_files)
        else:
            # The root is PREFIX/lib/python3.X/site-packages.
            python_folder = Path(root).parent
            lib_folder = python_folder.parent
            tree.fill(str(prefix), self._folder, skip=("lib", "lib64"))
            tree.fill(str(lib_folder), self._folder / "lib", skip=(python_folder.name,))

    def _add_other_site_folders(self, site_folders: Iterable[str], root: str) -> None:
        """Write a ``.pth`` file that adds the site folders outside ``root`` to ``sys.path``."""
        lines = []
        for folder in site_folders:
            if not f"{folder}/".startswith(f"{root}/"):
                lines.append(f"import site; site.addsitedir({folder!a})\n")

        # Python reads .pth files in the order of their names, and the tilde sorts after letters.
        pth_file = self._root / "~others.pth"
        # If the original is a stand-in too, the file is already there, as a link into the original.
        if not os.path.lexists(pth_file):
            pth_file.write_text("".join(lines), "ascii")


def _site_folders(search_path: Iterable[str]) -> dict[str, str]:
    """Map the real path of each site-packages or dist-packages to its spelling in ``sys.path``."""
    folders = {}
    for entry in search_path:
        if entry.endswith("-packages") and os.path.isdir(entry):
            folders[paths.real(entry)] = entry
    return folders


def _folder_to_mirror(site_folders: Collection[str], replaced: Iterable[Dist]) -> str:
    """Return the site folder of a replaced distribution, else the first site folder, else ""."""
    for dist in replaced:
        if dist.root in site_folders:
            return dist.root
    return next(iter(site_folders), "")


@dataclass(frozen=True)
class _LinkTree:
    """What to do with the original's paths. Any other path gets a link."""

    removed: set[str]
    copied: set[str]
    #: Folders to make anew with all below them, so that a path with ``..`` stays in the stand-in.
    remade: set[str]

    def fill(
        self, source: str, target: Path, skip: Collection[str] = (), *, remake_all: bool = False
    ) -> None:
        """Add a folder's entries to the target, which keeps whatever it has."""
        for entry in list(os.scandir(source)):
            path = paths.slashed(entry.path)
            if path in self.removed or entry.name in skip:
                continue

            new = target / entry.name
            is_remade = remake_all or path in self.remade
            if _must_descend(entry, new, is_remade=is_remade):
                self.fill(path, new, remake_all=is_remade)
            elif not os.path.lexists(new):
                target.mkdir(parents=True, exist_ok=True)
                if path in self.copied:
                    shutil.copy2(path, new)
                else:
                    link_or_copy(path, new)


def _must_descend(entry: os.DirEntry[str], new: Path, *, is_remade: bool) -> bool:
    """Say whether an entry is a folder whose entries must be added to ``new`` one by one."""
    if not entry.is_dir(follow_symlinks=False) or entry.name == "__pycache__":
        return False
    if is_remade or new.is_dir():
        # Writing through a link would change the folder that the link leads to.
        return not new.is_symlink()
    return False


def _plan_links(site: Site, root: str, replaced: Collection[Dist]) -> _LinkTree:
    """Decide which paths of a site folder are left out, copied or made anew."""
    dists = [dist for dist in site.distributions.values() if dist.root == root]
    replaced_here = [dist for dist in replaced if dist in dists]
    removed = _absolute_paths(root, _uninstalled_files(root, replaced_here))

    # Code that looks for other files often resolves __file__, which would follow a link.
    copied = set(site.shared(_sources_that_find_files))
    native: set[str] = set()
    for dist in dists:
        if _may_look_for(replaced, dist, site):
            copied |= _python_sources(dist)
        native |= _absolute_paths(root, dist.native_files)

    return _LinkTree(removed=removed, copied=copied, remade=_parents(removed | copied | native))


def _may_look_for(replaced: Collection[Dist], dist: Dist, site: Site) -> bool:
    """Say whether the code of ``dist`` may look for the files of a replaced distribution."""
    dependencies, _ = site.dependencies(dist)
    if any(dependency in replaced for dependency in dependencies):
        return True
    # A .pth file runs code at start-up, which may look for any package.
    return any(file.endswith(".pth") for file in dist.files)


def _sources_that_find_files(site: Site) -> set[str]:
    """Return the sources that may work out from their own place where their native files are."""
    found = set()
    for dist in site.distributions.values():
        if not dist.native_files:
            continue
        for path in _python_sources(dist):
            try:
                source = Path(path).read_bytes()
            except OSError:
                continue
            if b"__file__" in source:
                found.add(path)
    return found


def _uninstalled_files(root: str, dists: Collection[Dist]) -> set[str]:
    """Return what an installer removes. That includes files which another distribution shares."""
    files: set[str] = set()
    for dist in dists:
        for file in dist.files:
            files.add(file)
            files.add(os.path.join(os.path.dirname(file), "__pycache__"))

    names = {dist.name for dist in dists}
    for info in Path(root).glob("*-info"):
        name, _, _ = info.stem.partition("-")
        if canonicalize_name(name) not in names:
            continue
        files.add(info.name)
        try:
            metadata = read_metadata(info)
            for recorded_files in metadata.tops.values():
                files.update(recorded_files)
        except (OSError, ValueError, csv.Error):
            continue
    return files


def _python_sources(dist: Dist) -> set[str]:
    """Return the absolute paths of a distribution's ``.py`` files."""
    return _absolute_paths(dist.root, [file for file in dist.files if file.endswith(".py")])


def _absolute_paths(root: str, files: Iterable[str]) -> set[str]:
    return {paths.normal(os.path.join(root, file)) for file in files}


def _parents(files: Iterable[str]) -> set[str]:
    """Return every folder that has one of the files somewhere below it."""
    folders = {os.path.dirname(file) for file in files}
    parents = set(folders)
    for folder in folders:
        parents.update(parent.as_posix() for parent in Path(folder).parents)
    return parents
