"""Read the headers of a tar archive.

``tarfile`` is not used. It takes ten times as long for a header, it reads an extended header of
any size into memory, and it takes a damaged header or a missing end for the end of the archive.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import NamedTuple

from wheelguard.host.limits import MAX_EXTENDED_HEADER, MAX_NAME_LENGTH
from wheelguard.system.archives.sources import BadArchiveError, Source

BLOCK = 512
_EMPTY_BLOCK = bytes(BLOCK)
#: A member may have a pax header, a long name and a long link, and follow a global header.
_MOST_EXTENDED_HEADERS = 8


class MemberKind(enum.Enum):
    """What a member of a tar archive is."""

    FILE = enum.auto()
    #: A file that is stored without its holes.
    SPARSE_FILE = enum.auto()
    FOLDER = enum.auto()
    SYMLINK = enum.auto()
    HARD_LINK = enum.auto()
    #: A device, a FIFO or a label.
    OTHER = enum.auto()


_KINDS = {
    b"0": MemberKind.FILE,
    b"\0": MemberKind.FILE,
    b"7": MemberKind.FILE,
    b"1": MemberKind.HARD_LINK,
    b"2": MemberKind.SYMLINK,
    b"5": MemberKind.FOLDER,
    b"D": MemberKind.FOLDER,
    b"S": MemberKind.SPARSE_FILE,
}
#: No data follows these types, whatever size their header states.
_TYPES_WITHOUT_DATA = b"123456"
#: The types of GNU's long names, with the pax keys that mean the same.
_LONG_NAME_KEYS = {b"L": b"path", b"K": b"linkpath"}
_EXTENDED_TYPES = b"xgLK"


class TarHeader(NamedTuple):
    """A member, and where its data lies in the archive."""

    name: str
    kind: MemberKind
    #: What a link points to.
    target: str
    offset: int
    size: int


def is_tar(source: Source) -> bool:
    """Tell whether a source starts like a tar archive, be it a damaged or an empty one."""
    block = source.read_at(0, BLOCK)
    return block == _EMPTY_BLOCK or block[257:262] == b"ustar" or _is_header(block)


def read_headers(source: Source, *, is_whole: bool = False) -> Iterator[TarHeader]:
    """Yield the members in their order. Nothing before the last yielded offset is read again.

    Some builders of layers leave out the zeros at the end. That is accepted if the source
    ``is_whole``, which only a stated size or digest can show.
    """
    offset = 0
    data_end = 0
    extended: dict[bytes, bytes] = {}
    extended_count = 0
    while True:
        # The data's last byte is read as well, to see that the member is complete.
        if is_whole and data_end and not source.read_at(data_end - 1, 1):
            raise BadArchiveError("it is truncated: a member is not complete")
        block = source.read_at(offset, BLOCK)
        if not block and is_whole:
            return
        if len(block) < BLOCK:
            raise BadArchiveError("it is truncated: the tar data has no end mark")
        if block == _EMPTY_BLOCK and not any(source.read_at(offset + BLOCK, BLOCK)):
            return
        if not _is_header(block):
            raise BadArchiveError(f"the tar header at byte {offset} is damaged")

        flag = block[156:157]
        if flag in _EXTENDED_TYPES:
            size = _number(block[124:136])
            extended_count += 1
            if size > MAX_EXTENDED_HEADER or extended_count > _MOST_EXTENDED_HEADERS:
                raise BadArchiveError(f"the tar header at byte {offset} is too large")
            extended.update(_extended_fields(flag, source.read_at(offset + BLOCK, size)))
            data_end = offset + BLOCK + size
        else:
            header = _member(block, extended, _data_offset(source, block, offset))
            yield header
            extended = {}
            extended_count = 0
            data_end = header.offset + header.size
        offset = data_end + -data_end % BLOCK


def _is_header(block: bytes) -> bool:
    stated = block[148:156]
    try:
        # The checksum counts its own field as eight spaces.
        return int(stated.strip(b"\0 "), 8) == sum(block) - sum(stated) + 8 * ord(" ")
    except ValueError:
        return False


def _number(field: bytes, base: int = 8) -> int:
    if field.startswith(b"\x80"):  # GNU's form for 8 GB and more
        return int.from_bytes(field[1:], "big")
    try:
        number = int(field.partition(b"\0")[0].strip() or b"0", base)
    except ValueError:
        number = -1
    if number < 0:
        raise BadArchiveError("a tar header has a damaged number")
    return number


def _extended_fields(flag: bytes, data: bytes) -> dict[bytes, bytes]:
    """Return what an extended header says about the next member, under the keys of pax."""
    if flag in _LONG_NAME_KEYS:
        return {_LONG_NAME_KEYS[flag]: data.partition(b"\0")[0]}
    if flag == b"g":
        return {}  # a global header has only comments and defaults for owners
    fields = {}
    start = 0
    # Each record is "LENGTH KEY=VALUE\n", and the length counts all of it.
    while start < len(data) and data[start]:
        length_text = data[start : start + 20].partition(b" ")[0]
        end = start + _number(length_text, base=10)
        key, equals, value = data[start + len(length_text) + 1 : end - 1].partition(b"=")
        if not equals or end <= start:
            raise BadArchiveError("an extended tar header is damaged")
        fields[key] = value
        start = end
    return fields


def _data_offset(source: Source, block: bytes, offset: int) -> int:
    """Return where a member's data starts. GNU's list of holes may take further blocks."""
    offset += BLOCK
    has_more = block[156:157] == b"S" and block[482]
    limit = offset + MAX_EXTENDED_HEADER
    while has_more and offset < limit:
        has_more = any(source.read_at(offset + 504, 1))
        offset += BLOCK
    return offset


def _member(block: bytes, extended: dict[bytes, bytes], offset: int) -> TarHeader:
    name = block[:100].partition(b"\0")[0]
    if block[345] and block[257:263] == b"ustar\0":
        name = block[345:500].partition(b"\0")[0] + b"/" + name
    target = block[157:257].partition(b"\0")[0]
    size = _number(block[124:136])
    flag = block[156:157]
    kind = _KINDS.get(flag, MemberKind.OTHER)

    if extended:
        name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or name
        target = extended.get(b"linkpath") or target
        if extended.get(b"size"):
            size = _number(extended[b"size"], base=10)
        if any(key.startswith(b"GNU.sparse.") for key in extended):
            kind = MemberKind.SPARSE_FILE
        if max(len(name), len(target)) > MAX_NAME_LENGTH:
            raise BadArchiveError(f"a member's name is longer than {MAX_NAME_LENGTH} bytes")
    if flag in _TYPES_WITHOUT_DATA:
        size = 0
    if kind is MemberKind.FILE and name.endswith(b"/"):  # the oldest format has no type for folders
        kind = MemberKind.FOLDER
    return TarHeader(_text(name), kind, _text(target), offset, size)


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")
