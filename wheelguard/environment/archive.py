"""Read a wheel in place. Nothing is unpacked to disk, and no code is run."""

from __future__ import annotations

import errno
import posixpath
import re
import stat
import struct
import zipfile
from collections.abc import Collection, Mapping, Sequence
from email.parser import BytesHeaderParser
from pathlib import Path
from typing import NoReturn

from wheelguard.environment import zip_members
from wheelguard.environment.platforms import HOST
from wheelguard.environment.wheels import Wheel
from wheelguard.host import limits
from wheelguard.host.limits import GB, MB
from wheelguard.model import Skipped

_DATA_FOLDER = re.compile(r"[^/]+\.data/(?P<category>\w+)/")

#: Where each folder of a wheel's ``.data`` is installed, relative to site-packages.
_POSIX_SCHEME = {
    "purelib": "",
    "platlib": "",
    "scripts": "../../../bin/",
    "data": "../../../",
    "headers": "../../../include/",
}
_WINDOWS_SCHEME = {
    "purelib": "",
    "platlib": "",
    "scripts": "../../Scripts/",
    "data": "../../",
    "headers": "../../Include/",
}


class Archive:
    """One wheel's members, under the names that they have once installed."""

    def __init__(self, wheel: Wheel) -> None:
        """Read the list of members. Raises ``OSError`` if the file is no wheel, or is unsafe."""
        self.wheel = wheel
        self.members: dict[str, zipfile.ZipInfo] = {}
        #: The members that must not be installed. They are left out of :attr:`members`.
        self.unsafe: list[Skipped] = []

        self._add_members(_read_directory(wheel.path))
        self._check_sizes()
        self.dist_info = self._find_dist_info()
        self.requirements = self._read_requirements()

    def read(self, name: str, limit: int | None = None) -> bytes:
        """Return a member, or its first ``limit`` bytes. Raises ``OSError`` if it is damaged."""
        with open(self.wheel.path, "rb") as file:
            return zip_members.read(file, self.members[name], limit)

    def damaged_members(self) -> list[Skipped]:
        """Unpack every member in memory, and return the members that are damaged."""
        damaged = []
        with open(self.wheel.path, "rb") as file:
            for entry in self.members.values():
                try:
                    zip_members.verify(file, entry)
                except OSError as error:
                    damaged.append(self._skipped(entry, error.strerror or str(error)))
        return damaged

    def _add_members(self, entries: Sequence[zipfile.ZipInfo]) -> None:
        scheme = _install_scheme(self.wheel)
        for entry in entries:
            name = _installed_name(entry.filename, scheme)
            problem = _why_unsafe(entry, name, is_repeated=name in self.members)
            if problem:
                self.unsafe.append(self._skipped(entry, problem))
            elif not entry.filename.endswith("/"):
                self.members[name] = entry

    def _check_sizes(self) -> None:
        _check_expansion(self.members.values(), limits.ALLOWANCE, "the wheel")
        sources = [entry for name, entry in self.members.items() if name.endswith(".py")]
        _check_expansion(sources, limits.ALLOWANCE_FOR_SOURCES, "its Python sources")

    def _skipped(self, entry: zipfile.ZipInfo, reason: str) -> Skipped:
        member = entry.filename[: limits.MAX_NAME_LENGTH]
        return Skipped(f"{self.wheel.path.name}: {member}", reason)

    def _find_dist_info(self) -> str:
        folders = []
        for name in self.members:
            # The .dist-info of a vendored package lies deeper, and does not count.
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
                folders.append(posixpath.dirname(name))
        if not folders:
            _refuse("not a wheel: the archive has no .dist-info/METADATA")
        if len(folders) > 1:
            _refuse("not a wheel: the archive has more than one .dist-info folder")
        return folders[0]

    def _read_requirements(self) -> tuple[str, ...]:
        metadata = f"{self.dist_info}/METADATA"
        if self.members[metadata].file_size > limits.MAX_METADATA_SIZE:
            _refuse(f"unsafe: METADATA is larger than {limits.MAX_METADATA_SIZE // MB} MB")

        header_text, _, _description = self.read(metadata).partition(b"\n\n")
        headers = BytesHeaderParser().parsebytes(header_text)
        lines = tuple(str(line) for line in headers.get_all("Requires-Dist", ()))
        if len(lines) > limits.MAX_REQUIREMENTS:
            _refuse(f"unsafe: the wheel has more than {limits.MAX_REQUIREMENTS:,} requirements")
        # The parser of environment markers recurses for each parenthesis.
        if any(line.count("(") > limits.MAX_PARENTHESES for line in lines):
            _refuse(f"unsafe: a requirement has more than {limits.MAX_PARENTHESES} parentheses")
        return lines


