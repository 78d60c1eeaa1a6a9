"""Call a function at regular times, from a thread that can be ended for a fork."""

from __future__ import annotations

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator

_running: list[Ticker] = []


class Ticker:
    """Calls a function every ``interval`` seconds. A stop and a new start keep the rhythm."""

    def __init__(self, function: Callable[[], None], interval: float) -> None:
        self._function = function
        self._interval = interval
        self._due = time.monotonic() + interval
        self._must_stop = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread."""
        self._must_stop.clear()
        thread = threading.Thread(target=self._tick, name="wheelguard ticker", daemon=True)
        thread.start()
        self._thread = thread
        _running.append(self)

    def stop(self) -> None:
        """End the thread. The function is not running when this method returns."""
        self._must_stop.set()
        if self in _running:
            _running.remove(self)
        if self._thread:
            self._thread.join()
            self._thread = None

    def _tick(self) -> None:
        if sys.platform != "win32":
            # A signal that this thread took would not wake the main thread from a wait.
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not self._must_stop.wait(self._due - time.monotonic()):
            self._function()
            self._due = time.monotonic() + self._interval


@contextlib.contextmanager
def tickers_paused() -> Iterator[None]:
    """End the threads of all tickers for a moment, so that the process can be forked.

    A child gets a copy of every lock, but none of the other threads. A lock that such a thread
    held, such as that of standard error, would never be released in the child.
    """
    tickers = list(_running)
    for ticker in tickers:
        ticker.stop()
    try:
        yield
    finally:
        for ticker in tickers:
            ticker.start()
