"""The dynamic segment: its tags, its strings and its version tables."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple, get_args

from elftools.elf.constants import VER_FLAGS
from elftools.elf.enums import ENUM_D_TAG_COMMON

from wheelguard.binary.elf.image import ElfError, Image, check_count
from wheelguard.host import limits

#: The dynamic tags that wheelguard reads. Entries with other tags are skipped.
DynamicTag = Literal[
    "DT_FLAGS",
    "DT_GNU_HASH",
    "DT_HASH",
    "DT_INIT_ARRAY",
    "DT_INIT_ARRAYSZ",
    "DT_JMPREL",
    "DT_NEEDED",
    "DT_PLTREL",
    "DT_PLTRELSZ",
    "DT_REL",
    "DT_RELA",
    "DT_RELASZ",
    "DT_RELSZ",
    "DT_RPATH",
    "DT_RUNPATH",
    "DT_SONAME",
    "DT_STRSZ",
    "DT_STRTAB",
    "DT_SYMBOLIC",
    "DT_SYMTAB",
    "DT_VERDEF",
    "DT_VERNEED",
    "DT_VERSYM",
]
_TAGS_BY_NUMBER: dict[int, DynamicTag] = {
    ENUM_D_TAG_COMMON[tag]: tag for tag in get_args(DynamicTag)
}
_DT_NULL = ENUM_D_TAG_COMMON["DT_NULL"]


class NeededVersion(NamedTuple):
    """A symbol version that an object needs from another object."""

    #: The soname of the object that must define the version.
    file: str
    name: str
    #: The object loads even if the version is missing.
    is_weak: bool


class Dynamic:
    """The dynamic segment of one object."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._entries = _read_entries(image)
        #: The value of each tag. If a tag is repeated, its last entry counts, as in glibc.
        self.tags = dict(self._entries)
        self.strings = b""
        if "DT_STRTAB" in self.tags:
            size = self.tags.get("DT_STRSZ", 0)
            self.strings = image.slice(self.offset("DT_STRTAB"), size, "the string table")

    def offset(self, tag: DynamicTag) -> int:
        """Return the file offset of the table that a tag points to."""
        return self.image.offset_of(self.tags[tag], what=tag)

    def string(self, start: int, max_length: int = limits.MAX_NAME_LENGTH) -> str:
        """Return the entry at an offset of the string table."""
        end = self.strings.find(b"\0", start)
        if end < 0:
            raise ElfError("a name lies outside the string table")
        check_count(end - start, max_length, "bytes in one name")
        return os.fsdecode(self.strings[start:end])

    def strings_of(self, wanted: DynamicTag) -> tuple[str, ...]:
        """Return the string of each entry that has a tag."""
        return tuple(self.string(value) for tag, value in self._entries if tag == wanted)

    def folders(self, tag: DynamicTag) -> tuple[str, ...]:
        """Return the folders of a search path."""
        if tag not in self.tags:
            return ()
        path = self.string(self.tags[tag], max_length=limits.MAX_SEARCH_PATH)
        if not path:
            return ()
        folders = tuple(path.split(":"))
        check_count(len(folders), limits.MAX_SEARCH_FOLDERS, "folders in its search path")
        return folders

    def defined_versions(self) -> dict[int, str]:
        """Return the symbol versions that the object defines, by index."""
        if "DT_VERDEF" not in self.tags:
            return {}
        versions = {}
        layouts = self.image.layouts
        for offset, fields in self._linked_list(layouts.defined_version, self.offset("DT_VERDEF")):
            flags, index, distance_to_name = fields
            if flags & VER_FLAGS.VER_FLG_BASE:  # this entry names the file itself
                continue
            [name] = self.image.record(layouts.version_name, offset + distance_to_name, "a version")
            versions[index] = self.string(name)
        return versions

    def needed_versions(self) -> dict[int, NeededVersion]:
        """Return the symbol versions that the object needs, by index."""
        if "DT_VERNEED" not in self.tags:
            return {}
        versions = {}
        layouts = self.image.layouts
        for offset, fields in self._linked_list(layouts.needed_file, self.offset("DT_VERNEED")):
            file_name, distance_to_versions = fields
            file = self.string(file_name)
            first_version = offset + distance_to_versions
            for _, (flags, index, name) in self._linked_list(layouts.needed_version, first_version):
                if index in versions:
                    raise ElfError("two needed versions have the same index")
                versions[index] = NeededVersion(
                    file=file,
                    name=self.string(name),
                    is_weak=bool(flags & VER_FLAGS.VER_FLG_WEAK),
                )
            check_count(len(versions), limits.MAX_VERSIONS, "symbol versions")
        return versions

    def _linked_list(self, layout: struct.Struct, offset: int) -> Iterator[tuple[int, list[int]]]:
        """Yield each record's offset and fields, except the last: the distance to the next one."""
        for _ in range(limits.MAX_VERSIONS):
            *fields, distance = self.image.record(layout, offset, "a version table")
            yield offset, fields
            if not distance:
                return
            offset += distance
        raise ElfError(f"the file has more than {limits.MAX_VERSIONS:,} symbol versions")


def _read_entries(image: Image) -> list[tuple[DynamicTag, int]]:
    """Return each known tag with its value, in the order of the file."""
    segments = image.segments("PT_DYNAMIC")
    if not segments:
        return []
    segment = segments[-1]  # glibc uses the last one too
    if not segment.p_filesz:  # a file of debug information keeps only the segment's header
        return []

    what = "the dynamic segment"
    count = segment.p_filesz // (2 * image.word_size)  # an entry is a tag and a value
    offset = image.offset_of(segment.p_vaddr, what)
    table = image.words(offset, 2 * count, what).reshape(count, 2)

    entries = []
    # One more row than the limit is read, because that row may be the end mark.
    for position, (number, value) in enumerate(table[: limits.MAX_TAGS + 1].tolist(), start=1):
        if number == _DT_NULL:
            break
        check_count(position, limits.MAX_TAGS, "dynamic tags")
        if number in _TAGS_BY_NUMBER:
            entries.append((_TAGS_BY_NUMBER[number], value))
    return entries
