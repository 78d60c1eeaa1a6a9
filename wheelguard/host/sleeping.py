"""Sleep while a child process runs, and wake as soon as it ends."""

from __future__ import annotations

import math
import os
import select
import time


def sleep_while_alive(pid: int, seconds: float, *, longest_delay: float = math.inf) -> None:
    """Sleep, but wake as soon as a process ends, if the system can tell that.

    Any other system sleeps no longer than ``longest_delay``.
    """
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):  # it takes Linux 5.3, and a Python that was built on one
        time.sleep(min(seconds, longest_delay))
        return
    try:
        poller = select.poll()
        poller.register(descriptor, select.POLLIN)
        poller.poll(seconds * 1000)
    finally:
        os.close(descriptor)
