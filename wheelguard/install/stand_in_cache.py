"""Keep the copies of one environment, so that each set of wheels is installed only once."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from wheelguard.environment.environment import Environment
from wheelguard.install.stand_in import StandIn, StandInBuilder


class StandIns:
    """The copies of an environment that have other wheels installed."""

    def __init__(self, environment: Environment, scratch: Path) -> None:
        self.environment = environment
        self._scratch = scratch
        self._made: dict[tuple[frozenset[str], frozenset[str]], StandIn] = {}

    def with_wheels(self, wheels: Sequence[str], removed: Collection[str] = ()) -> StandIn:
        """Return a copy that has some wheel files or exact releases, and lacks ``removed``."""
        key = frozenset(wheels), frozenset(removed)
        if key not in self._made:
            builder = self.start()
            replaced = [builder.install(wheel).name for wheel in wheels]
            self._made[key] = builder.finish({*replaced, *removed})
        return self._made[key]

    def start(self) -> StandInBuilder:
        """Start a copy, for a caller that chooses each wheel after it has installed the last."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        return StandInBuilder(self.environment, folder)

    def keep(self, wheels: Sequence[str], stand_in: StandIn) -> None:
        """Remember a copy that was made with :meth:`start`."""
        self._made[frozenset(wheels), frozenset()] = stand_in
