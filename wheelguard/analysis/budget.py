"""The time that the experiments of one command may take."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

DEFAULT_SECONDS = 300.0


class Budget:
    """Counts only the time inside :meth:`spending`, so that ordinary runs cost nothing."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds or DEFAULT_SECONDS
        self._spent = 0.0

    @contextlib.contextmanager
    def spending(self) -> Iterator[float]:
        """Give the deadline, as a value of ``time.monotonic``."""
        start = time.monotonic()
        try:
            yield start + self.seconds - self._spent
        finally:
            self._spent += time.monotonic() - start
