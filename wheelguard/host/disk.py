"""Scratch folders, and the errors for a full disk."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from wheelguard.errors import WheelguardError
from wheelguard.host.limits import KB

#: A write failed for lack of space, of quota or of allowed file size.
_FULL_DISK_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ANY_ERRNO = "|".join(str(number) for number in _FULL_DISK_ERRNOS)
#: Python prints such an error as ``[Errno 28]``, and Rust as ``(os error 28)``.
_FULL_DISK_MESSAGE = re.compile(rf"(?:\[Errno|\(os error) ({_ANY_ERRNO})[])]")
_MIN_FREE_SPACE = 256 * KB


def temporary_root() -> str:
    """Return the folder for scratch folders: that of ``TMPDIR``, unless its path has a colon."""
    preferred = tempfile.gettempdir()
    candidates = [preferred, "/tmp", "/var/tmp"]
    candidates.extend(str(parent) for parent in Path(preferred).parents)
    for folder in candidates:
        # PYTHONPATH, PATH and LD_PRELOAD are split at colons, and cannot name such a path.
        if os.pathsep in folder or os.pathsep in os.path.realpath(folder):
            continue
        if os.access(folder, os.W_OK | os.X_OK):
            return folder
    return preferred


def full_disk_error(place: str | Path | None, number: int | None = None) -> WheelguardError:
    """Return the error for a full disk at ``place``. None stands for the temporary folder."""
    reason = os.strerror(number or errno.ENOSPC)
    if place:
        return WheelguardError(f"the disk that holds {place} is full ({reason}).")
    return WheelguardError(
        f"the disk that holds {temporary_root()} is full ({reason}). "
        "Make room, or set TMPDIR to a folder on another disk."
    )


def mentions_full_disk(output: str) -> bool:
    """Tell whether the output of another process reports a full disk."""
    return _FULL_DISK_MESSAGE.search(output) is not None


@contextlib.contextmanager
def reporting_full_disk(place: str | Path | None = None) -> Iterator[None]:
    """Turn an ``OSError`` for a full disk into an error that names ``place``."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL_DISK_ERRNOS:
            raise
        raise full_disk_error(place, error.errno) from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside ``path``. A file there is removed unless it was renamed."""
    draft = path.with_name(f".wheelguard-{threading.get_native_id()}.part")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that takes the place of ``path`` only if it is written completely."""
    with draft_of(path) as draft:
        # A link with the draft's name must not lead the write to another file.
        with draft.open("xb") as file:
            yield file
        draft.replace(path)


def require_room(scratch: Path) -> None:
    """Raise if a scratch folder is full. Only a real write shows quotas and reserved blocks."""
    with reporting_full_disk(), tempfile.TemporaryFile(dir=scratch) as file:
        file.write(bytes(_MIN_FREE_SPACE))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, and remove it even if Ctrl-C interrupts the removal."""
    with reporting_full_disk():
        folder = tempfile.TemporaryDirectory(
            prefix="wheelguard-", dir=temporary_root(), ignore_cleanup_errors=True
        )
        try:
            with folder:
                yield Path(folder.name)
        except KeyboardInterrupt:
            shutil.rmtree(folder.name, ignore_errors=True)
            raise
