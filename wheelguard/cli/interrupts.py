"""Turn Ctrl-C, SIGTERM and SIGHUP into one ``KeyboardInterrupt``, so that the job unwinds."""

from __future__ import annotations

import signal
import sys


class Interrupts:
    """Takes the signals that are not ignored, for the rest of the process."""

    def __init__(self) -> None:
        #: An extension's import can turn the exception into another, and a finaliser drops it.
        self.have_come = False
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._take)

    def _take(self, number: int, frame: object) -> None:
        self.have_come = True
        if not _is_unwinding():  # a second Ctrl-C would cut the clean-up short
            raise KeyboardInterrupt


def _is_unwinding() -> bool:
    error = sys.exc_info()[1]
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None
