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

#: The earliest time that a zip archive can hold.
_EPOCH = (1980, 1, 1, 0, 0, 0)
#: A zip entry has the file's mode in the upper half of its external attributes.
_MODE_SHIFT = 16
_ANY_EXECUTE_BIT = stat.S_IXUSR | stat.S_IXGRP | stat.S_IXOTH
#: RECORD is written again, which makes its old signatures invalid.
_REPLACED = ("RECORD", "RECORD.jws", "RECORD.p7s")


class _ReproducibleWheelFile(WheelFile):
    """A ``WheelFile`` that gives RECORD a fixed time, and not the current time."""

    def writestr(self, entry: str | ZipInfo, data: bytes | str) -> None:  # type: ignore[override]
        if isinstance(entry, str):
            entry = _entry(entry)
        super().writestr(entry, data)


def write_wheel(
    archive: Archive,
    edits: Sequence[FileChanges],
    patch: Callable[[FileChanges, bytes], bytes],
    stamp: str,
    path: Path,
) -> None:
    """Copy a wheel with the changes to its files. RECORD is rebuilt from what is written."""
    changes_by_member = {changes.file.label: changes for changes in edits}
    dist_info = archive.dist_info
    with _ReproducibleWheelFile(path, "w") as wheel:
        # WheelFile takes the folder from the file's name, which may spell the project otherwise.
        wheel.record_path = f"{dist_info}/RECORD"
        for name in _members_to_copy(archive):
            original = archive.members[name]
            new_name = original.filename
            data = archive.read(name)
            if name in changes_by_member:
                changes = changes_by_member[name]
                folder = new_name.removesuffix(changes.file.name)
                new_name = folder + changes.name
                data = patch(changes, data)
            elif name == f"{dist_info}/WHEEL":
                data = _with_tags(data, path.name)
            wheel.writestr(_entry(new_name, is_program=_is_program(original)), data)
        wheel.writestr(f"{dist_info}/{STAMP}", stamp)


def _members_to_copy(archive: Archive) -> list[str]:
    """Return the members in a fixed order, with the metadata last as the wheel format advises."""
    metadata_folder = f"{archive.dist_info}/"
    replaced = {metadata_folder + name for name in _REPLACED}
    names = sorted(archive.members.keys() - replaced)
    contents = [name for name in names if not name.startswith(metadata_folder)]
    metadata = [name for name in names if name.startswith(metadata_folder)]
    return contents + metadata


def _is_program(entry: ZipInfo) -> bool:
    mode = entry.external_attr >> _MODE_SHIFT
    return bool(mode & _ANY_EXECUTE_BIT)


def _entry(name: str, *, is_program: bool = False) -> ZipInfo:
    permissions = 0o755 if is_program else 0o644
    entry = ZipInfo(name, _EPOCH)
    entry.compress_type = ZIP_DEFLATED
    entry.external_attr = (stat.S_IFREG | permissions) << _MODE_SHIFT
    return entry


def _with_tags(metadata: bytes, file_name: str) -> bytes:
    """Set the tags in WHEEL to the file name's. Installers report other tags as incompatible."""
    _name, _version, _build, tags = parse_wheel_filename(file_name)
    lines = [line for line in metadata.splitlines() if line and not line.startswith(b"Tag:")]
    lines.extend(sorted(f"Tag: {tag}".encode() for tag in tags))
    return b"".join(line + b"\n" for line in lines)
