"""Find the Rust crates that were compiled into a native file."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import quote

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.binary.native_file import Ranges
from wheelguard.host import limits

#: A file that lacks these texts has no path into Cargo's folder of downloaded crates.
PATH_MARKS = ("/registry/src/", "\\registry\\src\\")

_NAME = r"[A-Za-z][\w-]{0,63}?"
_VERSION = r"\d{1,9}\.\d{1,9}\.\d{1,9}(?:[-+][\w.+-]{1,100})?"
#: Rust keeps the path of each source file that can panic.
_PATH = rf"[\w.-]{{1,100}}-[0-9a-f]{{16}}[/\\]({_NAME})-({_VERSION})[/\\]"
_CRATE = re.compile(f"{_NAME} {_VERSION}", re.ASCII)

#: The section in which cargo-auditable keeps its list of crates, as compressed JSON.
_AUDIT_SECTION = b".dep-v0"
_MAX_AUDIT_SIZE = 8 * limits.MB
_MAX_CRATES = 5000


class Crate(NamedTuple):
    """One release of a crate."""

    name: str
    version: str

    @property
    def purl(self) -> str:
        """The crate's package URL."""
        return f"pkg:cargo/{self.name}@{quote(self.version)}"


def read_crates(image: MemoryImage, constants: Ranges, marks: Iterable[str]) -> tuple[Crate, ...]:
    """Return the crates that cargo-auditable has recorded, and those in paths with these marks."""
    crates = _audited_crates(image)
    for mark in marks:
        crates |= _crates_in_paths(image, constants, mark)
    return tuple(sorted(crates)[:_MAX_CRATES])


def _crates_in_paths(image: MemoryImage, constants: Ranges, mark: str) -> set[Crate]:
    # The pattern starts with a fixed text, because only then is the search fast.
    pattern = re.compile((re.escape(mark) + _PATH).encode())
    matches = set()
    for start, end in constants:
        matches.update(pattern.findall(image.data, start, end))
    return {Crate(name.decode(), version.decode()) for name, version in matches}


def _audited_crates(image: MemoryImage) -> set[Crate]:
    """Return the crates that cargo-auditable has recorded as parts of the file."""
    crates = set()
    for package in _audited_packages(image):
        if not isinstance(package, dict):
            continue
        if package.get("kind") == "build":  # the crate only ran during the build
            continue
        if package.get("source") == "local":  # the crate is the project's own code
            continue
        name = package.get("name")
        version = package.get("version")
        if isinstance(name, str) and _CRATE.fullmatch(f"{name} {version}"):
            crates.add(Crate(name, str(version)))
    return crates


def _audited_packages(image: MemoryImage) -> list[Any]:
    """Return the entries of cargo-auditable's list. A missing or damaged list has none."""
    section = next((section for section in image.sections if section.name == _AUDIT_SECTION), None)
    if section is None or section.size > _MAX_AUDIT_SIZE:
        return []
    compressed = image.data[section.offset : section.end]
    try:
        text = zlib.decompressobj().decompress(compressed, max_length=_MAX_AUDIT_SIZE)
        return list(json.loads(text)["packages"])
    except (zlib.error, ValueError, RecursionError, KeyError, TypeError):
        return []
