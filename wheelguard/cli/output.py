"""Write reports and show progress."""

from __future__ import annotations

import contextlib
import errno
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TextIO

from rich.console import RenderableType

from wheelguard.errors import WheelguardError
from wheelguard.host import disk
from wheelguard.host.progress import LOGGER
from wheelguard.reporting.formats import terminal
from wheelguard.text.escapes import one_line, printable, without_commands

SECONDS_BETWEEN_LINES = 15.0


class Output:
    """Writes to a stream at once, or to a file when the whole report is ready."""

    def __init__(self, file: str | None, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        self._path = Path(file) if file else None
        self._parts: list[str] = []
        if self._path and (reason := _why_unwritable(self._path)):
            raise WheelguardError(f"cannot write the report to {file}: {reason}")

    def write(self, content: RenderableType) -> None:
        """Write a string unchanged, or lay out and write a rich object."""
        if not isinstance(content, str):
            content = terminal.to_string(content, None if self._path else self._stream)
        if self._path:
            self._parts.append(content)
        else:
            data = content.encode(self._stream.encoding, "backslashreplace")
            with disk.reporting_full_disk("the output"):
                while data:  # an unbuffered write to a full disk can be partial, with no error
                    data = data[self._stream.buffer.write(data) :]
                self._stream.flush()

    def close(self) -> None:
        """Write the file, if there is one."""
        if self._path is None:
            return
        try:
            with disk.reporting_full_disk(self._path):
                _replace(self._path, "".join(self._parts))
        except BrokenPipeError:
            raise
        except OSError as error:
            raise WheelguardError(
                f"cannot write the report to {self._path}: {error.strerror}"
            ) from None


def _is_stream(path: Path) -> bool:
    """Whether a path is a device, a pipe, or a file descriptor of this process."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (path.exists() and not path.is_file())


def _why_unwritable(path: Path) -> str | None:
    if path.is_dir():
        return "it is a folder"
    if _is_stream(path):
        return None
    if not (folder := path.resolve().parent).is_dir():
        return "its folder does not exist"
    if not os.access(folder, os.W_OK):
        is_read_only = hasattr(os, "statvfs") and os.statvfs(folder).f_flag & os.ST_RDONLY
        return os.strerror(errno.EROFS if is_read_only else errno.EACCES)
    return None


def _replace(path: Path, content: str) -> None:
    if _is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(content)
        return
    with disk.draft_of(final := path.resolve()) as draft:
        draft.write_text(content, "utf-8", newline="")
        if final.exists():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)


class _ProgressLines:
    """Tells a log that a long job is alive. A short job prints nothing."""

    def __init__(self) -> None:
        self._start = self._last = time.monotonic()

    def __call__(self, title: str, done: int, total: int) -> None:
        if (now := time.monotonic()) - self._last >= SECONDS_BETWEEN_LINES:
            self._last, count = now, f" ({done}/{total})" * bool(total)
            line = f"wheelguard: [{now - self._start:.0f} s] {one_line(title)}{count}"
            with contextlib.suppress(OSError):
                print(without_commands(printable(line)), file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress() -> Iterator[None]:
    """Show the progress that is logged."""
    with contextlib.ExitStack() as stack:
        handler = _Forwarder(stack)
        LOGGER.setLevel(logging.INFO)
        LOGGER.addHandler(handler)
        stack.callback(LOGGER.removeHandler, handler)
        yield


class _Forwarder(logging.Handler):
    def __init__(self, stack: contextlib.ExitStack) -> None:
        super().__init__()
        self._stack = stack
        self._update: Callable[[str, int, int], None] | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._update = self._update or self._stack.enter_context(_display())
        self._update(record.getMessage(), vars(record)["done"], vars(record)["total"])


@contextlib.contextmanager
def _display() -> Iterator[Callable[[str, int, int], None]]:
    """Show progress on standard error: a bar in a terminal, and else a line now and then."""
    if not sys.stderr.isatty():
        yield _ProgressLines()
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    title_column = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), title_column, BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("")

        def update(title: str, done: int, total: int) -> None:
            title = printable(f"{title} ({done}/{total})" if total else title)
            bar.update(task, description=title, completed=done, total=total + 1e-9, refresh=True)

        yield update
