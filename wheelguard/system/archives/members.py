"""List the members of an image's archives in one pass, within the limits for the whole image."""

from __future__ import annotations

import re
from typing import NamedTuple

from wheelguard.host import limits
from wheelguard.host.limits import GB, MB
from wheelguard.system.archives.sources import BadArchiveError, Part, decompressed
from wheelguard.system.archives.tar_headers import MemberKind, is_tar, read_headers

#: The files that a scan is likely to read, and the parts of a saved image.
_LIKELY_READ = re.compile(
    r"\.(so(\.[^/]*)?|py|pth|cfg|conf|json|tar)$|-info(/|$)|-release$|(^|/)(etc|blobs)/|bin/python"
)
#: Large files may fill only a share of the memory, so that there is room for the many small ones.
_SMALL_FILE = 1 * MB
_SHARE_FOR_LARGE_FILES = 0.75
#: About how many bytes are kept for each compressed byte of a layer that is full of libraries.
_USUAL_EXPANSION = 3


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
        self._kept_bytes = 0
        self._unpacked_bytes = 0
        self._unpacked_limit = limits.ALLOWANCE

    def count_stored(self, size: int) -> None:
        """Record the size of a file on disk, which decides how much the image may unpack to."""
        limit = self._unpacked_limit + size * limits.MAX_EXPANSION
        self._unpacked_limit = min(limit, limits.MAX_IMAGE_SIZE)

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
                self._kept_bytes += header.size
                data = Part.of(data.read())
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
        if self._unpacked_bytes > self._unpacked_limit:
            raise BadArchiveError(
                f"it is too large: it unpacks to more than {self._unpacked_limit / GB:.0f} GB, "
                "which is the limit for an archive of its size"
            )

    def _is_worth_keeping(self, name: str, size: int) -> bool:
        if not 0 < size <= limits.MAX_KEPT_FILE or not _LIKELY_READ.search(name):
            return False
        return self._has_room_for(size)

    def _has_room_for(self, size: int) -> bool:
        share = 1 if size <= _SMALL_FILE else _SHARE_FOR_LARGE_FILES
        return self._kept_bytes + size <= share * limits.MAX_KEPT_SIZE


def too_many_members() -> BadArchiveError:
    """Return the error for an image with more files than the limit."""
    return BadArchiveError(f"it is too large: it has more than {limits.MAX_IMAGE_MEMBERS:,} files")


def too_long_names() -> BadArchiveError:
    """Return the error for an image whose names would take too much memory."""
    return BadArchiveError(
        f"it is too large: the names of its files take more than {limits.MAX_IMAGE_NAMES // MB} MB"
    )
