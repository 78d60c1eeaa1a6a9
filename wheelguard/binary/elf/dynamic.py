"""The dynamic segment: its tags, its strings and its version tables."""

from __future__ import annotations

import os
from collections.abc import Iterator

from elftools.elf.constants import VER_FLAGS
from elftools.elf.enums import ENUM_D_TAG_COMMON

from wheelguard.binary.elf.image import ElfError, Image, Record, check_limit
from wheelguard.host import limits

_TAG_NAMES = {number: name for name, number in ENUM_D_TAG_COMMON.items()}


class Dynamic:
    """The dynamic tags of one object, by names such as ``DT_NEEDED``."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._entries = list(_read_entries(image))
        self.tags = dict(self._entries)
        self.strings = b""
        if "DT_STRTAB" in self.tags:
            size = self.tags.get("DT_STRSZ", 0)
            self.strings = image.slice(self.offset("DT_STRTAB"), size, "the string table")

    def offset(self, tag: str) -> int:
        """Return the file offset of the table that a tag points to."""
        return self.image.offset_of(self.tags[tag], tag)

    def string(self, at: int, max_length: int = limits.MAX_NAME_LENGTH) -> str:
        """Return the entry at an offset of the string table."""
        end = self.strings.find(b"\0", at) if at < len(self.strings) else -1
        if end < 0:
            raise ElfError("a name lies outside the string table")
        check_limit(max_length, end - at, "bytes in one name")
        return os.fsdecode(self.strings[at:end])

    def strings_of(self, tag: str) -> tuple[str, ...]:
        """Return the string of each entry with this tag."""
        return tuple(self.string(value) for key, value in self._entries if key == tag)

    def folders(self, tag: str) -> tuple[str, ...]:
        """Return the folders of a search path. If the tag is repeated, its last entry is used."""
        path = self.string(self.tags[tag], limits.MAX_SEARCH_PATH) if tag in self.tags else ""
        check_limit(limits.MAX_SEARCH_FOLDERS, path.count(":") + 1, "folders in its search path")
        return tuple(path.split(":")) if path else ()

    def defined_versions(self) -> dict[int, str]:
        """Return the symbol versions that the object defines, by index."""
        if "DT_VERDEF" not in self.tags:
            return {}
        versions = {}
        for at, version in self._linked_list("Elf_Verdef", "vd_next", self.offset("DT_VERDEF")):
            if not version.vd_flags & VER_FLAGS.VER_FLG_BASE:
                [name] = self.image.records("Elf_Verdaux", at + version.vd_aux, 1, "a version")
                versions[version.vd_ndx] = self.string(name.vda_name)
        return versions

    def needed_versions(self) -> dict[int, tuple[str, str, bool]]:
        """Return the file, name and weak flag of each needed symbol version, by index."""
        if "DT_VERNEED" not in self.tags:
            return {}
        versions = {}
        for at, library in self._linked_list("Elf_Verneed", "vn_next", self.offset("DT_VERNEED")):
            file = self.string(library.vn_file)
            for _, version in self._linked_list("Elf_Vernaux", "vna_next", at + library.vn_aux):
                if version.vna_other in versions:
                    raise ElfError("two needed versions have the same index")
                is_weak = bool(version.vna_flags & VER_FLAGS.VER_FLG_WEAK)
                versions[version.vna_other] = file, self.string(version.vna_name), is_weak
            check_limit(limits.MAX_VERSIONS, len(versions), "symbol versions")
        return versions

    def _linked_list(self, struct: str, link: str, at: int) -> Iterator[tuple[int, Record]]:
        """Yield each record with its offset. The field ``link`` is the distance to the next."""
        for _ in range(limits.MAX_VERSIONS):
            [record] = self.image.records(struct, at, 1, "a version table")
            yield at, record
            if not record[link]:
                return
            at += record[link]
        raise ElfError(f"the file has more than {limits.MAX_VERSIONS:,} symbol versions")


def _read_entries(image: Image) -> Iterator[tuple[str, int]]:
    """Yield each tag with its value. As in glibc, the last dynamic segment is used."""
    segments = image.segments("PT_DYNAMIC")
    if not segments or not segments[-1].p_filesz:  # debug information keeps only the header
        return
    what, count = "the dynamic segment", segments[-1].p_filesz // image.size_of("Elf_Dyn")
    at = image.offset_of(segments[-1].p_vaddr, what)
    entries = image.array(f"u{image.bits // 8}", at, 2 * count, what).reshape(count, 2)
    for number, (tag, value) in enumerate(entries[: limits.MAX_TAGS + 1].tolist(), 1):
        if _TAG_NAMES.get(tag) == "DT_NULL":
            return
        check_limit(limits.MAX_TAGS, number, "dynamic tags")
        yield _TAG_NAMES.get(tag, ""), value
