"""Find the distributions that are installed in an environment. Nothing is imported."""

from __future__ import annotations

import csv
import dataclasses
import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelguard.environment import conda_meta
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.environment.file_owners import FileOwners
from wheelguard.environment.install_damage import InstallDamage
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.metadata import InstalledMetadata, TopEntries, read_metadata
from wheelguard.environment.site import Site
from wheelguard.model import Skipped
from wheelguard.system.linux_system import LinuxSystem


def installed(
    interpreter: Interpreter, linux: LinuxSystem | None = None, access: FileAccess = HOST_FILES
) -> Site:
    """Return the distributions on an interpreter's import path, which may lie in a root.

    The site reads the files that are not in the root through ``access``.
    """
    dists: list[Dist] = []
    skipped: list[Skipped] = []
    editable_dists = []
    roots = [interpreter.access.real(entry) for entry in interpreter.path]
    for root in dict.fromkeys(roots):
        claims, unreadable = _read_all_metadata(root, interpreter.access)
        skipped.extend(unreadable)
        for dist in _distributions(root, claims, interpreter):
            dists.append(dist)
            if dist.root != root or dist.places:
                editable_dists.append(dist)

    site = Site(dists, skipped, linux, access)
    for dist in editable_dists:
        site.seen.update(_stamps_of_editable(dist, site.linux))
    return site


def _read_all_metadata(
    root: str, access: FileAccess
) -> tuple[list[InstalledMetadata], list[Skipped]]:
    """Return the metadata in one folder of the import path, and what could not be read."""
    claims = []
    unreadable = []
    names = access.names_in(root)
    entries = TopEntries(names)
    for name in names:
        if not name.endswith((".dist-info", ".egg-info")):
            continue
        info = Path(root, name)
        try:
            claims.append(read_metadata(info, access, entries))
        except (OSError, ValueError, csv.Error) as error:
            unreadable.append(Skipped(str(info), f"unreadable metadata: {error}"))
    return conda_meta.add_conda_files(root, claims, access), unreadable


def _distributions(
    root: str, claims: Sequence[InstalledMetadata], interpreter: Interpreter
) -> list[Dist]:
    """Return the distributions in one folder of the import path."""
    owners = FileOwners(root, claims, interpreter.access)
    import_folders = _import_folders_below(root, interpreter)
    editable_names: list[str] = []
    for claim in claims:
        editable_names.extend(claim.editable_names)
    located = interpreter.locate(editable_names)

    dists = []
    damage = InstallDamage(root, owners, interpreter.access)
    for claim in _leftovers_last(owners.files):
        leftovers = damage.leftovers(claim)
        # An import finds a leftover, though its owner is the metadata of the other release.
        files = dict.fromkeys([*owners.files[claim], *(leftover.file for leftover in leftovers)])
        dist = Dist(
            name=claim.name,
            version=claim.version,
            root=root,
            files=tuple(files),
            requirements=claim.requirements,
            platforms=claim.platforms,
            overlaps=owners.overlaps(claim),
            import_folders=import_folders,
            alias_of=claim.alias_of,
            is_on_indexes=claim.is_on_indexes,
            origin=interpreter.access.place(claim.origin),
            metadata_folder=f"{root}/{claim.info}" if claim.info else "",
            missing_files=damage.missing_files(claim),
            leftovers=leftovers,
        )
        if claim.editable_names:
            dist = _with_editable_files(dist, claim, located, interpreter.access)
        dists.append(dist)
    return dists


def _import_folders_below(root: str, interpreter: Interpreter) -> tuple[str, ...]:
    """Return the folders below a root that are on the import path too, relative to the root."""
    prefix = f"{root}/"
    folders = [interpreter.access.real(entry) for entry in interpreter.path]
    return tuple(folder.removeprefix(prefix) for folder in folders if folder.startswith(prefix))


def _leftovers_last(files: Mapping[InstalledMetadata, Sequence[str]]) -> list[InstalledMetadata]:
    """Order the metadata so that, of two with the same name, the one with more files comes first.

    An upgrade can leave the old metadata behind, and a site keeps the first of each name.
    """
    most_files: dict[str, int] = defaultdict(int)
    for claim, own_files in files.items():
        most_files[claim.name] = max(most_files[claim.name], len(own_files))

    current = []
    leftovers = []
    for claim, own_files in files.items():
        if len(own_files) == most_files[claim.name]:
            current.append(claim)
        else:
            leftovers.append(claim)
    return current + leftovers


def _with_editable_files(
    dist: Dist, claim: InstalledMetadata, located: Mapping[str, Sequence[str]], access: FileAccess
) -> Dist:
    """Return an editable install with its project's files in place of its hook or ``.pth`` file."""
    # Most environments have no editable install, and do not need these modules.
    from wheelguard.environment.editable import source_files
    from wheelguard.environment.editable_hooks import scattered_files

    places = scattered_files(dist.root, claim)
    if places:
        # Built files can be in site-packages itself, beside the hook.
        built = [file for file in dist.files if "/" in file or is_native(file)]
        return dataclasses.replace(dist, files=tuple(sorted({*places, *built})), places=places)

    sources = source_files(dist.root, claim, located, access)
    if sources is None:
        return dist
    folder, files = sources
    return dataclasses.replace(dist, root=folder, files=tuple(files), import_folders=())


def _stamps_of_editable(dist: Dist, linux: LinuxSystem) -> dict[str, str]:
    """Return the stamps of an editable install's files, so that a cache notices a change."""
    files = {dist.place(file) for file in dist.files}
    # The folders count too, because a build adds files to them.
    folders = {os.path.dirname(path) for path in files}
    return {path: linux.stamp(path) for path in files | folders}
