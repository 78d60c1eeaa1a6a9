"""Turn Ctrl-C, SIGTERM and SIGHUP into one ``KeyboardInterrupt``, so that the job unwinds."""

from __future__ import annotations

import signal
import sys

if sys.platform == "win32":
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """Handles the signals that ask to stop, for the rest of the process."""

    def __init__(self) -> None:
        #: Recorded because an extension's import or a finaliser can swallow the exception.
        self.was_received = False
        for number in _STOP_SIGNALS:
            # A signal that nohup or a shell has set to be ignored stays ignored.
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, self._handle)

    def _handle(self, number: int, frame: object) -> None:
        self.was_received = True
        if not _is_unwinding():  # a second Ctrl-C would cut the clean-up short
            raise KeyboardInterrupt


def _is_unwinding() -> bool:
    """Tell whether a ``KeyboardInterrupt`` is being handled, or an error that followed one."""
    error = sys.exc_info()[1]
    while error is not None:
        if isinstance(error, KeyboardInterrupt):
            return True
        error = error.__context__
    return False
