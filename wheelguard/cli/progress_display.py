"""Show a job's progress on standard error: a bar in a terminal, and else a line now and then."""

from __future__ import annotations

import contextlib
import logging
import sys
import time
from collections.abc import Iterator
from typing import Protocol

from wheelguard.cli import logs
from wheelguard.host import progress
from wheelguard.host.progress import ProgressStep
from wheelguard.host.ticker import Ticker
from wheelguard.text.escapes import printable

SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_FRAMES = 0.1


class _ProgressView(Protocol):
    """A way to show the current step. It keeps itself up to date between start and stop."""

    def update(self, step: ProgressStep) -> None:
        """Take note of the current step."""

    def start(self) -> None:
        """Begin to show the current step."""

    def stop(self) -> None:
        """Show nothing more, and leave standard error ready for other text."""


class ProgressDisplay(logging.Handler):
    """Shows the steps that are logged inside :meth:`showing`.

    Nothing is shown or started before the first step. So ``run`` leaves the terminal to the user's
    command, and a cached scan pays for neither a thread nor a bar.
    """

    def __init__(self, *, quiet: bool, debug: bool) -> None:
        super().__init__()
        self._is_quiet = quiet
        # A bar that redraws itself would garble the lines of the debug log.
        self._has_bar = sys.stderr.isatty() and not debug
        self._view: _ProgressView | None = None
        self._is_started = False

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """Show progress during a part of the job. Write reports outside of this block."""
        if self._is_quiet:
            yield
            return
        try:
            with logs.handling(progress.LOGGER, self, logging.INFO):
                yield
        finally:
            if self._view and self._is_started:
                self._is_started = False
                self._view.stop()

    def emit(self, record: logging.LogRecord) -> None:
        step = progress.step_of(record)
        if step is None:
            return
        if self._view is None:
            self._view = _ProgressBar() if self._has_bar else _ProgressLines(step)
        self._view.update(step)
        if not self._is_started:
            self._is_started = True
            self._view.start()


class _ProgressLines:
    """Tells the reader of a log that a long job is alive. A short job prints nothing."""

    def __init__(self, first_step: ProgressStep) -> None:
        self._step = first_step
        self._start_time = time.monotonic()
        self._ticker = Ticker(self._print, SECONDS_BETWEEN_LINES)

    def update(self, step: ProgressStep) -> None:
        self._step = step

    def start(self) -> None:
        self._ticker.start()

    def stop(self) -> None:
        self._ticker.stop()

    def _print(self) -> None:
        seconds = time.monotonic() - self._start_time
        logs.print_line(f"[{seconds:.0f} s] {self._step.describe()}")


class _ProgressBar:
    """A bar with a spinner and a clock, which is erased at the end."""

    def __init__(self) -> None:
        # rich.progress is slow to import, and only a terminal needs it.
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        self._bar = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=True,
            # rich's own thread cannot be paused, and would keep scan from forking its workers.
            auto_refresh=False,
        )
        self._task = self._bar.add_task("")
        self._ticker = Ticker(self._bar.refresh, _SECONDS_BETWEEN_FRAMES)

    def update(self, step: ProgressStep) -> None:
        self._bar.update(
            self._task,
            description=printable(step.describe()),
            completed=step.done,
            # rich stops the spinner and the clock for good once a task reaches its total.
            total=step.total + 1e-9,
        )
        if self._bar.live.is_started:
            self._bar.refresh()

    def start(self) -> None:
        self._bar.start()
        self._ticker.start()

    def stop(self) -> None:
        self._ticker.stop()
        self._bar.stop()
