"""Find the distributions that are installed in an environment. Nothing is imported."""

from __future__ import annotations

import contextlib
import csv
import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment import conda_meta
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.ownership import InstalledMetadata, assign_owners, read_metadata, walk
from wheelguard.environment.site import Site
from wheelguard.host import paths
from wheelguard.host.cache import stamp
from wheelguard.model import Skipped
from wheelguard.text.escapes import one_line

_Files = dict[InstalledMetadata, list[str]]


def installed(interpreter: Interpreter) -> Site:
    """Read the metadata on the interpreter's path."""
    dists: list[Dist] = []
    skipped: list[Skipped] = []
    elsewhere: set[str] = set()
    for root in dict.fromkeys(map(paths.real, interpreter.path)):
        claims = []
        for info in sorted([*Path(root).glob("*.dist-info"), *Path(root).glob("*.egg-info")]):
            try:
                claims.append(read_metadata(info))
            except (OSError, ValueError, csv.Error) as error:
                skipped.append(Skipped(str(info), f"unreadable metadata: {error}"))
        for dist in _distributions(root, conda_meta.completed(root, claims), interpreter):
            dists.append(dist)
            if dist.root != root or dist.places:
                elsewhere.update(map(dist.place, dist.files))
    site = Site(dists, skipped)
    # A build adds files to the folders of an editable install.
    site.seen.update(
        {path: stamp(path) for path in elsewhere.union(map(os.path.dirname, elsewhere))}
    )
    return site


def _distributions(
    root: str, claims: list[InstalledMetadata], interpreter: Interpreter
) -> Iterator[Dist]:
    rivals = defaultdict(list)
    for claim in claims:
        for top in claim.tops:
            rivals[top].append(claim)
    files: _Files = {claim: [] for claim in claims}
    overlaps: dict[InstalledMetadata, dict[str, tuple[str, ...]]] = defaultdict(
        lambda: defaultdict(tuple)
    )
    for top in sorted(rivals):
        for file, installers in assign_owners(root, top, rivals[top]).items():
            files[installers[0]].append(file)
            for one, other in itertools.permutations(installers, 2):
                if one.name != other.name and one.tops[top][file] != other.tops[top][file]:
                    overlaps[one][other.name] += (file,)
    if root.endswith(("-packages", ".egg")):  # other folders on the path hold the user's own code
        _add_unowned(root, files)

    located = interpreter.locate(name for claim in claims for name in claim.editable)
    path = map(paths.real, interpreter.path)
    added = tuple(each[len(root) + 1 :] for each in path if each.startswith(f"{root}/"))
    # An upgrade can leave metadata behind. Of two with one name, the one with the files counts.
    most: dict[str, int] = defaultdict(int)
    for claim, own in files.items():
        most[claim.name] = max(most[claim.name], len(own))
    for claim in sorted(files, key=lambda claim: len(files[claim]) < most[claim.name]):
        home, own, places = _editable(root, claim, files[claim], located)
        yield Dist(
            *(claim.name, claim.version, home, tuple(own), claim.requirements, claim.platforms),
            overlaps=dict(overlaps[claim]),
            import_folders=added if home == root else (),
            places=places,
            alias_of=claim.alias_of,
            is_on_indexes=claim.is_on_indexes,
            origin=claim.origin,
            metadata_folder=claim.info and f"{root}/{claim.info}",
        )


def _editable(
    root: str, claim: InstalledMetadata, own: list[str], located: Mapping[str, Sequence[str]]
) -> tuple[str, list[str], dict[str, str]]:
    """Return a distribution's folder, its files, and the places of the files that are elsewhere."""
    if not claim.editable:
        return root, own, {}
    from wheelguard.environment.editable import files_of
    from wheelguard.environment.editable_hooks import scattered_files

    if places := scattered_files(root, claim):
        return (
            root,
            sorted({*places, *(file for file in own if "/" in file or is_native(file))}),
            places,
        )
    return *(files_of(root, claim, located) or (root, own)), {}


def _add_unowned(root: str, files: _Files) -> None:
    """Give native files that no metadata claims to the owner of their name, or to a new party."""
    owners = {file.partition("/")[0]: claim for claim, own in files.items() for file in own}
    owners.update({f"{top}.libs": claim for top, claim in owners.items() if "." not in top})
    by_name = {claim.name: claim for claim in files}
    taken = {file.partition("/")[0] for own in files.values() for file in own}
    unowned: dict[str, list[str]] = defaultdict(list)
    with contextlib.suppress(OSError):
        for top in sorted(set(os.listdir(root)) - taken - {"__pycache__"}):
            if not top.endswith(("-info", ".egg")):
                unowned[canonicalize_name(one_line(top.partition(".")[0]))] += walk(root, top)
    for name, own in unowned.items():
        if name and any(map(is_native, own)):
            claim = owners.get(own[0].partition("/")[0]) or by_name.get(name)
            claim = claim or InstalledMetadata(name.strip("-"), "", {}, is_on_indexes=False)
            files.setdefault(claim, []).extend(own)
