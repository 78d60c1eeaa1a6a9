"""Tell whether a distribution's licence files or metadata name a bundled library."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.site import Site
from wheelguard.inventory.signature import signatures
from wheelguard.model import Library
from wheelguard.text import toml

_NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice|credits|legal|(third|3rd).?party.*\.")
_PROSE = re.compile(r".*\.(txt|md|rst|html?)")
_CODE = (".py", ".pyi", ".pyc", ".pyx", ".pxd", ".h", ".hpp", ".c", ".cc", ".cpp", ".js", ".a")
#: The files of a ``.dist-info`` that tools write. They list files and packages, but no terms.
_GENERATED = re.compile(
    r"RECORD.*|WHEEL|top_level\.txt|entry_points\.txt|direct_url\.json|sboms/.*"
)
_MOST_FILES, _MOST_BYTES = 2000, 32 << 20
#: Makes letters lower case, and all but letters, digits and ``+`` a space.
_WORDS = bytes(
    ord(char.lower() if char.isascii() and (char.isalnum() or char == "+") else " ")
    for char in map(chr, range(256))
)


class Notices:
    """The licence texts of one distribution. They are read when the first name is looked up."""

    def __init__(self, dist: Dist, site: Site) -> None:
        self._dist, self._site = dist, site
        self._is_complete = bool(dist.metadata_folder)
        self._found: dict[tuple[str, bool], bool] = {}

    def name(self, library: Library) -> bool | None:
        """Tell whether the texts name a library. None if that is no question, or cannot be told."""
        if library.name not in signatures():  # it may be the project's own, or have another name
            return None
        names = set(_names(library))
        # Only licence files count for these: a description that says "reads PNG" names no libpng.
        short = {name[3:] for name in names if re.fullmatch(r"lib\w{3}.*", name)}
        in_notices = (self._has(name, False) for name in names | short)
        if any(in_notices) or any(self._has(name, True) for name in names):
            return True
        return False if self._is_complete else None

    def _has(self, name: str, in_description: bool) -> bool:
        if (name, in_description) not in self._found:
            text = self._texts[in_description]
            self._found[name, in_description] = _pattern(name).search(text) is not None
        return self._found[name, in_description]

    @cached_property
    def _texts(self) -> tuple[bytes, bytes]:
        """The words of the licence files with their paths, and the words of METADATA."""
        notices, metadata, left = [], b"", _MOST_BYTES
        paths = dict(self._paths())
        for path, label in list(paths.items())[:_MOST_FILES]:
            content = None
            if (size := self._site.size(path)) <= left:
                left -= size
                with contextlib.suppress(OSError):
                    content = self._site.read_start(path, size)
            self._is_complete &= content is not None and len(paths) <= _MOST_FILES
            content = (content or b"").replace(b"\0", b"")  # what is left of UTF-16 is ASCII
            if label in ("METADATA", "PKG-INFO"):
                metadata = content
                notices += re.findall(rb"(?m)^License[\w-]*:.*(?:\n[ \t].*)*", content)
            else:
                notices += [label.encode(errors="ignore"), content]
        return b" %s " % b" ".join(notices).translate(_WORDS), b" %s " % metadata.translate(_WORDS)

    def _paths(self) -> Iterator[tuple[str, str]]:
        dist, site = self._dist, self._site
        folder = f"{dist.metadata_folder}/"
        inside = (dist.place(file) for file in dist.files if "-info/" in file)
        for path in (*site.metadata_files(dist, "."), *inside):
            label = path.removeprefix(folder).removeprefix("./")
            if path.startswith(folder) and not _GENERATED.fullmatch(label):
                yield site.resolve(path), label
        for file in dist.files:
            if not file.endswith(_CODE) and "-info/" not in file and _is_notice(file.lower()):
                yield site.path(dist, file), file


def _is_notice(file: str) -> bool:
    folder, _, name = file.rpartition("/")
    is_text = "." not in name or _PROSE.fullmatch(name) is not None
    in_folder = is_text and ("licens" in folder or "licenc" in folder)
    is_code = is_native(name, "windows") or is_native(name, "macos")  # the latter includes .so
    return (in_folder or _NOTICE.search(name) is not None) and not is_code


def _names(library: Library) -> Iterator[str]:
    """Yield the names under which a library may be listed, in lower case."""
    signature = signatures()[library.name]
    names = [*signature.packages, *(file.removesuffix("*") for file in signature.files)]
    for name in (signature.name, signature.family.name):
        names += [name, *_aliases().get(name, ())]
    return (name.lower() for name in names)


@functools.cache
def _pattern(name: str) -> re.Pattern[bytes]:
    """Match a name as a word, however it is divided, and with any number after it."""
    words = name.encode(errors="ignore").translate(_WORDS)
    first, *rest = map(re.escape, re.findall(rb"[a-z+]+|\d+", words) or [b"\0"])
    # The pattern starts with a fixed text, because only then is the search fast.
    start = rb"%s(?:(?<= %s)|(?<= lib%s))" % (first, first, first)
    return re.compile(b" *".join([start, *rest]) + rb"(?![a-z+])")


@functools.cache
def _aliases() -> dict[str, list[str]]:
    return toml.load(Path(__file__).with_suffix(".toml"))
