"""The dynamic segment: its tags, its strings and its version tables."""

from __future__ import annotations

import enum
import os
from collections.abc import Iterator

from wheelguard.elf.image import PT_DYNAMIC, ElfError, Image


class Tag(enum.IntEnum):
    """The ``DT_*`` tags that matter here."""

    NEEDED = 1
    PLTRELSZ = 2
    HASH = 4
    STRTAB = 5
    SYMTAB = 6
    RELA = 7
    RELASZ = 8
    STRSZ = 10
    SONAME = 14
    RPATH = 15
    SYMBOLIC = 16
    REL = 17
    RELSZ = 18
    PLTREL = 20
    JMPREL = 23
    INIT_ARRAY = 25
    INIT_ARRAYSZ = 27
    RUNPATH = 29
    FLAGS = 30
    GNU_HASH = 0x6FFFFEF5
    VERSYM = 0x6FFFFFF0
    VERDEF = 0x6FFFFFFC
    VERNEED = 0x6FFFFFFE


VER_FLG_BASE, VER_FLG_WEAK = 1, 2
_MOST_VERSIONS = 0x8000  # a version index has 15 bits


class Dynamic:
    """The tags of one object. A file with no dynamic segment has none."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._entries: list[list[int]] = []
        for segment in image.of_type(PT_DYNAMIC)[-1:]:
            if not segment.file_size:  # a file of debug information keeps only the header
                break
            what, word = "the dynamic segment", image.bits // 8
            at = image.offset_of(segment.address, what)
            pairs = image.array(f"u{word}", at, segment.file_size // word // 2 * 2, what)
            ends = (pairs[::2] == 0).nonzero()[0]
            self._entries = pairs.reshape(-1, 2)[: ends[0] if len(ends) else None].tolist()
        self.tags = {entry[0]: entry[1] for entry in self._entries}
        self.strings = b""
        if Tag.STRTAB in self.tags:
            size = self.tags.get(Tag.STRSZ, 0)
            self.strings = image.slice(self.offset(Tag.STRTAB), size, "the string table")

    def offset(self, tag: Tag) -> int:
        """The file offset of the table that a tag points to."""
        return self.image.offset_of(self.tags[tag], f"DT_{tag.name}")

    def string(self, at: int) -> str:
        """An entry of the string table."""
        end = self.strings.find(b"\0", at) if at < len(self.strings) else -1
        if end < 0:
            raise ElfError("a name lies outside the string table")
        return os.fsdecode(self.strings[at:end])

    def strings_of(self, tag: Tag) -> tuple[str, ...]:
        """The value of each entry with this tag, as a string."""
        return tuple(self.string(value) for key, value in self._entries if key == tag)

    def defined_versions(self) -> dict[int, str]:
        """The versions that the object defines, by index."""
        if Tag.VERDEF not in self.tags:
            return {}
        versions = {}
        for at, (_, flags, index, _, _, aux, _) in self._chain("HHHHIII", self.offset(Tag.VERDEF)):
            if not flags & VER_FLG_BASE:
                versions[index] = self.string(self.image.unpack("I", at + aux, "a version")[0])
        return versions

    def needed_versions(self) -> dict[int, tuple[str, str, bool]]:
        """The versions that the object needs, by index: the file, the name, and if it is weak."""
        if Tag.VERNEED not in self.tags:
            return {}
        versions = {}
        for at, (_, _, file, aux, _) in self._chain("HHIII", self.offset(Tag.VERNEED)):
            for _, (_, flags, index, name, _) in self._chain("IHHII", at + aux):
                if index in versions:
                    raise ElfError("two needed versions have one index")
                versions[index] = self.string(file), self.string(name), bool(flags & VER_FLG_WEAK)
        return versions

    def _chain(self, layout: str, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Follow a list of records whose last field is the distance to the next."""
        for _ in range(_MOST_VERSIONS):
            record = self.image.unpack(layout, at, "a version table")
            yield at, record
            if not record[-1]:
                return
            at += record[-1]
        raise ElfError("a version table has no end")
