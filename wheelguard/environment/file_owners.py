"""Decide who owns the files in one site-packages folder, when the metadata may be wrong.

A ``RECORD`` can list files that were never in the wheel, or leave some out, and ``top_level.txt``
can name other people's packages. So metadata is only a claim, and the files on disk decide.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import is_native
from wheelguard.environment.file_access import FileAccess
from wheelguard.environment.metadata import InstalledMetadata
from wheelguard.text.escapes import one_line

#: The share of a package's listed files that may be missing, since clean-ups remove a few.
_MAX_MISSING_SHARE = 0.1


class FileOwners:
    """The files of each distribution in one folder of the import path."""

    def __init__(self, root: str, claims: Sequence[InstalledMetadata], access: FileAccess) -> None:
        self._root = root
        self._access = access
        #: Each file has one owner. Native files that nobody claims get made-up metadata.
        self.files: dict[InstalledMetadata, list[str]] = {claim: [] for claim in claims}
        #: The files under the claimed top-level names, whoever owns them.
        self.on_disk: set[str] = set()
        self._overlaps: dict[InstalledMetadata, dict[str, list[str]]] = defaultdict(dict)

        claims_by_top = defaultdict(list)
        for claim in claims:
            for top in claim.tops:
                claims_by_top[top].append(claim)
        for top in sorted(claims_by_top):
            self._assign(top, claims_by_top[top])

        # Other folders on the import path hold the user's own code.
        if root.endswith(("-packages", ".egg")):
            self._assign_unclaimed()

    def overlaps(self, claim: InstalledMetadata) -> dict[str, tuple[str, ...]]:
        """Return the files that each other distribution also installs, with other contents."""
        return {name: tuple(files) for name, files in self._overlaps[claim].items()}

    def _assign(self, top: str, claims: Sequence[InstalledMetadata]) -> None:
        """Give an owner to the files at or under one top-level name."""
        on_disk = _files_on_disk(self._root, top, claims, self._access)
        self.on_disk |= on_disk
        if len(claims) == 1:
            # The only claimant also gets the files that its list leaves out, unless none of its
            # listed files is there.
            listed = claims[0].tops[top]
            if not listed or not on_disk.isdisjoint(listed):
                self.files[claims[0]].extend(sorted(on_disk))
            return

        shared = _SharedTop(self._root, top, claims, on_disk, self._access)
        for file in sorted(on_disk):
            installers = shared.installers(file)
            if installers:
                self.files[installers[0]].append(file)
                self._add_overlaps(top, file, installers)
            elif top != "..":  # outside site-packages, only a listed file has an owner
                self.files[shared.owner_of_unlisted(file)].append(file)

    def _add_overlaps(self, top: str, file: str, installers: Sequence[InstalledMetadata]) -> None:
        for claim, other in itertools.permutations(installers, 2):
            if claim.name != other.name and claim.tops[top][file] != other.tops[top][file]:
                self._overlaps[claim].setdefault(other.name, []).append(file)

    def _assign_unclaimed(self) -> None:
        """Give unclaimed native code to the distribution of its name, or to a new one."""
        owner_by_top = {}
        for claim, files in self.files.items():
            for file in files:
                owner_by_top[file.partition("/")[0]] = claim
        unclaimed = _unclaimed_files(self._root, owner_by_top.keys(), self._access)

        # auditwheel puts the libraries of the package NAME into NAME.libs.
        for top, claim in list(owner_by_top.items()):
            if "." not in top:
                owner_by_top[f"{top}.libs"] = claim
        owner_by_name = {claim.name: claim for claim in self.files}

        for name, files in unclaimed.items():
            if not name or not any(is_native(file) for file in files):
                continue
            top = files[0].partition("/")[0]
            if top in owner_by_top:
                owner = owner_by_top[top]
            elif name in owner_by_name:
                owner = owner_by_name[name]
            else:
                owner = InstalledMetadata(name.strip("-"), version="", tops={}, is_on_indexes=False)
            self.files.setdefault(owner, []).extend(files)


class _SharedTop:
    """A top-level file or folder that several distributions claim."""

    def __init__(
        self,
        root: str,
        top: str,
        claims: Sequence[InstalledMetadata],
        on_disk: set[str],
        access: FileAccess,
    ) -> None:
        self._root = root
        self._access = access
        self._top = top
        self._on_disk = on_disk
        #: The name of the distribution that one would expect to own this top.
        self._expected_name = canonicalize_name(top.removesuffix(".libs").removesuffix(".py"))
        self._claims_without_list = {claim.name: claim for claim in claims if not claim.tops[top]}

        plausible = [claim for claim in claims if self._is_plausible(claim)]
        #: The claims that count, with the most likely owner first.
        self._candidates = sorted(plausible or claims, key=self._likelihood, reverse=True)

    def installers(self, file: str) -> list[InstalledMetadata]:
        """Return the distributions that list a file. The first has the copy that is on disk."""
        top = self._top
        installers = [claim for claim in self._candidates if file in claim.tops[top]]
        if len(installers) <= 1:
            return installers

        same_size = [claim for claim in installers if self._has_listed_size(claim, file)]
        installers = _moved_to_front(installers, same_size)

        # Hashing is slow, so it is done only when different copies have the same size.
        copies = {claim.tops[top][file] for claim in same_size}
        if len(copies) > 1:
            digest = _record_hash(f"{self._root}/{file}", self._access)
            same_hash = [claim for claim in installers if self._listed_hash(claim, file) == digest]
            installers = _moved_to_front(installers, same_hash)
        return installers

    def owner_of_unlisted(self, file: str) -> InstalledMetadata:
        """Return the most likely owner of a file that no distribution lists."""
        # A part of a namespace package is matched by its name, as corp/tool/ is by corp-tool.
        first_levels = re.split("[/.]", file)[:2]
        name = canonicalize_name("-".join(first_levels))
        return self._claims_without_list.get(name, self._candidates[0])

    def _is_plausible(self, claim: InstalledMetadata) -> bool:
        if claim.name == self._expected_name:
            return True
        listed = claim.tops[self._top]
        if not listed:
            return False
        # The expected owner has no list to compare with, so only an exact list counts against it.
        if self._expected_name in self._claims_without_list:
            return all(self._has_listed_size(claim, file) for file in listed)
        missing = listed.keys() - self._on_disk
        return len(missing) <= _MAX_MISSING_SHARE * len(listed)

    def _likelihood(self, claim: InstalledMetadata) -> tuple[bool, float]:
        """Rank a claim by its name, and then by the share of its files that are in this top."""
        total = sum(len(listed) for listed in claim.tops.values())
        share = len(claim.tops[self._top]) / total if total else 0.0
        return claim.name == self._expected_name, share

    def _has_listed_size(self, claim: InstalledMetadata, file: str) -> bool:
        if file not in self._on_disk:
            return False
        _hash, size = claim.tops[self._top][file]
        return not size or size == str(self._access.size(f"{self._root}/{file}"))

    def _listed_hash(self, claim: InstalledMetadata, file: str) -> str:
        listed_hash, _size = claim.tops[self._top][file]
        return listed_hash


def _moved_to_front(
    claims: list[InstalledMetadata], preferred: list[InstalledMetadata]
) -> list[InstalledMetadata]:
    return preferred + [claim for claim in claims if claim not in preferred]


def _files_on_disk(
    root: str, top: str, claims: Sequence[InstalledMetadata], access: FileAccess
) -> set[str]:
    if top != ".." and not os.path.isabs(top):
        return set(access.walk(root, top))

    # Scripts and data go into folders that the whole environment shares, so nothing is walked.
    files = set()
    for claim in claims:
        for file in claim.tops[top]:
            if access.is_file(f"{root}/{file}"):
                files.add(file)
    return files


def _unclaimed_files(
    root: str, owned_tops: Collection[str], access: FileAccess
) -> dict[str, list[str]]:
    """Return the files under the tops that have no owner, by the distribution name they suggest."""
    files: dict[str, list[str]] = defaultdict(list)
    for top in access.names_in(root):
        if top in owned_tops or top == "__pycache__" or top.endswith(("-info", ".egg")):
            continue
        stem = top.partition(".")[0]
        files[canonicalize_name(one_line(stem))].extend(access.walk(root, top))
    return files


def _record_hash(path: str, access: FileAccess) -> str | None:
    """Return a file's hash as a ``RECORD`` spells it."""
    try:
        digest = hashlib.sha256(access.read(path))
    except OSError:
        return None
    encoded = base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
    return f"sha256={encoded}"
