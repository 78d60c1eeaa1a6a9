"""Find the files of an editable install, which lie outside site-packages."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from wheelguard.environment.file_access import FileAccess
from wheelguard.environment.metadata import InstalledMetadata
from wheelguard.host import paths
from wheelguard.text.python_source import parse_literal

_PTH_FILE = re.compile(r".*\.pth")
#: The import hook that setuptools writes, and the line in which it maps modules to their paths.
_SETUPTOOLS_HOOK = re.compile(r"__editable__.*_finder\.py")
_SETUPTOOLS_MAPPING = re.compile(r"(?m)^MAPPING\b[^=\n]*= *(\{.*\})$")


class _SourceEntry(NamedTuple):
    """A package, module or ``.libs`` folder of a project."""

    #: The folder that imports start from.
    folder: str
    #: The path from that folder. It has a slash only within a namespace package.
    path: str


def source_files(
    root: str, claim: InstalledMetadata, located: Mapping[str, Sequence[str]], access: FileAccess
) -> tuple[str, list[str]] | None:
    """Return the source folder of an editable install, and its files relative to that folder.

    ``located`` says where an import finds each top-level name.
    """
    entries = []
    for entry in _find_entries(root, claim, located, access):
        is_in_site_packages = f"{entry.folder}/".startswith(f"{root}/")
        if not is_in_site_packages:
            entries.append(entry)
    if not entries:
        return None

    source_folder = entries[0].folder
    files = []
    for entry in entries:
        top = os.path.relpath(f"{entry.folder}/{entry.path}", source_folder)
        files.extend(access.walk(source_folder, paths.slashed(top)))
    return source_folder, list(dict.fromkeys(files))


def _find_entries(
    root: str, claim: InstalledMetadata, located: Mapping[str, Sequence[str]], access: FileAccess
) -> list[_SourceEntry]:
    """Look for an editable install's packages and modules, in the most reliable way that works."""
    names = claim.editable_names

    # The install's own records come first, since an import also finds other distributions' parts
    # of a namespace package, and ``-S`` disables import hooks.
    if entries := _mapped_by_setuptools(root, claim, access):
        return entries
    added_folders = _added_folders(root, claim, access)
    if entries := _search(added_folders, names, access):
        return entries

    if entries := _found_by_imports(names, located, access):
        return entries
    origin = access.place(claim.origin)
    if entries := _search([origin, f"{origin}/src"], names, access):
        return entries

    # Without a top_level.txt, the names are only a guess from the distribution's name.
    entries = []
    for folder in added_folders:
        entries.extend(_search([folder], _packages_in(folder, access), access))
    return entries


def _search(folders: Iterable[str], names: Sequence[str], access: FileAccess) -> list[_SourceEntry]:
    entries = []
    for folder in folders:
        for name in names:
            entries.extend(_entries_named(folder, name, access))
    return entries


def _found_by_imports(
    names: Sequence[str], located: Mapping[str, Sequence[str]], access: FileAccess
) -> list[_SourceEntry]:
    entries = []
    for name in names:
        for path in located.get(name, ()):
            folder, file_name = os.path.split(path)
            entries.extend(_entries_named(folder, file_name, access))
    return entries


def _entries_named(folder: str, name: str, access: FileAccess) -> list[_SourceEntry]:
    """Return the package, the modules and the ``.libs`` folder that exist under a name."""
    namespace, _, wanted = name.rpartition("/")
    entries = []
    for file_name in access.names_in(f"{folder}/{namespace}"):
        stem = file_name.partition(".")[0]
        if wanted in (file_name, stem) and not file_name.endswith("-info"):
            path = paths.slashed(os.path.join(namespace, file_name))
            entries.append(_SourceEntry(folder, path))
    return entries


def _read_installed(
    root: str, claim: InstalledMetadata, pattern: re.Pattern[str], access: FileAccess
) -> list[str]:
    """Return the text of each of the install's top-level files whose name matches a pattern."""
    texts = []
    for top in claim.tops:
        if not pattern.fullmatch(top):
            continue
        try:
            content = access.read(f"{root}/{top}")
        except OSError:
            continue
        texts.append(os.fsdecode(content))
    return texts


def _added_folders(root: str, claim: InstalledMetadata, access: FileAccess) -> list[str]:
    """Return the folders that the install's ``.pth`` files add to the import path."""
    folders = []
    for text in _read_installed(root, claim, _PTH_FILE, access):
        for line in text.splitlines():
            folder = os.path.join(root, access.place(line.rstrip()))
            if line.strip() and access.is_folder(folder):
                folders.append(access.real(folder))
    return folders


def _mapped_by_setuptools(
    root: str, claim: InstalledMetadata, access: FileAccess
) -> list[_SourceEntry]:
    """Return what the import hook of setuptools points to. The hook is read, not run."""
    entries = []
    for text in _read_installed(root, claim, _SETUPTOOLS_HOOK, access):
        literal = "".join(_SETUPTOOLS_MAPPING.findall(text))
        try:
            for module, path in parse_literal(literal).items():
                place = access.place(paths.slashed(path))
                entries.extend(_entries_of_module(module, place, access))
        except (AttributeError, SyntaxError, TypeError, ValueError):
            continue  # the hook has a form that is not known here
    return entries


def _entries_of_module(module: str, path: str, access: FileAccess) -> list[_SourceEntry]:
    name = module.replace(".", "/")
    if path.endswith(f"/{name}"):
        return _entries_named(path.removesuffix(f"/{name}"), name, access)
    # With ``package_dir``, a package's folder can have another name than the package.
    folder, file_name = os.path.split(path)
    return _entries_named(folder, file_name, access)


def _packages_in(folder: str, access: FileAccess) -> list[str]:
    """Return all packages in a folder and in its namespace packages."""
    candidates = []
    for top in filter(str.isidentifier, access.names_in(folder)):
        candidates.append(top)
        for name in filter(str.isidentifier, access.names_in(f"{folder}/{top}")):
            candidates.append(f"{top}/{name}")
    return sorted(name for name in candidates if access.is_file(f"{folder}/{name}/__init__.py"))
