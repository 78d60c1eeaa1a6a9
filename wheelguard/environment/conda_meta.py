"""Read conda's own lists of files, for the packages that it installs without a ``RECORD``."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import layout
from wheelguard.environment.file_access import FileAccess
from wheelguard.environment.metadata import InstalledMetadata, group_by_top
from wheelguard.text.escapes import one_line


@dataclass(frozen=True)
class _CondaPackage:
    """A package, as its record in ``conda-meta`` describes it."""

    name: str
    version: str
    #: The package's files in site-packages, relative to that folder.
    files: list[str]


def add_conda_files(
    root: str, claims: Sequence[InstalledMetadata], access: FileAccess
) -> list[InstalledMetadata]:
    """Return the metadata of a site-packages folder, completed from conda's records.

    Metadata that lists no files gets the files of its conda package. A conda package that has no
    Python metadata is added as a distribution.
    """
    by_info = {claim.info: claim for claim in claims}
    for package in _read_packages(Path(root), access):
        # conda lists only paths, so each file becomes a row of RECORD with no hash and no size.
        rows = [(file, "", "") for file in package.files]
        all_tops = group_by_top(rows)
        # The folders .dist-info and .egg-info are metadata, and no part of the package.
        tops = {top: files for top, files in all_tops.items() if not top.endswith("-info")}
        if not tops:
            continue

        own_claims = [by_info[top] for top in sorted(all_tops) if top in by_info]
        if not own_claims:
            by_info[package.name] = InstalledMetadata(
                name=package.name, version=package.version, tops=tops, is_on_indexes=False
            )
        elif not any(claim.lists_files for claim in own_claims):
            # conda-forge's OpenCV has metadata under two names. The first name gets the files.
            owner, *aliases = own_claims
            by_info[owner.info] = dataclasses.replace(owner, tops=tops)
            for alias in aliases:
                by_info[alias.info] = dataclasses.replace(alias, tops={}, alias_of=owner.name)
    return list(by_info.values())


def _read_packages(root: Path, access: FileAccess) -> list[_CondaPackage]:
    """Return the conda packages of the environment that a site-packages folder is part of."""
    prefix = layout.prefix_above(root)
    if prefix is None:
        return []
    site_folder = f"{root.relative_to(prefix).as_posix()}/"

    packages = []
    folder = (prefix / "conda-meta").as_posix()
    for name in access.names_in(folder):
        if not name.endswith(".json"):
            continue
        try:
            package = _read_record(access.read(f"{folder}/{name}"), site_folder)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            # The files of a damaged record still get an owner later, from their folder's name.
            continue
        if package.name != "python":
            packages.append(package)
    return packages


def _read_record(record: bytes, site_folder: str) -> _CondaPackage:
    data = json.loads(record)
    in_site = [file for file in data["files"] if file.startswith(site_folder)]
    return _CondaPackage(
        name=canonicalize_name(one_line(data["name"])),
        version=one_line(data["version"]),
        files=[file.removeprefix(site_folder) for file in in_site],
    )
