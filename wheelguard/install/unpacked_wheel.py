"""Tell apart the wheels that uv has unpacked into one scratch environment.

uv corrects each ``RECORD`` as it unpacks, so a ``RECORD`` here lists just the files of its wheel.
"""

from __future__ import annotations

import csv
import hashlib
import json
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.binary.native_file import Buffer
from wheelguard.environment import layout
from wheelguard.environment.fetched_files import WheelContents
from wheelguard.environment.file_access import HOST_FILES
from wheelguard.host import paths

#: The files of the metadata that uv writes, and that differ from one install to the next.
_CHANGING_METADATA = ("RECORD", "uv_cache.json")
#: In ``direct_url.json``, all of a server's URL that follows the scheme.
_REMOTE_LOCATION = re.compile(rb'"url":\s*"(?!file:)\w+:(?P<location>(?:[^"\\]|\\.)*)"')


@dataclass(frozen=True, eq=False)
class UnpackedWheel(WheelContents):
    """A wheel whose files are in a scratch environment."""

    name: str
    version: str
    environment: str
    #: The path of the ``.dist-info`` folder inside the environment.
    metadata_folder: str
    sizes: Mapping[str, int]
    #: The hash of each file, as the ``RECORD`` has it. It may be empty.
    listed_hashes: Mapping[str, str]
    key: str = ""

    def read(self, file: str, size: int | None = None) -> bytes:
        if file == self._url_file:
            return _with_url_hidden(HOST_FILES.read(f"{self.environment}/{file}"))[:size]
        return HOST_FILES.read(f"{self.environment}/{file}", size)

    def map(self, file: str) -> Buffer:
        if file == self._url_file:
            return self.read(file)
        return HOST_FILES.map(f"{self.environment}/{file}")

    @property
    def _url_file(self) -> str:
        return f"{self.metadata_folder}/direct_url.json"

    def url(self) -> str | None:
        """Return the wheel's URL if a requirement has named the file, and not only a release."""
        if self._url_file not in self.sizes:
            return None
        return str(json.loads(HOST_FILES.read(f"{self.environment}/{self._url_file}"))["url"])

    def content_hash(self) -> str:
        """Hash all the files, for a wheel whose own hash is not known."""
        changing = {f"{self.metadata_folder}/{name}" for name in _CHANGING_METADATA}
        digest = hashlib.sha256()
        for file in sorted(self.sizes):
            digest.update(os.fsencode(f"{file}\0"))
            if file not in changing:
                digest.update(hashlib.sha256(self.map(file)).digest())
        return digest.hexdigest()


def _with_url_hidden(direct_url: bytes) -> bytes:
    """Cross out a server's URL, whose path or query may hold a token that no cache should get.

    A scan only asks whether there is a URL. The size stays that which the ``RECORD`` has.
    """
    match = _REMOTE_LOCATION.search(direct_url)
    if match is None:
        return direct_url
    start, end = match.span("location")
    return direct_url[:start] + re.sub(rb"[^/]", b"x", match["location"]) + direct_url[end:]


def unpacked_wheels(environment: Path) -> list[UnpackedWheel]:
    """Return the wheels in a scratch environment, in the order of their names."""
    site_packages = layout.site_packages(environment)
    records = sorted(site_packages.glob("*.dist-info/RECORD"))
    wheels = [_read_record(record, paths.real(environment)) for record in records]

    # A wheel may install the metadata of another distribution among its own files.
    foreign_records: set[str] = set()
    for wheel in wheels:
        listed = {file for file in wheel.sizes if file.endswith(".dist-info/RECORD")}
        foreign_records.update(listed - {f"{wheel.metadata_folder}/RECORD"})
    own = [wheel for wheel in wheels if f"{wheel.metadata_folder}/RECORD" not in foreign_records]
    return sorted(own, key=lambda wheel: wheel.name)


def _read_record(record: Path, environment: str) -> UnpackedWheel:
    metadata_folder = paths.real(record.parent).removeprefix(f"{environment}/")
    site_packages = posixpath.dirname(metadata_folder)
    sizes = {}
    listed_hashes = {}
    with record.open(encoding="utf-8", errors="surrogateescape", newline="") as lines:
        for row in csv.reader(lines):
            if not row:
                continue
            file = f"{site_packages}/{paths.slashed(row[0])}"
            if "./" in file:  # a script or a file of data. Its folder may be the link lib64.
                folder, name = posixpath.split(f"{environment}/{file}")
                file = f"{paths.real(folder)}/{name}".removeprefix(f"{environment}/")
            if HOST_FILES.is_file(f"{environment}/{file}"):
                sizes[file] = HOST_FILES.size(f"{environment}/{file}")
                listed_hashes[file] = row[1] if len(row) > 1 else ""

    name, _, version = record.parent.stem.rpartition("-")
    return UnpackedWheel(
        name=canonicalize_name(name),
        version=version,
        environment=environment,
        metadata_folder=metadata_folder,
        sizes=sizes,
        listed_hashes=listed_hashes,
    )


def overwritten(wheels: Iterable[UnpackedWheel]) -> set[str]:
    """Name the wheels that have a file at the same path as another wheel, with other contents."""
    copies: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for wheel in wheels:
        for file, listed_hash in wheel.listed_hashes.items():
            # By default, the disks of Windows and macOS do not tell upper case from lower case.
            copies[file.lower()].append((wheel.name, listed_hash))

    names: set[str] = set()
    for same_path in copies.values():
        if len(same_path) == 1:
            continue
        owners = {name for name, _ in same_path}
        hashes = {listed_hash for _, listed_hash in same_path}
        if len(owners) > 1 and (len(hashes) > 1 or "" in hashes):
            names.update(owners)
    return names
