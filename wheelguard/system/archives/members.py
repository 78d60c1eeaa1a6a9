"""List the members of an image's archives in one pass, within the limits for the whole image."""

from __future__ import annotations

import re
from typing import NamedTuple

from wheelguard.host import limits
from wheelguard.host.limits import GB, MB
from wheelguard.system.archives.sources import BadArchiveError, Part, decompressed
from wheelguard.system.archives.tar_headers import MemberKind, is_tar, read_headers

#: The large files that a scan is likely to read, and the parts of a saved image.
_LIKELY_READ = re.compile(
    r"\.(so(\.[^/]*)?|py|json|tar)$|-info/|(^|/)blobs/|bin/(python[^/]*|\w*sh|busybox)$"
)
#: Small files are kept whatever they are, apart from these kinds, of which there are very many.
_NEVER_READ = re.compile(
    r"\.pyc$|/node_modules/|usr/(share/(doc|man|locale|zoneinfo)|include/(?!python))"
)
_SMALL_FILE = 1 * MB
#: Large files may fill only a share of the memory, so that there is room for the many small ones.
_SHARE_FOR_LARGE_FILES = 0.75
#: Real files expand less than this, so a small archive full of zeros gets little memory.
_MOST_KEPT_PER_STORED_BYTE = 12
_LEAST_ROOM = 64 * MB
#: About how many bytes are kept for each compressed byte of a layer that is full of libraries.
_USUAL_EXPANSION = 2.5


class NotTarError(BadArchiveError):
    """The bytes are something else than a tar archive."""


class TarMember(NamedTuple):
    """A member of a tar archive, with its data."""

    name: str
    kind: MemberKind
    #: What a link points to.
    target: str
    data: Part


class MemberReader:
    """Reads the archives of one image.

    To get at a file in a compressed archive, all before it must be decompressed. So the one pass
    that lists the members keeps those in memory that are likely to be read, as far as they fit.
    """

    def __init__(self) -> None:
        self._member_count = 0
        self._name_bytes = 0
        self._stored_bytes = 0
        #: What is kept of the small files, and of the large ones.
        self._kept_small = 0
        self._kept_large = 0
        self._unpacked_bytes = 0

    def count_stored(self, size: int) -> None:
        """Record the size of a file on disk, which decides how much the image may unpack to."""
        self._stored_bytes += size

    def read(self, archive: Part, *, is_whole: bool = False) -> list[TarMember]:
        """Return the members of a tar archive, which may be compressed."""
        will_seek = not self._has_room_for(archive.size * _USUAL_EXPANSION)
        source = decompressed(archive, will_seek=will_seek)
        is_empty_layer = is_whole and not source.read_at(0, 1)
        if not is_empty_layer and not is_tar(source):
            raise NotTarError("it does not start with a tar header")

        members = []
        is_compressed = source.is_compressed
        end = 0
        for header in read_headers(source, is_whole=is_whole):
            data = Part(source, header.offset, header.size)
            previous_end, end = end, header.offset + header.size
            if source is archive and end > archive.size:
                raise BadArchiveError(f"it is truncated: {header.name} is not complete")
            if source is not archive:
                # This comes before the data is decompressed, so that a refusal is quick.
                self._count_unpacked(end - previous_end)
            self._count_member(len(header.name) + len(header.target))
            if is_compressed and self._is_worth_keeping(header.name, header.size):
                data = self._keep(data)
            members.append(TarMember(header.name, header.kind, header.target, data))
        # Only zeros follow the last member. They are read, since the checksum comes after them.
        if source is not archive and source.read_at(end + limits.MAX_TAR_PADDING, 1):
            raise BadArchiveError("much data follows the end of its tar archive")
        return members

    def _count_member(self, name_size: int) -> None:
        self._member_count += 1
        self._name_bytes += name_size
        if self._member_count > limits.MAX_IMAGE_MEMBERS:
            raise too_many_members()
        if self._name_bytes > limits.MAX_IMAGE_NAMES:
            raise too_long_names()

    def _count_unpacked(self, size: int) -> None:
        self._unpacked_bytes += size
        limit = limits.ALLOWANCE + self._stored_bytes * limits.MAX_EXPANSION
        limit = min(limit, limits.MAX_IMAGE_SIZE)
        if self._unpacked_bytes > limit:
            raise BadArchiveError(
                f"it is too large: it unpacks to more than {limit / GB:.0f} GB, "
                "which is the limit for an archive of its size"
            )

    def _is_worth_keeping(self, name: str, size: int) -> bool:
        if not 0 < size <= limits.MAX_KEPT_FILE or not self._has_room_for(size):
            return False
        if size <= _SMALL_FILE:
            return not _NEVER_READ.search(name)
        return _LIKELY_READ.search(name) is not None

    def _has_room_for(self, size: float) -> bool:
        room = _LEAST_ROOM + self._stored_bytes * _MOST_KEPT_PER_STORED_BYTE
        room = min(room, limits.MAX_KEPT_SIZE)
        if size > _SMALL_FILE and self._kept_large + size > room * _SHARE_FOR_LARGE_FILES:
            return False
        return self._kept_small + self._kept_large + size <= room

    def _keep(self, data: Part) -> Part:
        if data.size <= _SMALL_FILE:
            self._kept_small += data.size
        else:
            self._kept_large += data.size
        return Part.of(data.read())


def too_many_members() -> BadArchiveError:
    """Return the error for an image with more files than the limit."""
    return BadArchiveError(f"it is too large: it has more than {limits.MAX_IMAGE_MEMBERS:,} files")


def too_long_names() -> BadArchiveError:
    """Return the error for an image whose names would take too much memory."""
    return BadArchiveError(
        f"it is too large: the names of its files take more than {limits.MAX_IMAGE_NAMES // MB} MB"
    )