def find_problems(wheel: Wheel) -> list[Skipped]:
    """Return the reasons not to install a wheel. Every member is unpacked in memory to check it."""
    try:
        archive = Archive(wheel)
        if archive.unsafe:
            return archive.unsafe
        return archive.damaged_members()
    except OSError as error:
        return [Skipped(str(wheel.path), error.strerror or str(error))]


def _refuse(reason: str) -> NoReturn:
    raise OSError(errno.EINVAL, reason) from None


def _read_directory(path: Path) -> list[zipfile.ZipInfo]:
    """Return the entries of a zip archive, after checking that they fit into the file."""
    if not path.is_file():  # opening a pipe would wait for ever
        _refuse("not a regular file")
    try:
        with zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
        _refuse(f"not a readable zip archive: {error}")
    _check_layout(entries, path.stat().st_size)
    return entries


def _check_layout(entries: Sequence[zipfile.ZipInfo], archive_size: int) -> None:
    if len(entries) > limits.MAX_MEMBERS:
        _refuse(f"unsafe: the wheel has more than {limits.MAX_MEMBERS:,} members")
    previous_end = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        start = entry.header_offset
        if start < 0 or start + entry.compress_size > archive_size:
            _refuse("corrupt: a member lies outside the archive")
        # With members that share their packed bytes, a tiny archive can unpack to any size.
        if start < previous_end:
            _refuse("unsafe: its members overlap")
        previous_end = start + zip_members.LOCAL_HEADER.size + entry.compress_size


def _check_expansion(entries: Collection[zipfile.ZipInfo], allowance: int, subject: str) -> None:
    unpacked = sum(entry.file_size for entry in entries)
    packed = sum(entry.compress_size for entry in entries)
    if unpacked > limits.MAX_WHEEL_SIZE:
        _refuse(f"unsafe: {subject} would unpack to more than {limits.MAX_WHEEL_SIZE // GB} GB")
    if unpacked > allowance + limits.MAX_EXPANSION * packed:
        _refuse(
            f"unsafe: {subject} would unpack to {unpacked // MB:,} MB, "
            f"more than {limits.MAX_EXPANSION} times the packed size"
        )


def _install_scheme(wheel: Wheel) -> Mapping[str, str]:
    system = wheel.system.system if wheel.system else HOST
    if system == "windows":
        return _WINDOWS_SCHEME
    return _POSIX_SCHEME


def _installed_name(name: str, scheme: Mapping[str, str]) -> str:
    """Return a member's normalised path after installation, relative to site-packages."""
    if "//" in name or "./" in name:  # normpath is too slow to call for every member
        name = posixpath.normpath(name)
    match = _DATA_FOLDER.match(name)
    if not match:
        return name
    # A folder of an unknown category is taken to hold headers.
    folder = scheme.get(match["category"], scheme["headers"])
    return folder + name[match.end() :]


def _why_unsafe(entry: zipfile.ZipInfo, installed_name: str, *, is_repeated: bool) -> str | None:
    """Return the reason why a member must not be installed, if there is a reason."""
    name = entry.filename
    if name.startswith("/") or ".." in name.replace("\\", "/").split("/"):
        return "unsafe: the file would be installed outside the environment"
    # zipfile cuts a name at a null byte, so only orig_filename shows that byte.
    if not name or "\0" in entry.orig_filename or len(name) > limits.MAX_NAME_LENGTH:
        return "unsafe: no file can have this name"
    unix_mode = entry.external_attr >> 16
    if stat.S_ISLNK(unix_mode):
        return "unsafe: the file is a symbolic link"
    if is_repeated:
        return "unsafe: the archive has two members of this name"
    if entry.file_size > limits.MAX_MEMBER_SIZE:
        return f"unsafe: the file would unpack to more than {limits.MAX_MEMBER_SIZE // GB} GB"
    if entry.file_size > limits.MAX_SOURCE_SIZE and installed_name.endswith(".py"):
        return f"unsafe: the file is a Python source of more than {limits.MAX_SOURCE_SIZE // MB} MB"
    return None
