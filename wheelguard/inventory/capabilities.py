"""Which decoders a build has, and the evidence. The knowledge is in ``capabilities.toml``."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.data_files import read_tables
from wheelguard.inventory.signature import signature_for_file, stem

_FILE = Path(__file__).with_name("capabilities.toml")

#: The functions that load a library at run time.
OPENERS = ("dlopen", "LoadLibraryA", "LoadLibraryW", "LoadLibraryExA", "LoadLibraryExW")

#: The C, C++ and Fortran runtimes, Python and zlib. None of them decodes images or video.
_RUNTIME = re.compile(
    r"ld-|ld64|libc\.musl-|libpython|lib(c|m|mvec|dl|rt|pthread|util|nsl|resolv|anl|crypt|atomic"
    r"|gcc_s|stdc\+\+|c\+\+|c\+\+abi|gomp|gfortran|quadmath|z|System|objc)$"
    r"|api-ms-win-|(vcruntime|msvc[pr]|vcomp|python)\d|(kernel32|ntdll|ucrtbase|msvcrt|zlib1)$"
)


@dataclass(frozen=True)
class Capability:
    """Whether one distribution has one decoder."""

    presence: Literal["present", "absent", "unknown"]
    #: One sentence that names the file and the fact.
    evidence: str


@dataclass(frozen=True)
class CapabilityInfo:
    """One kind of decoder. ``docs/dev/inventory.md`` describes each key."""

    name: str
    title: str
    publisher_advice: str
    user_advice: str
    machine_advice: Mapping[str, str] = field(default_factory=dict)
    libraries: tuple[str, ...] = ()
    symbols: tuple[str, ...] = ()
    decoders: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    denials: tuple[str, ...] = ()
    loads: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    proprietary: bool = False

    @property
    def texts(self) -> frozenset[str]:
        """Every string constant that is evidence for or against this decoder."""
        texts = {*self.denials, *self.loads, *self.hints}
        for decoder_texts in self.decoders.values():
            texts.update(decoder_texts)
        return frozenset(texts)


class _TextInFile(NamedTuple):
    """A text that is evidence, and the label of the file that holds it."""

    label: str
    text: str


@functools.cache
def known() -> dict[str, CapabilityInfo]:
    """Return every capability by name."""
    return {name: CapabilityInfo(name=name, **table) for name, table in read_tables(_FILE).items()}


def symbol_text(symbol: str) -> str:
    """Return the entry in a file's ``texts`` for a symbol that the file exports or imports."""
    return f"symbol:{symbol}"


def capabilities(files: Sequence[BinaryFile]) -> dict[str, Capability]:
    """Decide each known capability for the distribution that has these native files."""
    # The evidence names the first file that fits, so the order must not depend on the caller.
    files = sorted(files, key=lambda file: file.label)
    outside_code = _evidence_of_outside_code(files)
    return {name: _decide(info, files, outside_code) for name, info in known().items()}


def _decide(
    info: CapabilityInfo, files: Sequence[BinaryFile], outside_code: str | None
) -> Capability:
    """Decide one capability by the strongest evidence. The order of the tests is that strength."""
    if not files:
        return Capability("unknown", "there is no native file to read")

    evidence = _evidence_of_presence(info, files)
    if evidence:
        return Capability("present", evidence)

    # A denial in one file proves nothing while another file may load or hide the decoder.
    loaded = _find_text(files, info.loads)
    if loaded:
        evidence = f"{loaded.label} names {_quoted(loaded.text)}, and may load it at run time"
        return Capability("unknown", evidence)
    for file in files:
        if file.native.packed:
            return Capability("unknown", f"{file.label} is packed, so its code cannot be read")

    denial = _find_text(files, info.denials)
    if denial:
        return Capability("absent", f"{denial.label} holds the text {_quoted(denial.text)}")

    # Only one library provides a proprietary decoder. Other formats may have unknown decoders.
    if not info.proprietary:
        hint = _find_text(files, info.hints)
        if hint:
            evidence = f"{hint.label} mentions {info.title}, but no known decoder"
            return Capability("unknown", evidence)
        if outside_code:
            return Capability("unknown", outside_code)

    searched = files[0].label if len(files) == 1 else f"any of its {len(files)} native files"
    evidence = f"nothing in {searched} holds, needs or names a decoder for {info.title}"
    return Capability("absent", evidence)


def _evidence_of_presence(info: CapabilityInfo, files: Sequence[BinaryFile]) -> str | None:
    """Return the strongest evidence that the files have a decoder, if there is any."""
    for find_evidence in (_needed_library, _bundled_library, _decoder_symbol, _other_decoder):
        evidence = find_evidence(info, files)
        if evidence:
            return evidence
    return None


def _needed_library(info: CapabilityInfo, files: Sequence[BinaryFile]) -> str | None:
    for file in files:
        for needed, library in file.shared(_known_needs):
            if library in info.libraries:
                return f"{file.label} needs {needed}"
    return None


def _known_needs(file: BinaryFile) -> list[tuple[str, str]]:
    """Return each needed name that is a known library's, with the name of that library's family."""
    needs = []
    for needed in file.native.needed:
        signature = signature_for_file(needed)
        if signature is not None:
            needs.append((needed, signature.family.name))
    return needs


def _bundled_library(info: CapabilityInfo, files: Sequence[BinaryFile]) -> str | None:
    for file in files:
        for copy in file.libraries:
            if copy.signature.family.name not in info.libraries:
                continue
            verb = "is" if copy.whole else "contains"
            if copy.version:
                return f"{file.label} {verb} {copy.signature.name} {copy.version}"
            return f"{file.label} {verb} {copy.signature.name}"
    return None


def _decoder_symbol(info: CapabilityInfo, files: Sequence[BinaryFile]) -> str | None:
    for file in files:
        if not file.texts.isdisjoint(info.loads):  # its symbols are stubs that load the library
            continue
        for symbol in info.symbols:
            if symbol_text(symbol) in file.texts:
                return f"{file.label} has the symbol {symbol}"
    return None


def _other_decoder(info: CapabilityInfo, files: Sequence[BinaryFile]) -> str | None:
    for decoder, texts in info.decoders.items():
        for file in files:
            if file.texts.issuperset(texts):
                return f"{file.label} contains the {info.title} decoder of {decoder}"
    return None


def _evidence_of_outside_code(files: Sequence[BinaryFile]) -> str | None:
    """Return evidence that the files use a library which was not read, if there is any."""
    shipped_names: set[str] = set()
    for file in files:
        shipped_names.update(file.names)
    for file in files:
        for needed in file.native.needed:
            if needed not in shipped_names and not _RUNTIME.match(stem(needed)):
                return (
                    f"{file.label} needs {needed}, "
                    "which is not in this distribution and may decode it"
                )

    opener = _find_text(files, [symbol_text(name) for name in OPENERS])
    if opener:
        return f"{opener.label} can load other libraries at run time"
    return None


def _find_text(files: Sequence[BinaryFile], texts: Sequence[str]) -> _TextInFile | None:
    """Return the first file that holds any of the texts, with that text."""
    for file in files:
        for text in texts:
            if text in file.texts:
                return _TextInFile(file.label, text)
    return None


def _quoted(text: str) -> str:
    # A text in the data file may have a NUL, to match only at the start or the end of a string.
    printable = text.strip("\0")
    return f'"{printable}"'
