"""Read what an installed distribution claims to own.

:mod:`wheelguard.environment.file_owners` compares that with what is really on disk.
"""

from __future__ import annotations

import csv
import email
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from email.message import Message
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.environment.file_access import HOST_FILES, FileAccess
from wheelguard.host import paths
from wheelguard.text.escapes import one_line

#: Maps each listed file to its hash and its size, as a ``RECORD`` spells them. Both may be empty.
#: These are plain tuples because a site has one for every file, and named ones are slower to make.
ListedFiles = dict[str, tuple[str, str]]

_PLATFORM_TAGS = re.compile(r"Tag: \S+-(\S+)")


@dataclass(frozen=True, eq=False)
class InstalledMetadata:
    """What one ``.dist-info`` or ``.egg-info`` says."""

    name: str
    version: str
    #: For each top-level file or folder, the files that are listed there, if there is a list.
    tops: dict[str, ListedFiles]
    requirements: tuple[str, ...] = ()
    platforms: frozenset[str] = frozenset()
    #: For an editable install, the top-level names to look for outside site-packages.
    editable_names: tuple[str, ...] = ()
    #: The file or folder that the distribution was installed from, if that was no index.
    origin: str = ""
    #: The name of the metadata's own folder.
    info: str = ""
    #: The distribution that has the files, if this is only a second name for it.
    alias_of: str | None = None
    #: False if the name comes from a folder or from conda.
    is_on_indexes: bool = True

    @property
    def lists_files(self) -> bool:
        """Whether the metadata lists files, and not only top-level names."""
        return any(self.tops.values())


@dataclass(frozen=True)
class _MetadataFolder:
    """A ``.dist-info`` or an ``.egg-info``."""

    path: Path
    access: FileAccess

    def read_text(self, name: str) -> str:
        """Return the text of one of the folder's files. It is empty if there is no such file."""
        try:
            data = self.access.read(paths.slashed(self.path / name))
        except (FileNotFoundError, PermissionError):
            return ""
        return data.decode().replace("\r\n", "\n")


class TopEntries:
    """The files and folders beside the metadata, for a distribution that lists no files."""

    def __init__(self, entries: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for entry in entries:
            if "-info" not in entry:
                self._by_stem[entry.partition(".")[0].lower()].append(entry)

    def with_names(self, names: Iterable[str]) -> list[str]:
        """Return the entries that have one of some names, apart from suffix and case."""
        entries: set[str] = set()
        for name in names:
            entries.update(self._by_stem.get(name.lower(), ()))
        return sorted(entries)


def read_metadata(
    info: Path, access: FileAccess = HOST_FILES, beside: TopEntries | None = None
) -> InstalledMetadata:
    """Read a distribution's metadata. Raises ``OSError``, ``ValueError`` or ``csv.Error``.

    A caller that reads all metadata of a folder passes ``beside``, so that it is listed only once.
    """
    reader = _MetadataFolder(info, access)
    headers = _read_headers(reader)
    name = canonicalize_name(one_line(headers["Name"]))
    top_names = _read_top_names(reader, name)

    tops = group_by_top(_read_file_list(reader, info))
    tops.pop(info.name, None)
    if not tops:
        beside = beside or TopEntries(access.names_in(paths.slashed(info.parent)))
        tops = {top: {} for top in beside.with_names(top_names)}

    is_egg = info.suffix == ".egg-info"
    requirements = _egg_requirements(reader) if is_egg else headers.get_all("Requires-Dist")
    direct_url = json.loads(reader.read_text("direct_url.json") or "{}")
    is_editable = direct_url.get("dir_info", {}).get("editable", False)

    return InstalledMetadata(
        name=name,
        version=one_line(headers.get("Version", "unknown")),
        tops=tops,
        requirements=tuple(requirements or ()),
        platforms=_read_platforms(reader),
        editable_names=tuple(top_names) if is_editable else (),
        origin=paths.of_url(direct_url.get("url", "")),
        info=info.name,
    )


def _read_headers(reader: _MetadataFolder) -> Message:
    # The empty name reads an .egg-info that is a file, as distutils writes it.
    for file in ("METADATA", "PKG-INFO", ""):
        text = reader.read_text(file)
        if text:
            break
    else:
        raise ValueError("the distribution has no METADATA file")

    header_text, _, _description = text.partition("\n\n")  # a description is slow to parse
    headers = email.message_from_string(header_text)
    if "Name" not in headers:
        raise ValueError("the metadata has no name")
    return headers


def _egg_requirements(reader: _MetadataFolder) -> list[str] | None:
    """Return an egg's requirements. They may be in requires.txt, which has a format of its own."""
    from importlib.metadata import PathDistribution  # slow to import

    class Egg(PathDistribution):
        def read_text(self, filename: str | os.PathLike[str]) -> str:
            return reader.read_text(os.fspath(filename))

    return Egg(reader.path).requires


def _read_top_names(reader: _MetadataFolder, name: str) -> list[str]:
    """Return the declared top-level modules, or else a guess from the distribution's name."""
    text = reader.read_text("top_level.txt") or name.replace("-", "_")
    return text.split()


def _read_file_list(reader: _MetadataFolder, info: Path) -> list[list[str]]:
    """Return a row for each installed file, in the form of a ``RECORD``."""
    record = reader.read_text("RECORD")
    if record:
        return list(csv.reader(record.splitlines()))
    # The paths in an egg's list are relative to the .egg-info folder.
    egg_list = reader.read_text("installed-files.txt")
    return [[paths.normal(f"{info.name}/{line}")] for line in egg_list.splitlines()]


def _read_platforms(reader: _MetadataFolder) -> frozenset[str]:
    platforms = set()
    for tags in _PLATFORM_TAGS.findall(reader.read_text("WHEEL")):
        platforms.update(tags.split("."))
    return frozenset(platforms)


def group_by_top(rows: Iterable[Sequence[str]]) -> dict[str, ListedFiles]:
    """Group rows of a path, and perhaps a hash and a size, by the first part of the path."""
    tops: dict[str, ListedFiles] = defaultdict(dict)
    for row in rows:
        if not row or row[0].endswith((".pyc", "/")):
            continue
        file = paths.slashed(row[0]).removeprefix("./")
        top = file.partition("/")[0]
        if len(row) >= 3:
            tops[top][file] = (row[1], row[2])
        else:
            tops[top][file] = ("", "")
    return dict(tops)
