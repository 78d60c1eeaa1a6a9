"""Read a wheel in place. Nothing is unpacked to disk, and no code is run."""

from __future__ import annotations

import errno
import operator
import posixpath
import re
import stat
import struct
import zipfile
from collections.abc import Collection, Mapping, Sequence
from email.parser import BytesHeaderParser
from typing import NoReturn

from wheelguard.environment import zip_members
from wheelguard.environment.platforms import HOST
from wheelguard.environment.wheels import Wheel
from wheelguard.host import limits
from wheelguard.host.limits import GB, MB
from wheelguard.model import Skipped

_DATA = re.compile(r"[^/]+\.data/(\w+)/")
#: Where each folder of ``.data`` is installed, from site-packages. Any other holds headers.
_POSIX = {"scripts": "../../../bin/", "data": "../../../", "headers": "../../../include/"}
_WINDOWS = {"scripts": "../../Scripts/", "data": "../../", "headers": "../../Include/"}


class Archive:
    """One wheel's members, under the names that they have once installed."""

    def __init__(self, wheel: Wheel) -> None:
        """Read the directory. Raises ``OSError`` if the file is not a wheel, or is unsafe."""
        self.wheel = wheel
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.unsafe: list[Skipped] = []
        if not wheel.path.is_file():  # opening a pipe would wait for ever
            _refuse("not a regular file")
        try:
            with zipfile.ZipFile(wheel.path) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
            _refuse(f"not a readable zip archive: {error}")
        _check_layout(entries, wheel.path.stat().st_size)
        is_for_windows = (wheel.system.system if wheel.system else HOST) == "windows"
        schemes = {"purelib": "", "platlib": "", **(_WINDOWS if is_for_windows else _POSIX)}
        for entry in entries:
            name = _installed_name(entry.filename, schemes)
            if problem := _problem(entry, name, is_repeated=name in self.members):
                self.unsafe.append(self._skipped(entry, problem))
            elif not entry.filename.endswith("/"):
                self.members[name] = entry
        _check_expansion(self.members.values(), limits.ALLOWANCE, "the wheel")
        sources = [entry for name, entry in self.members.items() if name.endswith(".py")]
        _check_expansion(sources, limits.ALLOWANCE_FOR_SOURCES, "its Python sources")
        self.dist_info = self._find_dist_info()
        self.requirements = self._read_requirements(f"{self.dist_info}/METADATA")

    def read(self, name: str, limit: int | None = None) -> bytes:
        """Return a member, or its first ``limit`` bytes. Raises ``OSError`` if it is damaged."""
        with open(self.wheel.path, "rb") as file:
            return zip_members.read(file, self.members[name], limit)

    def _damaged(self) -> list[Skipped]:
        found = []
        with open(self.wheel.path, "rb") as file:
            for entry in self.members.values():
                try:
                    zip_members.verify(file, entry)
                except OSError as error:
                    found.append(self._skipped(entry, error.strerror or str(error)))
        return found

    def _skipped(self, entry: zipfile.ZipInfo, reason: str) -> Skipped:
        return Skipped(
            f"{self.wheel.path.name}: {entry.filename[: limits.MAX_NAME_LENGTH]}", reason
        )

    def _find_dist_info(self) -> str:
        names = [n for n in self.members if n.endswith(".dist-info/METADATA") and n.count("/") == 1]
        if not names:
            _refuse("not a wheel: the archive has no .dist-info/METADATA")
        if len(names) > 1:
            _refuse("not a wheel: the archive has more than one .dist-info folder")
        return names[0].partition("/")[0]

    def _read_requirements(self, metadata: str) -> tuple[str, ...]:
        if self.members[metadata].file_size > limits.MAX_METADATA_SIZE:
            _refuse(f"unsafe: METADATA is larger than {limits.MAX_METADATA_SIZE // MB} MB")
        headers = BytesHeaderParser().parsebytes(self.read(metadata).partition(b"\n\n")[0])
        lines = tuple(map(str, headers.get_all("Requires-Dist", ())))
        if len(lines) > limits.MAX_REQUIREMENTS:
            _refuse(f"unsafe: the wheel has more than {limits.MAX_REQUIREMENTS:,} requirements")
        if any(line.count("(") > limits.MAX_PARENTHESES for line in lines):
            _refuse(f"unsafe: a requirement has more than {limits.MAX_PARENTHESES} parentheses")
        return lines


def find_problems(wheel: Wheel) -> list[Skipped]:
    """Return the reasons not to install a wheel. Every member is unpacked in memory to check it."""
    try:
        archive = Archive(wheel)
        return archive.unsafe or archive._damaged()
    except OSError as error:
        return [Skipped(str(wheel.path), error.strerror or str(error))]


def _refuse(reason: str) -> NoReturn:
    raise OSError(errno.EINVAL, reason) from None


def _check_layout(entries: Sequence[zipfile.ZipInfo], size: int) -> None:
    if len(entries) > limits.MAX_MEMBERS:
        _refuse(f"unsafe: the wheel has more than {limits.MAX_MEMBERS:,} members")
    end = 0
    for entry in sorted(entries, key=operator.attrgetter("header_offset")):
        start = entry.header_offset
        if start < 0 or start + entry.compress_size > size:
            _refuse("corrupt: a member lies outside the archive")
        if start < end:
            _refuse("unsafe: its members overlap")
        end = start + zip_members.LOCAL_HEADER.size + entry.compress_size


def _check_expansion(entries: Collection[zipfile.ZipInfo], allowance: int, what: str) -> None:
    size = sum(entry.file_size for entry in entries)
    packed = sum(entry.compress_size for entry in entries)
    if size > limits.MAX_WHEEL_SIZE:
        _refuse(f"unsafe: {what} would unpack to more than {limits.MAX_WHEEL_SIZE // GB} GB")
    if size > allowance + limits.MAX_EXPANSION * packed:
        _refuse(
            f"unsafe: {what} would unpack to {size // MB:,} MB, "
            f"more than {limits.MAX_EXPANSION} times the packed size"
        )


def _installed_name(name: str, schemes: Mapping[str, str]) -> str:
    """Return a member's normalised path after installation, relative to site-packages."""
    if "//" in name or "./" in name:
        name = posixpath.normpath(name)
    if data := _DATA.match(name):
        return schemes.get(data[1], schemes["headers"]) + name[data.end() :]
    return name


def _problem(entry: zipfile.ZipInfo, name: str, *, is_repeated: bool) -> str | None:
    written = entry.filename
    if written.startswith("/") or ".." in written.replace("\\", "/").split("/"):
        return "unsafe: the file would be installed outside the environment"
    if not written or "\0" in entry.orig_filename or len(written) > limits.MAX_NAME_LENGTH:
        return "unsafe: no file can have this name"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "unsafe: the file is a symbolic link"
    if is_repeated:
        return "unsafe: the archive has two members of this name"
    if entry.file_size > limits.MAX_MEMBER_SIZE:
        return f"unsafe: the file would unpack to more than {limits.MAX_MEMBER_SIZE // GB} GB"
    if entry.file_size > limits.MAX_SOURCE_SIZE and name.endswith(".py"):
        return f"unsafe: the file is a Python source of more than {limits.MAX_SOURCE_SIZE // MB} MB"
    return None
