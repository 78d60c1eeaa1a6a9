"""The record of one bundled copy, while the evidence from a whole distribution is gathered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.rust_crates import Crate
from wheelguard.inventory.signature import Signature


@dataclass(eq=False)
class BundledCopy:
    """A library or a crate in one file. Later evidence fills in the fields that are None."""

    name: str
    file: BinaryFile
    #: The file is the library itself. Otherwise the library was linked into the file statically.
    is_vendored: bool
    exported: bool
    signature: Signature | None = None
    crate: Crate | None = None
    version: str | None = None
    license: str | None = None
    purl: str | None = None


def group_into_builds(copies: Sequence[BundledCopy]) -> list[list[BundledCopy]]:
    """Group the vendored files that are parts of one library and are linked to each other.

    A wheel may have two builds of one library, so the name alone does not show what belongs
    together.
    """
    builds = []
    by_name_and_folder: dict[tuple[str, str], list[BundledCopy]] = defaultdict(list)
    for copy in copies:
        if not copy.is_vendored:
            continue
        if copy.signature is None or copy.signature.mixed_releases:
            builds.append([copy])
        else:
            by_name_and_folder[copy.name, _folder_of(copy.file)].append(copy)
    for parts in by_name_and_folder.values():
        builds += _linked_groups(parts)
    return builds


def _folder_of(file: BinaryFile) -> str:
    # A framework is a folder, and its neighbours are the folders beside it.
    path = file.label.partition(".framework/")[0]
    return path.rpartition("/")[0]


def _linked_groups(parts: Sequence[BundledCopy]) -> list[list[BundledCopy]]:
    """Group the files that need each other, directly or through other files of the group."""
    shipped_names: set[str] = set()
    for part in parts:
        shipped_names |= part.file.names
    # Two files are linked if their sets have a name in common.
    ungrouped = {
        part: part.file.names | shipped_names.intersection(part.file.native.needed)
        for part in parts
    }

    groups = []
    for first in parts:
        if first not in ungrouped:
            continue
        group = [first]
        group_names = ungrouped.pop(first)
        while True:
            linked = [part for part, names in ungrouped.items() if names & group_names]
            if not linked:
                break
            for part in linked:
                group.append(part)
                group_names |= ungrouped.pop(part)
        groups.append(group)
    return groups


def share_within_builds(copies: Sequence[BundledCopy]) -> None:
    """Give all the files of a build the version and the purl on which the others agree."""
    for build in group_into_builds(copies):
        versions = {copy.version for copy in build if copy.version is not None}
        if len(versions) != 1:
            continue
        version = versions.pop()
        for copy in build:
            copy.version = version

        purls = {copy.purl for copy in build if copy.purl is not None}
        if len(purls) == 1:
            purl = purls.pop()
            for copy in build:
                copy.purl = purl
