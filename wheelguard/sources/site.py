"""The distributions that are installed in an environment, and whose each file is."""

from __future__ import annotations

import csv
import mmap
import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from wheelguard.elf import Buffer
from wheelguard.model import Skipped
from wheelguard.sources.claims import Claim, read_claim, settle, walk
from wheelguard.sources.distribution import Dist
from wheelguard.sources.interpreter import Interpreter


class Site:
    """Distributions side by side. A path is absolute, as :meth:`resolve` gives it."""

    def __init__(self, dists: Iterable[Dist], skipped: Iterable[Skipped] = ()) -> None:
        self.skipped = list(skipped)
        self.distributions: dict[str, Dist] = {}
        self._files: dict[str, tuple[Dist, str]] = {}
        self._folders: dict[str, str] = {}
        for dist in dists:
            self.distributions.setdefault(dist.name, dist)
            for file in dist.files:
                self._files.setdefault(self.path(dist, file), (dist, file))

    def resolve(self, path: str) -> str:
        """One spelling for a path. A file that is itself a link stays where it was installed."""
        folder, _, name = path.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = os.path.realpath(folder or ("/" if path[:1] == "/" else "."))
        return f"{self._folders[folder].rstrip('/')}/{name}"

    def path(self, dist: Dist, file: str) -> str:
        """Where one of a distribution's files is."""
        return self.resolve(f"{dist.root}/{file}")

    def owner(self, path: str) -> Dist | None:
        """The distribution that installed a file. The system and the interpreter are none."""
        return self._files[path][0] if path in self._files else None

    def label(self, path: str) -> str:
        """A path for people: as in its wheel, where it came from one."""
        return self._files[path][1] if path in self._files else path

    def read(self, path: str) -> Buffer:
        """A file's contents, mapped and not copied."""
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return b""
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def installed(interpreter: Interpreter) -> Site:
    """Read the metadata on the interpreter's path. Nothing is imported."""
    dists: list[Dist] = []
    skipped: list[Skipped] = []
    for root in dict.fromkeys(map(os.path.realpath, interpreter.path)):
        claims = []
        for info in sorted([*Path(root).glob("*.dist-info"), *Path(root).glob("*.egg-info")]):
            try:
                claims.append(read_claim(info))
            except (OSError, ValueError, csv.Error) as error:
                skipped.append(Skipped(str(info), f"unreadable metadata: {error}"))
        dists += _distributions(root, claims, interpreter)
    return Site(dists, skipped)


def _distributions(root: str, claims: list[Claim], interpreter: Interpreter) -> list[Dist]:
    rivals = defaultdict(list)
    for claim in claims:
        for top in claim.tops:
            rivals[top].append(claim)
    files = defaultdict(list)
    for top in sorted(rivals):
        for file, installers in settle(root, top, rivals[top]).items():
            files[installers[0]].append(file)

    located = interpreter.locate(name for claim in claims for name in claim.editable)
    dists = []
    for claim in claims:
        home, own = root, files[claim]
        places = [place for name in claim.editable for place in located.get(name, ())]
        if places := [place for place in places if not place.startswith(root + "/")]:
            home = os.path.dirname(places[0])
            own = [file for place in places for file in walk(home, os.path.relpath(place, home))]
        dists.append(Dist(claim.name, claim.version, home, tuple(own), claim.requirements))
    return dists
