"""Say what a job is doing now. The command line decides whether and how that is shown."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from typing import NamedTuple

LOGGER = logging.getLogger("wheelguard.progress")
_prefix = ContextVar("prefix", default="")


class ProgressStep(NamedTuple):
    """A step of a job. It lasts until the next step is logged."""

    title: str
    #: The names of the larger parts of the job, each followed by a colon and a space.
    prefix: str = ""
    done: int = 0
    #: The number of its parts, or 0 if they are not counted.
    total: int = 0

    @property
    def kind(self) -> str:
        """The title without its details: "Trying" for "Trying: import a before b"."""
        return self.title.partition(": ")[0]

    def describe(self) -> str:
        """Return the whole title, with the count of the parts that are done."""
        if self.total:
            return f"{self.prefix}{self.title} ({self.done}/{self.total})"
        return f"{self.prefix}{self.title}"


def show(title: str, done: int = 0, total: int = 0) -> None:
    """Log the step that starts now, and how many of its parts are done."""
    step = ProgressStep(title, prefix=_prefix.get(), done=done, total=total)
    LOGGER.info("%s", step.describe(), extra={"progress_step": step})


@contextlib.contextmanager
def within(name: str) -> Iterator[None]:
    """Put the name of a larger part of the job before the titles of its steps."""
    token = _prefix.set(f"{_prefix.get()}{name}: ")
    try:
        yield
    finally:
        _prefix.reset(token)


def step_of(record: logging.LogRecord) -> ProgressStep | None:
    """Return the step that a log record announces, or None if it is about something else."""
    step: ProgressStep | None = getattr(record, "progress_step", None)
    return step
