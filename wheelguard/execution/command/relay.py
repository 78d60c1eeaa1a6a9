"""Pass a command's output on, and keep its end: native libraries print what really went wrong."""

from __future__ import annotations

import contextlib
import fcntl
import io
import logging
import math
import os
import select
import subprocess
import termios
import threading
import time
from collections.abc import Iterator

logger = logging.getLogger(__name__)

STDIN = 0
STDOUT = 1
STDERR = 2

_KEPT_BYTES = 16_000
_READ_SIZE = 1024 * 1024
#: How long helpers such as multiprocessing's tracker may take to follow the command.
_LINGER_SECONDS = 1.0
_POLL_SECONDS = 0.5
#: Where the output flags are in the result of ``termios.tcgetattr``.
_OUTPUT_FLAGS = 1
_WINDOW_SIZE_BYTES = 8


class OutputRelay:
    """Copies one stream of the command to ``target``, and keeps the stream's end in ``tail``.

    The command finds a terminal in ``sink`` if the target is a terminal. With no target, the output
    is only kept.
    """

    def __init__(self, target: int | None, tail: bytearray) -> None:
        self._target = target
        self._tail = tail
        self._deadline = math.inf
        self._terminal = target if target is not None and os.isatty(target) else None
        if self._terminal is None:
            self._source, self.sink = os.pipe()
        else:
            self._source, self.sink = _open_pseudo_terminal()
            self._copy_window_size()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Wait for the rest of the output."""
        os.close(self.sink)
        self._deadline = time.monotonic() + _LINGER_SECONDS
        self._thread.join()

    def _run(self) -> None:
        # When our reader leaves, closing the source gives the command its own broken pipe.
        with contextlib.suppress(OSError), open(self._source, "rb", buffering=0) as source:
            has_ended = self._copy_until_deadline(source)
            if not has_ended and self._target is not None:
                _keep_copying_in_background(source, self._target)

    def _copy_until_deadline(self, source: io.FileIO) -> bool:
        """Copy the output, and say whether the stream has ended."""
        while True:
            # The last round starts after the deadline, so that it gets all that came before.
            is_last_round = time.monotonic() > self._deadline
            readable, _, _ = select.select([source], [], [], _POLL_SECONDS)
            if readable:
                data = source.read(_READ_SIZE)
                if not data:
                    return True
                self._tail += data
                del self._tail[:-_KEPT_BYTES]
                self._write(data)
            self._copy_window_size()
            if is_last_round:
                return False

    def _write(self, data: bytes) -> None:
        if self._target is None:
            return
        while data:
            select.select([], [self._target], [])  # the target may be non-blocking
            written = os.write(self._target, data)
            data = data[written:]

    def _copy_window_size(self) -> None:
        if self._terminal is not None:
            size = fcntl.ioctl(self._terminal, termios.TIOCGWINSZ, bytes(_WINDOW_SIZE_BYTES))
            fcntl.ioctl(self._source, termios.TIOCSWINSZ, size)


def _open_pseudo_terminal() -> tuple[int, int]:
    """Return the two ends of a new terminal: the end to read, and the end for the command."""
    source, sink = os.openpty()
    modes = termios.tcgetattr(sink)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST  # the real terminal converts the line ends
    termios.tcsetattr(sink, termios.TCSANOW, modes)
    return source, sink


def _keep_copying_in_background(source: io.FileIO, target: int) -> None:
    """Leave a process to copy the output of what the command has left running.

    That process may outlive wheelguard, so nobody waits for it.
    """
    process = subprocess.Popen(["cat"], stdin=source, stdout=target, stderr=subprocess.DEVNULL)
    logger.debug("process %d started, and is left running: cat", process.pid)


@contextlib.contextmanager
def relays(tail: bytearray, *, is_shown: bool) -> Iterator[tuple[int, int]]:
    """Yield the descriptors for the command's standard output and standard error."""
    targets: list[int | None]
    if not is_shown:
        targets = [None]
    elif os.path.sameopenfile(STDOUT, STDERR):
        targets = [STDOUT]  # one relay for both streams keeps their order
    else:
        targets = [STDOUT, STDERR]

    streams = [OutputRelay(target, tail) for target in targets]
    try:
        yield streams[0].sink, streams[-1].sink
    finally:
        for stream in streams:
            stream.close()
