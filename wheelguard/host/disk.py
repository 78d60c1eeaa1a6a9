"""Scratch folders, and the errors for a full disk."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from wheelguard.errors import WheelguardError

#: A write failed for lack of space, of quota or of allowed file size.
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: How Python and Rust print those errors.
_FULL_MESSAGE = re.compile(r"(?:\[Errno|\(os error) ({})[])]".format("|".join(map(str, _FULL))))
_MIN_FREE_SPACE = 256 << 10


def temporary_root() -> str:
    """Return the folder for scratch folders: that of ``TMPDIR``, unless its path has a colon.

    ``PYTHONPATH``, ``PATH`` and ``LD_PRELOAD`` are split at colons, and cannot name such a path.
    """
    asked = tempfile.gettempdir()
    choices = (asked, "/tmp", "/var/tmp", *map(str, Path(asked).parents))
    usable = (
        each
        for each in choices
        if os.pathsep not in each + os.path.realpath(each) and os.access(each, os.W_OK | os.X_OK)
    )
    return next(usable, asked)


def full(place: str | Path | None, number: int | None = None) -> WheelguardError:
    """Return the error for a full disk at ``place``. None stands for the temporary folder."""
    reason = os.strerror(number or errno.ENOSPC)
    hint = "" if place else " Make room, or set TMPDIR to a folder on another disk."
    return WheelguardError(
        f"the disk that holds {place or temporary_root()} is full ({reason}).{hint}"
    )


def mentions_full_disk(output: str) -> bool:
    """Tell whether the output of another process reports a full disk."""
    return _FULL_MESSAGE.search(output) is not None


@contextlib.contextmanager
def reporting_full_disk(place: str | Path | None = None) -> Iterator[None]:
    """Turn an ``OSError`` for a full disk into an error that names ``place``."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise full(place, error.errno) from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """Name a temporary file beside ``path``, to be written and then renamed."""
    draft = path.with_name(f".wheelguard-{os.getpid()}.part")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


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
