"""Keep the copies of one environment, so that each set of wheels is installed only once."""

from __future__ import annotations

import base64
import csv
import hashlib
import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.install.stand_in import StandIn, StandInBuilder

if TYPE_CHECKING:
    from wheelguard.install.release_index import ReleaseIndex

_CHUNK_BYTES = 1 << 20


class StandIns:
    """The copies of an environment that have other wheels installed."""

    def __init__(
        self, environment: Environment, scratch: Path, at_hand: Mapping[str, Dist] | None = None
    ) -> None:
        """``at_hand`` has releases to take from another environment, by exact requirement."""
        self.environment = environment
        self._at_hand = {} if at_hand is None else at_hand
        self._scratch = scratch
        self._made: dict[tuple[frozenset[str], frozenset[str]], StandIn] = {}
        self._intact: dict[Dist, bool] = {}
        #: Supplies exact releases from the project's own indexes, once it is set.
        self.index: ReleaseIndex | None = None

    def with_wheels(self, wheels: Sequence[str], removed: Collection[str] = ()) -> StandIn:
        """Return a copy that has some wheel files or exact releases, and lacks ``removed``."""
        key = frozenset(wheels), frozenset(removed)
        if key not in self._made:
            builder = self.start()
            replaced = []
            for wheel in wheels:
                if dist := self._at_hand.get(wheel):
                    builder.take(dist)
                    replaced.append(dist.name)
                else:
                    replaced.append(builder.install(wheel).name)
            self._made[key] = builder.finish({*replaced, *removed})
        return self._made[key]

    def is_intact(self, dist: Dist) -> bool:
        """Say whether a distribution's code is known to be just as its wheel has installed it."""
        if dist not in self._intact:
            self._intact[dist] = _matches_record(dist)
        return self._intact[dist]

    def start(self) -> StandInBuilder:
        """Start a copy, for a caller that chooses each wheel after it has installed the last."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        return StandInBuilder(self.environment, folder, self.index)

    def keep(self, wheels: Sequence[str], stand_in: StandIn) -> None:
        """Remember a copy that was made with :meth:`start`."""
        self._made[frozenset(wheels), frozenset()] = stand_in

    def discard(self, wheels: Sequence[str]) -> None:
        """Remove the packages of a copy from the disk. The copy is made again if it is needed."""
        stand_in = self._made.pop((frozenset(wheels), frozenset()), None)
        if stand_in:
            shutil.rmtree(stand_in.root, ignore_errors=True)


def _matches_record(dist: Dist) -> bool:
    """Compare each file of code with its hash in ``RECORD``."""
    if dist.missing_files or dist.leftovers or not dist.metadata_folder:
        return False
    code = {file for file in dist.files if file.endswith(".py")} | set(dist.native_files)
    try:
        text = Path(dist.metadata_folder, "RECORD").read_text("utf-8")
        recorded = {row[0]: row[1] for row in csv.reader(text.splitlines()) if len(row) > 1}
        return all(recorded.get(file) == _record_hash(dist.place(file)) for file in code)
    except (OSError, ValueError, csv.Error):
        return False


def _record_hash(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
    return "sha256=" + base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=")
