"""What the progress display and the debug log share: handlers, and lines on standard error."""

from __future__ import annotations

import contextlib
import logging
import sys
from collections.abc import Iterator

from wheelguard.text.escapes import one_line


@contextlib.contextmanager
def handling(logger: logging.Logger, handler: logging.Handler, level: int) -> Iterator[None]:
    """Send a logger's records from a level up to a handler, and restore the logger afterwards."""
    previous_level = logger.level
    logger.setLevel(min(level, logger.getEffectiveLevel()))
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def print_line(text: str) -> None:
    """Print one line on standard error. The text may come from a wheel, so it is escaped."""
    # A full disk or a reader that has gone must not end the job.
    with contextlib.suppress(OSError):
        # A single write keeps the lines of several threads apart.
        sys.stderr.write(f"wheelguard: {one_line(text)}\n")
        sys.stderr.flush()
