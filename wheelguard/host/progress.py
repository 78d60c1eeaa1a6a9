"""Say what a job is doing now. The command line decides whether and how that is shown."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

LOGGER = logging.getLogger("wheelguard.progress")
_prefix = ContextVar("prefix", default="")


def show(title: str, done: int = 0, total: int = 0) -> None:
    """Log the step that starts now, and how many of its parts are done."""
    LOGGER.info("%s%s", _prefix.get(), title, extra={"done": done, "total": total})


@contextlib.contextmanager
def within(name: str) -> Iterator[None]:
    """Put the name of a larger part of the job before the titles of its steps."""
    token = _prefix.set(f"{_prefix.get()}{name}: ")
    try:
        yield
    finally:
        _prefix.reset(token)
