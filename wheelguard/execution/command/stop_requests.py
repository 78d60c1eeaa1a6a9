"""Take the signals that ask a command to stop, and find out whether the command got them too."""

from __future__ import annotations

import contextlib
import logging
import os
import shlex
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

logger = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
#: These are meant for the command, which may save a checkpoint on them.
_FORWARDED_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)
#: This waits for the end of its input, and only a request to stop ends it sooner.
_IDLE_COMMAND = ("/bin/sh", "-c", "trap '' USR1 USR2 QUIT; read line")


class StopRequest(NamedTuple):
    """Ctrl-C, SIGTERM or SIGHUP, and when it came."""

    signal: int
    time: float


class StopRequests:
    """The requests that wheelguard has received while the command runs.

    A terminal sends its signal to the whole process group, and ``kill`` to wheelguard alone. The
    command must get the signal once in both cases. So an idle process waits in the group: if the
    signal ends that process, it has reached the command too.
    """

    def __init__(self) -> None:
        #: The requests that have not been handled yet, the oldest first.
        self.pending: deque[StopRequest] = deque()
        self._idle_process: subprocess.Popen[bytes] | None = None
        self._idle_since = 0.0

    def snapshot(self) -> list[StopRequest]:
        """Copy the pending requests. A signal handler may add one in the middle of a loop."""
        return list(self.pending)

    def went_to_group(self, number: int) -> bool:
        """Say whether a signal has gone to the whole process group since the last call.

        Such a signal has ended the idle process, so a new one is started for the next call.
        """
        if self._idle_process is None:
            return False
        status = self._idle_process.poll()
        if status is None:
            return False
        self.end_idle_process()
        self.start_idle_process()
        return status == -number  # Popen gives the signal that ended a process as a negative status

    def start_idle_process(self) -> None:
        """Start the process that shows a signal to the group. It ends when wheelguard does."""
        try:
            self._idle_process = subprocess.Popen(
                _IDLE_COMMAND,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            # Then only the tracers can tell whether the command got a signal.
            logger.debug("cannot start %s: %s", shlex.join(_IDLE_COMMAND), error)
            return
        self._idle_since = time.monotonic()
        logger.debug("process %d started: %s", self._idle_process.pid, shlex.join(_IDLE_COMMAND))

    def end_idle_process(self) -> None:
        """End the idle process, if there is one."""
        process = self._idle_process
        if process is None:
            return
        self._idle_process = None
        with process:  # this closes the pipe and waits
            process.kill()
        logger.debug(
            "process %d ended with status %d after %.2f s",
            process.pid,
            process.returncode,
            time.monotonic() - self._idle_since,
        )


@contextlib.contextmanager
def receiving_stop_requests(command_pid: int) -> Iterator[StopRequests]:
    """Collect the requests to stop, and pass SIGUSR1 and SIGUSR2 on to the command."""
    requests = StopRequests()

    def handle(number: int, frame: object) -> None:
        if number in _STOP_SIGNALS:
            requests.pending.append(StopRequest(number, time.monotonic()))
        else:
            with contextlib.suppress(OSError):  # the command may have ended
                os.kill(command_pid, number)

    previous_handlers = {}
    for number in (*_STOP_SIGNALS, *_FORWARDED_SIGNALS):
        # What nohup or a background job has set to be ignored stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            previous_handlers[number] = signal.signal(number, handle)
    try:
        requests.start_idle_process()
        yield requests
    finally:
        requests.end_idle_process()
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
