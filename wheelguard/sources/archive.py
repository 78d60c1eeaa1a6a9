"""Read a wheel in place. Nothing is unpacked to disk, and nothing in it is run."""

from __future__ import annotations

import errno
import os
import re
import stat
import struct
import zipfile
from email.parser import BytesHeaderParser

from wheelguard.model import Skipped
from wheelguard.sources.wheels import Wheel

try:
    from isal import isal_zlib
except ImportError:  # it has no wheels for some machines
    import zlib as isal_zlib  # type: ignore[no-redef]

#: Real wheels reach a library of 2 GB.
LARGEST_MEMBER = 4 << 30
_DATA = re.compile(r"[^/]+\.data/(\w+)/")
_SCHEMES = {"purelib": "", "platlib": "", "scripts": "../../../bin/", "data": "../../../"}
_LOCAL_HEADER = struct.Struct("<4s22xHH")


class Archive:
    """One wheel's members, under the names that they have once installed."""

    def __init__(self, wheel: Wheel) -> None:
        """Raises ``OSError`` if the file is no wheel."""
        self.wheel = wheel
        self.members: dict[str, zipfile.ZipInfo] = {}
        self.unsafe: list[Skipped] = []
        try:
            with zipfile.ZipFile(wheel.path) as archive:
                entries = archive.infolist()
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise OSError(errno.EINVAL, f"not a readable zip archive: {error}") from None
        for entry in entries:
            name = entry.filename
            if data := _DATA.match(name):
                name = _SCHEMES.get(data[1], "../../../include/") + name[data.end() :]
            if problem := _problem(entry, is_repeated=name in self.members):
                self.unsafe.append(Skipped(f"{wheel.path.name}: {entry.filename}", problem))
            elif not entry.is_dir():
                self.members[name] = entry
        self.requirements = self._requirements()

    def _requirements(self) -> tuple[str, ...]:
        for name in self.members:
            if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
                headers = BytesHeaderParser().parsebytes(self.read(name).partition(b"\n\n")[0])
                return tuple(map(str, headers.get_all("Requires-Dist", ())))
        raise OSError(errno.EINVAL, "not a wheel: it has no .dist-info/METADATA")

    def read(self, name: str, most: int | None = None) -> bytes:
        """A member, or its start. Raises ``OSError`` if it is damaged.

        This goes past ``zipfile`` for ISA-L's inflate, which takes half the time of zlib's.
        """
        entry = self.members[name]
        try:
            if entry.compress_type != zipfile.ZIP_DEFLATED or entry.flag_bits & 1:
                with zipfile.ZipFile(self.wheel.path) as archive, archive.open(entry) as member:
                    return member.read(most or -1)
            with open(self.wheel.path, "rb") as file:
                file.seek(entry.header_offset)
                _, name_size, extra_size = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                file.seek(name_size + extra_size, os.SEEK_CUR)
                packed = file.read(min(entry.compress_size, 4096 if most else LARGEST_MEMBER))
            data = isal_zlib.decompressobj(-15).decompress(packed, most or entry.file_size or 1)
        except OSError:
            raise
        except Exception as error:  # each compression method has errors of its own
            raise OSError(errno.EINVAL, f"corrupt: it cannot be unpacked: {error}") from None
        if most is None and (len(data), isal_zlib.crc32(data)) != (entry.file_size, entry.CRC):
            raise OSError(errno.EINVAL, "corrupt: its checksum does not match")
        return data


def _problem(entry: zipfile.ZipInfo, *, is_repeated: bool) -> str | None:
    if entry.filename.startswith("/") or ".." in entry.filename.replace("\\", "/").split("/"):
        return "unsafe: it would be installed outside the environment"
    if stat.S_ISLNK(entry.external_attr >> 16):
        return "unsafe: it is a symbolic link"
    if is_repeated:
        return "unsafe: the archive has two members of this name"
    if entry.file_size > LARGEST_MEMBER:
        return f"unsafe: it would unpack to more than {LARGEST_MEMBER >> 30} GB"
    return None
