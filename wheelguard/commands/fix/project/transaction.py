"""Change some files of a project, and put all of them back if any step fails.

The project's tool has to run in the real folder. In a copy, the relative paths to workspace
members, to other projects and to the repository would lead nowhere, or end up in the lock.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.host.disk import reporting_full_disk


class Transaction:
    """Keeps what some files held until the ``with`` block has ended without an exception."""

    def __init__(self) -> None:
        #: What each kept file held, or None if there was no such file.
        self.originals: dict[Path, bytes | None] = {}
        #: A copy beside each file that existed. Renaming it works even on a full disk.
        self._backups: dict[Path, Path] = {}
        self._new_folders: list[Path] = []

    def __enter__(self) -> Transaction:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._end(has_failed=error is not None)
        except KeyboardInterrupt:
            self._end(has_failed=error is not None)
            raise

    def keep(self, file: Path) -> None:
        """Remember a file's state, before it is written here or by another program."""
        if file in self.originals:
            return
        with _writing(file):
            if not file.exists():
                self.originals[file] = None
                return
            real = file.resolve()
            backup = real.with_name(f".{real.name}.wheelguard-{os.getpid()}")
            self._backups[file] = backup
            shutil.copy2(real, backup)
            if hasattr(os, "chown"):
                with contextlib.suppress(PermissionError):  # only root can give a file away
                    os.chown(backup, real.stat().st_uid, real.stat().st_gid)
            self.originals[file] = real.read_bytes()

    def write(self, file: Path, data: bytes) -> None:
        """Write a file in place, so that its permissions, its owner and the links to it stay."""
        self.keep(file)
        with _writing(file):
            if file.exists() and file.read_bytes() == data:
                return
            for folder in reversed(file.absolute().parents):
                if not folder.exists():
                    self._new_folders.append(folder)
                    folder.mkdir()
            file.write_bytes(data)

    def delete(self, file: Path) -> None:
        """Delete a file."""
        self.keep(file)
        with _writing(file):
            file.unlink()

    def changed_files(self) -> list[Path]:
        """List the files that were written, added or deleted, and now differ."""
        return [file for file, data in self.originals.items() if _contents(file) != data]

    def _end(self, *, has_failed: bool) -> None:
        if has_failed:
            for file in self.changed_files():
                if self.originals[file] is None:
                    file.unlink()
                else:
                    os.replace(self._backups[file], file.resolve())
            for folder in reversed(self._new_folders):
                with contextlib.suppress(OSError):  # another program has put a file there
                    folder.rmdir()
        for backup in self._backups.values():
            with contextlib.suppress(OSError):  # it was renamed, or could not be made
                backup.unlink()


def _contents(file: Path) -> bytes | None:
    return file.read_bytes() if file.exists() else None


@contextlib.contextmanager
def _writing(file: Path) -> Iterator[None]:
    try:
        with reporting_full_disk(file):
            yield
    except OSError as error:
        raise WheelguardError(f"cannot write {file}: {error.strerror}") from None
