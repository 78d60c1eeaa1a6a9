"""Tell whether a distribution's licence files or metadata name a bundled library."""

from __future__ import annotations

import functools
import re
import string
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.site import Site
from wheelguard.host import limits
from wheelguard.inventory.signature import Signature, signatures
from wheelguard.model import Library
from wheelguard.text import toml

_MAX_FILES = 2000
_MAX_TOTAL_SIZE = 32 * limits.MB

_NOTICE_NAME = re.compile(
    r"licen[cs]e|copying|copyright|notice|credits|legal|(third|3rd).?party.*\."
)
_TEXT_NAME = re.compile(r".*\.(txt|md|rst|html?)")
_CODE_SUFFIXES = (
    ".py",
    ".pyi",
    ".pyc",
    ".pyx",
    ".pxd",
    ".h",
    ".hpp",
    ".c",
    ".cc",
    ".cpp",
    ".js",
    ".a",
)
#: The files of a ``.dist-info`` that tools write. They list files and packages, but no terms.
_GENERATED = re.compile(
    r"RECORD.*|WHEEL|top_level\.txt|entry_points\.txt|direct_url\.json|sboms/.*"
)
#: A field of the metadata such as ``License-Expression``, with its continuation lines.
_LICENSE_FIELD = re.compile(rb"^License[\w-]*:.*(?:\n[ \t].*)*", re.MULTILINE)
#: A name that is still distinct enough without its "lib".
_LONG_LIB_NAME = re.compile(r"lib\w{3}.*")

_WORD_BYTES = (string.ascii_letters + string.digits + "+").encode()
#: A table for ``bytes.translate``. Letters become lower case, and what divides words a space.
_TO_WORDS = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256)).lower()


class _SearchableText:
    """A text in which names are looked up as words."""

    def __init__(self, text: bytes) -> None:
        self._words = b" " + text.translate(_TO_WORDS) + b" "
        # The text may have many megabytes, and many files of a wheel may hold the same library.
        self._answers: dict[str, bool] = {}

    def has_name(self, name: str) -> bool:
        """Tell whether the text has a name."""
        if name not in self._answers:
            self._answers[name] = _name_pattern(name).search(self._words) is not None
        return self._answers[name]


@dataclass(frozen=True)
class _LicenseTexts:
    """What a distribution says about its licences."""

    #: The licence files with their paths, and the licence fields of the metadata.
    notices: _SearchableText
    #: All the metadata, with the project's description.
    metadata: _SearchableText
    #: Every file that may hold a notice was read.
    is_complete: bool


class LicenseNotices:
    """The licence texts of one distribution. They are read when the first name is looked up."""

    def __init__(self, dist: Dist, site: Site) -> None:
        self._dist = dist
        self._site = site

    def is_listed(self, library: Library) -> bool | None:
        """Tell whether the texts name a library. Return None if that cannot be told."""
        signature = signatures().get(library.name)
        # Such a library may be the project's own, or have another name.
        if signature is None or library.is_unknown:
            return None

        names = _names_of(signature)
        # These count only in licence files: a description that says "reads PNG" names no libpng.
        short_names = {name.removeprefix("lib") for name in names if _LONG_LIB_NAME.fullmatch(name)}
        if any(self._texts.notices.has_name(name) for name in names | short_names):
            return True
        if any(self._texts.metadata.has_name(name) for name in names):
            return True
        if not self._texts.is_complete:  # a file that was not read may name the library
            return None
        return False

    @functools.cached_property
    def _texts(self) -> _LicenseTexts:
        labels = self._labels_by_path()
        is_complete = bool(self._dist.metadata_folder) and len(labels) <= _MAX_FILES
        notices = []
        metadata = b""
        bytes_left = _MAX_TOTAL_SIZE
        for path, label in list(labels.items())[:_MAX_FILES]:
            content = None
            size = self._site.size(path)
            if size <= bytes_left:
                bytes_left -= size
                content = self._read(path, size)
            if content is None:
                # The file's name still counts, and may be enough to name a library.
                is_complete = False
                content = b""

            if label in ("METADATA", "PKG-INFO"):
                metadata = content
                notices += _LICENSE_FIELD.findall(content)
            else:
                notices += [label.encode(errors="ignore"), content]

        return _LicenseTexts(
            notices=_SearchableText(b" ".join(notices)),
            metadata=_SearchableText(metadata),
            is_complete=is_complete,
        )

    def _read(self, path: str, size: int) -> bytes | None:
        try:
            content = self._site.read_start(path, size)
        except OSError:
            return None
        return content.replace(b"\0", b"")  # what is left of UTF-16 is ASCII

    def _labels_by_path(self) -> dict[str, str]:
        """Return each file that may hold a notice, with its name inside the distribution."""
        dist = self._dist
        labels = {}

        folder = f"{dist.metadata_folder}/"
        recorded = [dist.place(file) for file in dist.files if "-info/" in file]
        for path in (*self._site.metadata_files(dist, "."), *recorded):
            label = path.removeprefix(folder).removeprefix("./")
            if path.startswith(folder) and not _GENERATED.fullmatch(label):
                labels[self._site.resolve(path)] = label

        for file in dist.files:
            if file.endswith(_CODE_SUFFIXES) or "-info/" in file:
                continue
            if _is_notice(file.lower()):
                labels[self._site.path(dist, file)] = file
        return labels


def _is_notice(file: str) -> bool:
    """Tell whether a path, in lower case, looks like that of a licence file."""
    folder, _, name = file.rpartition("/")
    # The names of native files for macOS include those for Linux.
    if is_native(name, "windows") or is_native(name, "macos"):
        return False
    if _NOTICE_NAME.search(name):
        return True
    # In a folder of licences, each text is named after its library.
    if "licens" in folder or "licenc" in folder:
        return "." not in name or _TEXT_NAME.fullmatch(name) is not None
    return False


def _names_of(signature: Signature) -> set[str]:
    """Return the names under which a library may be listed, in lower case."""
    names = set(signature.packages)
    names.update(file.removesuffix("*") for file in signature.files)
    for name in (signature.name, signature.family.name):
        names.add(name)
        names.update(_aliases().get(name, ()))
    return {name.lower() for name in names}


@functools.cache
def _name_pattern(name: str) -> re.Pattern[bytes]:
    """Return a pattern for a name as a word, however it is divided, with any number after it."""
    words = name.encode(errors="ignore").translate(_TO_WORDS)
    parts = [re.escape(part) for part in re.findall(rb"[a-z+]+|\d+", words)]
    if not parts:
        return re.compile(rb"(?!)")  # matches nothing
    first, *rest = parts
    # The pattern starts with a fixed text, because only then is the search fast. So the test that
    # a word starts there, perhaps with "lib", has to look behind.
    start = rb"%s(?:(?<= %s)|(?<= lib%s))" % (first, first, first)
    return re.compile(b" *".join([start, *rest]) + rb"(?![a-z+])")


@functools.cache
def _aliases() -> dict[str, list[str]]:
    return toml.load(Path(__file__).with_suffix(".toml"))
