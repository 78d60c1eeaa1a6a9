"""Scratch folders, and what to say when a disk is full."""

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

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
#: How Python and Rust print those errors.
_SAID = re.compile(r"(?:\[Errno|\(os error) ({})[])]".format("|".join(map(str, _FULL))))
_LEAST_ROOM = 256 << 10


def full(place: str | Path | None, number: int | None = None) -> WheelguardError:
    """The error for a place. None stands for the temporary folder."""
    reason = os.strerror(number or errno.ENOSPC)
    hint = "" if place else " Make room, or set TMPDIR to a folder on another disk."
    return WheelguardError(
        f"the disk that holds {place or tempfile.gettempdir()} is full ({reason}).{hint}"
    )


def is_full(error: OSError) -> bool:
    """Whether a write failed for lack of space, of quota or of allowed file size."""
    return error.errno in _FULL


def says_full(output: str) -> bool:
    """Whether another process reports such a failure."""
    return _SAID.search(output) is not None


@contextlib.contextmanager
def naming_full_disk(place: str | Path | None = None) -> Iterator[None]:
    """A failed write does not say where it went."""
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        raise full(place, error.errno) from None


def require_room(scratch: Path) -> None:
    """Raise if a scratch folder is full. Only a real write shows quotas and reserved blocks."""
    with naming_full_disk(), tempfile.TemporaryFile(dir=scratch) as file:
        file.write(bytes(_LEAST_ROOM))


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that goes away even if Ctrl-C comes while it is being removed."""
    with naming_full_disk():
        folder = tempfile.TemporaryDirectory(prefix="wheelguard-", ignore_cleanup_errors=True)
        try:
            with folder:
                yield Path(folder.name)
        except KeyboardInterrupt:
            shutil.rmtree(folder.name, ignore_errors=True)
            raise
