"""Write the new wheel, the same byte for byte each time."""

from __future__ import annotations

import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipInfo

from packaging.utils import parse_wheel_filename
from wheel.wheelfile import WheelFile

from wheelguard.environment.archive import Archive
from wheelguard.repair import STAMP
from wheelguard.repair.plan import FileChanges

_EPOCH = (1980, 1, 1, 0, 0, 0)
#: RECORD is written again, which makes its old signatures invalid.
_REPLACED = ("RECORD", "RECORD.jws", "RECORD.p7s")


class _ReproducibleWheelFile(WheelFile):
    """A ``WheelFile`` that gives RECORD a fixed time, and not the current time."""

    def writestr(self, entry: str | ZipInfo, data: bytes | str) -> None:  # type: ignore[override]
        super().writestr(_entry(entry) if isinstance(entry, str) else entry, data)


def write_wheel(
    archive: Archive,
    edits: Sequence[FileChanges],
    patch: Callable[[FileChanges, bytes], bytes],
    stamp: str,
    path: Path,
) -> None:
    """Copy a wheel with its edits. RECORD is rebuilt from the files that are written."""
    by_member = {edit.file.label: edit for edit in edits}
    info = archive.dist_info
    names = archive.members.keys() - {f"{info}/{name}" for name in _REPLACED}
    with _ReproducibleWheelFile(path, "w") as wheel:
        wheel.record_path = f"{info}/RECORD"  # the file's name may spell the project otherwise
        for name in sorted(names, key=lambda name: (name.startswith(f"{info}/"), name)):
            old, data = archive.members[name], archive.read(name)
            member = old.filename
            if edit := by_member.get(name):
                member, data = member.removesuffix(edit.file.name) + edit.name, patch(edit, data)
            elif name == f"{info}/WHEEL":
                data = _with_tags(data, path.name)
            wheel.writestr(_entry(member, is_program=bool(old.external_attr >> 16 & 0o111)), data)
        wheel.writestr(f"{info}/{STAMP}", stamp)


def _entry(name: str, *, is_program: bool = False) -> ZipInfo:
    entry = ZipInfo(name, _EPOCH)
    entry.compress_type = ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | (0o755 if is_program else 0o644)) << 16
    return entry


def _with_tags(metadata: bytes, file_name: str) -> bytes:
    """Set the tags in WHEEL to the file name's. Installers report other tags as incompatible."""
    tags = sorted(f"Tag: {tag}".encode() for tag in parse_wheel_filename(file_name)[3])
    lines = [line for line in metadata.splitlines() if line and not line.startswith(b"Tag:")]
    return b"\n".join([*lines, *tags, b""])
