"""Decide who owns the files in one site-packages folder, when the metadata may be wrong.

A ``RECORD`` can list files that were never in the wheel, or leave some out, and ``top_level.txt``
can name other people's packages. The files on disk decide the owner.
"""

from __future__ import annotations

import base64
import csv
import email
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.host import paths
from wheelguard.text.escapes import one_line

#: The share of a package's listed files that may be missing, since clean-ups remove a few.
_MAX_MISSING = 0.1


@dataclass(frozen=True, eq=False)
class InstalledMetadata:
    """What one ``.dist-info`` or ``.egg-info`` says."""

    name: str
    version: str
    #: For each top-level name, the listed files with their hash and size, if there is a list.
    tops: dict[str, dict[str, tuple[str, str]]]
    requirements: tuple[str, ...] = ()
    platforms: frozenset[str] = frozenset()
    #: For an editable install, the names to look for elsewhere.
    editable: tuple[str, ...] = ()
    #: The folder that the distribution was installed from, if any.
    origin: str = ""
    #: The name of the metadata's own folder.
    info: str = ""
    alias_of: str | None = None
    is_on_indexes: bool = True

    @property
    def has_list(self) -> bool:
        """Whether it lists its files."""
        return any(self.tops.values())


def by_top(rows: Iterable[Sequence[str]]) -> dict[str, dict[str, tuple[str, str]]]:
    """Group rows of a path, a hash and a size by the path's first part."""
    tops: dict[str, dict[str, tuple[str, str]]] = defaultdict(dict)
    for row in rows:
        if row and not row[0].endswith((".pyc", "/")):
            file = paths.slashed(row[0]).removeprefix("./")
            tops[file.partition("/")[0]][file] = (row[1], row[2]) if len(row) > 2 else ("", "")
    return dict(tops)


def read_metadata(info: Path) -> InstalledMetadata:
    """Read a distribution's metadata. Raises ``OSError``, ``ValueError`` or ``csv.Error``."""
    from importlib.metadata import PathDistribution  # slow to import, and not needed for wheels

    found = PathDistribution(info)
    text = found.read_text("METADATA") or found.read_text("PKG-INFO") or found.read_text("")
    if not text:
        raise ValueError("the distribution has no METADATA file")
    metadata = email.message_from_string(text.partition("\n\n")[0])  # the rest is long, and unused
    if not metadata.get_all("Name"):
        raise ValueError("the metadata has no name")
    name = canonicalize_name(one_line(metadata["Name"]))
    declared = (found.read_text("top_level.txt") or name.replace("-", "_")).split()
    rows = list(csv.reader((found.read_text("RECORD") or "").splitlines()))
    lines = (found.read_text("installed-files.txt") or "").splitlines()  # relative to the metadata
    tops = by_top(rows or ([paths.normal(f"{info.name}/{line}")] for line in lines))
    tops.pop(info.name, None)
    if not tops:
        names = {each.lower() for each in declared}
        entries = (entry for entry in os.listdir(info.parent) if "-info" not in entry)
        tops = {entry: {} for entry in entries if entry.partition(".")[0].lower() in names}
    needs = found.requires if info.suffix == ".egg-info" else metadata.get_all("Requires-Dist")
    source = json.loads(found.read_text("direct_url.json") or "{}")
    editable = source.get("dir_info", {}).get("editable", False)
    tags = re.findall(r"Tag: \S+-(\S+)", found.read_text("WHEEL") or "")
    return InstalledMetadata(
        name=name,
        version=one_line((metadata.get_all("Version") or ["unknown"])[0]),
        requirements=tuple(needs or ()),
        platforms=frozenset(each for tag in tags for each in tag.split(".")),
        tops=tops,
        info=info.name,
        editable=tuple(declared) if editable else (),
        origin=paths.of_url(source.get("url", "")),
    )


def assign_owners(
    root: str, top: str, claims: list[InstalledMetadata]
) -> dict[str, list[InstalledMetadata]]:
    """Map each file under a top-level name to the distributions that installed it, latest first."""
    if top == ".." or os.path.isabs(top):  # scripts and data: all distributions share the folder
        on_disk = {f for c in claims for f in c.tops[top] if os.path.isfile(f"{root}/{f}")}
    else:
        on_disk = set(walk(root, top))
    if len(claims) == 1:
        listed = claims[0].tops[top]
        is_installed = not listed or not on_disk.isdisjoint(listed)
        return dict.fromkeys(sorted(on_disk), claims) if is_installed else {}

    def has_same_name(claim: InstalledMetadata) -> bool:
        return claim.name == canonicalize_name(top.removesuffix(".libs").removesuffix(".py"))

    def fits(claim: InstalledMetadata, file: str) -> bool:
        _, size = claim.tops[top][file]
        return file in on_disk and size in ("", str(os.path.getsize(f"{root}/{file}")))

    def is_plausible(claim: InstalledMetadata) -> bool:
        listed = claim.tops[top]
        if has_same_name(claim):
            return True
        if any(has_same_name(other) and not other.tops[top] for other in claims):
            return bool(listed) and all(fits(claim, file) for file in listed)
        return bool(listed) and len(listed.keys() - on_disk) <= _MAX_MISSING * len(listed)

    def share(claim: InstalledMetadata) -> float:
        return len(claim.tops[top]) / max(1, sum(map(len, claim.tops.values())))

    plausible = list(filter(is_plausible, claims)) or claims
    plausible.sort(key=lambda claim: (has_same_name(claim), share(claim)), reverse=True)
    # Without a list of files, a part of a namespace package is matched by its name.
    unlisted = {claim.name: [claim] for claim in claims if not claim.tops[top]}
    owners = {}
    for file in sorted(on_disk):
        installers = [claim for claim in plausible if file in claim.tops[top]]
        if len(installers) > 1:
            installers.sort(key=lambda claim: not fits(claim, file))
            if len({c.tops[top][file] for c in installers if fits(c, file)}) > 1:  # of one size
                digest = _digest(f"{root}/{file}")
                installers.sort(key=lambda claim: claim.tops[top][file][0] != digest)
        if installers or top != "..":
            owners[file] = installers or unlisted.get(_part(file)) or plausible[:1]
    return owners


def _digest(path: str) -> str | None:
    """Return a file's hash as a ``RECORD`` spells it."""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return f"sha256={base64.urlsafe_b64encode(digest.digest()).decode().rstrip('=')}"


def _part(file: str) -> str:
    """Return a distribution name made from the first two levels of a path."""
    return canonicalize_name("-".join(re.split("[/.]", file)[:2]))


def walk(root: str, top: str) -> list[str]:
    """Return the files at or under ``top``, relative to ``root``, without bytecode caches."""
    if os.path.isfile(f"{root}/{top}"):
        return [top]
    files, pending = [], [top]
    while pending:
        folder = pending.pop()
        try:
            entries = list(os.scandir(f"{root}/{folder}"))
        except OSError:
            continue
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if entry.name != "__pycache__":
                    pending.append(f"{folder}/{entry.name}")
            elif entry.is_file():
                files.append(f"{folder}/{entry.name}")
    return files
