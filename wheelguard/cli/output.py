"""Write a command's result to a stream or a file."""

from __future__ import annotations

import errno
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from wheelguard.errors import WheelguardError
from wheelguard.host import disk

if TYPE_CHECKING:
    from rich.console import RenderableType

_DESCRIPTOR_PREFIXES = ("/dev/std", "/dev/fd/", "/proc/self/fd/")


class Output:
    """Writes to a stream at once, or to a file when the whole report is ready."""

    def __init__(self, file: str | None = None, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stdout
        self._path = Path(file) if file else None
        self._parts: list[str] = []
        if self._path:
            reason = _why_unwritable(self._path)
            if reason:
                raise WheelguardError(f"cannot write the report to {file}: {reason}")

    def write(self, content: RenderableType) -> None:
        """Write a string unchanged, or lay out and write a rich object."""
        if not isinstance(content, str):
            # rich is slow to import, and only text for people needs it.
            from wheelguard.reporting.formats import terminal

            content = terminal.to_string(content, like=None if self._path else self._stream)
        if self._path:
            self._parts.append(content)
        else:
            self._write_to_stream(content)

    def close(self) -> None:
        """Write the file, if there is one."""
        if self._path is None:
            return
        try:
            with disk.reporting_full_disk(self._path):
                _write_file(self._path, "".join(self._parts))
        except BrokenPipeError:
            raise  # a reader that has gone gets no message
        except OSError as error:
            raise WheelguardError(
                f"cannot write the report to {self._path}: {error.strerror}"
            ) from None

    def _write_to_stream(self, content: str) -> None:
        data = content.encode(self._stream.encoding, "backslashreplace")
        with disk.reporting_full_disk("the output"):
            # An unbuffered write to a full disk can be partial, with no error.
            while data:
                written = self._stream.buffer.write(data)
                data = data[written:]
            self._stream.flush()


def _is_stream(path: Path) -> bool:
    """Tell whether a path is a device, a pipe, or a file descriptor of this process."""
    if str(path).startswith(_DESCRIPTOR_PREFIXES):
        return True
    return path.exists() and not path.is_file()


def _why_unwritable(path: Path) -> str | None:
    """Return the reason why a report cannot be written to a path, or None if it can."""
    if path.is_dir():
        return "it is a folder"
    if _is_stream(path):
        return None
    folder = path.resolve().parent
    if not folder.is_dir():
        return "its folder does not exist"
    if os.access(folder, os.W_OK):
        return None
    return os.strerror(errno.EROFS if _is_on_read_only_disk(folder) else errno.EACCES)


def _is_on_read_only_disk(folder: Path) -> bool:
    if not hasattr(os, "statvfs"):  # Windows
        return False
    return bool(os.statvfs(folder).f_flag & os.ST_RDONLY)


def _write_file(path: Path, content: str) -> None:
    """Replace a file in one step, so that a failure keeps the old report. Append to a stream."""
    if _is_stream(path):
        with path.open("a", encoding="utf-8") as stream:
            stream.write(content)
        return
    final = path.resolve()
    with disk.draft_of(final) as draft:
        draft.write_text(content, encoding="utf-8", newline="")
        if final.exists():
            draft.chmod(final.stat().st_mode)
        draft.replace(final)
