"""Read a library's version from a file that holds a copy of the library."""

from __future__ import annotations

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.binary.native_file import Buffer, Definition, Ranges
from wheelguard.host import limits
from wheelguard.inventory import machine_code
from wheelguard.inventory.signature import Signature, VersionSource

#: So many bytes are read of a text that starts with a version.
_MAX_TEXT_LENGTH = 160
#: In a file with more constants, a string that looks like a version may belong to other code.
_MAX_CONSTANTS_SIZE = 4 * limits.MB
_MAX_CODE_SIZE = 16 * limits.MB
_MAX_SEGMENTS = 16
_INT_SIZE = 4
#: A build gives ``libx.1.2.3.dylib`` the same numbers as ``libx.so.1.2.3``.
_DYLIB_VERSION = re.compile(r"((?:\.\d+){1,8})\.dylib$")
#: After one of these bytes, a match is only the end of a longer string.
_TEXT_BYTES = frozenset((string.ascii_letters + string.digits + " .-_").encode())


@dataclass(frozen=True)
class VersionClues:
    """The parts of one file in which a version may be found."""

    file_name: str
    image: MemoryImage
    constants: Ranges
    #: The file offsets of each text that a signature looks for.
    text_offsets: Mapping[str, list[int]]
    #: The definition of each symbol that a signature looks for.
    definitions: Mapping[str, Definition]
    #: The numbers in a DLL's version resource.
    file_version: tuple[int, ...] | None


def find_version(signature: Signature, clues: VersionClues, *, whole: bool) -> str | None:
    """Return the version from the first source that has any, or None if that source has several.

    ``whole`` says that the file is the library itself, and does not merely contain the library.
    """
    for source in signature.versions:
        # In a file that only contains the library, these sources describe that file.
        if not whole and (source.whole or source.resource):
            continue
        versions = {_dotted(text, source.units) for text in _read_source(source, clues) if text}
        if len(versions) == 1:
            return versions.pop()
        if versions:  # no version is better than a wrong version
            return None
    return None


def _read_source(source: VersionSource, clues: VersionClues) -> Iterator[str | None]:
    """Yield the version at each place that a source names, or None if the place has no version."""
    if source.after:
        return _after_texts(source, clues)
    if source.near:
        return _near_texts(source, clues)
    if source.data:
        return _after_writable_text(source, clues.image)
    if source.function or source.variable:
        return _from_symbol(source, clues)
    if source.code:
        return _from_unnamed_code(source, clues.image)
    if source.file:
        return _from_file_name(source, clues.file_name)
    if source.resource:
        return _from_resource(source, clues.file_version)
    return _among_constants(source, clues)


def _after_texts(source: VersionSource, clues: VersionClues) -> Iterator[str | None]:
    for text in source.after:
        for offset in clues.text_offsets.get(text, ()):
            start = offset + len(text)
            yield _parse(source, clues.image.data[start : start + _MAX_TEXT_LENGTH])


def _near_texts(source: VersionSource, clues: VersionClues) -> Iterator[str]:
    for text in source.near:
        for offset in clues.text_offsets.get(text, ()):
            start = offset - source.within
            end = offset + len(text) + source.within
            yield from _matching_strings(source, clues.image.data, start, end)


def _after_writable_text(source: VersionSource, image: MemoryImage) -> Iterator[str | None]:
    """Yield what follows a text that is among the variables, and so is no constant."""
    text = source.data.encode()
    for region in image.regions[:_MAX_SEGMENTS]:
        end = min(region.end, len(image.data))
        if not region.is_writable or region.offset >= end:
            continue
        offset = image.data.find(text, region.offset, end)
        if offset >= 0:
            start = offset + len(text)
            yield _parse(source, image.data[start : start + _MAX_TEXT_LENGTH])


def _from_symbol(source: VersionSource, clues: VersionClues) -> Iterator[str | None]:
    definition = clues.definitions.get(source.function or source.variable)
    if definition is not None:
        yield _read_definition(source, clues.image, definition)


def _from_unnamed_code(source: VersionSource, image: MemoryImage) -> Iterator[str | None]:
    """Read the code around each matching instruction, to find a function in a stripped file."""
    instruction = re.compile(source.code.encode(), re.DOTALL)
    bytes_left = min(_MAX_CODE_SIZE, len(image.data))  # segments may overlap
    for region in image.regions:
        if not region.is_executable or region.size > bytes_left:
            continue
        bytes_left -= region.size
        for match in instruction.finditer(image.data, region.offset, region.end):
            address = region.address + match.start() - region.offset
            surroundings = Definition(address=address - source.within, size=2 * source.within)
            yield _read_definition(source, image, surroundings)


def _from_file_name(source: VersionSource, file_name: str) -> Iterator[str]:
    match = re.search(source.file, _DYLIB_VERSION.sub(r".so\1", file_name))
    if match:
        yield ".".join(filter(None, match.groups()))


def _from_resource(source: VersionSource, numbers: tuple[int, ...] | None) -> Iterator[str | None]:
    if numbers is not None and any(numbers):  # 0.0.0.0 means that the build set no version
        yield _parse_numbers(source, numbers[: source.resource])


def _among_constants(source: VersionSource, clues: VersionClues) -> Iterator[str]:
    if sum(end - start for start, end in clues.constants) > _MAX_CONSTANTS_SIZE:
        return
    for start, end in clues.constants:
        yield from _matching_strings(source, clues.image.data, start, end)


def _read_definition(
    source: VersionSource, image: MemoryImage, definition: Definition
) -> str | None:
    """Return the version that a function stores or returns, or that a variable holds."""
    address, size = definition
    if source.fields:
        numbers = machine_code.stored_fields(image, address, size, offsets=source.fields)
        return _parse_numbers(source, numbers) if numbers else None
    if source.outputs:
        numbers = machine_code.output_arguments(image, address, size, count=source.outputs)
        return _parse_numbers(source, numbers) if numbers else None

    # With units, the value is the version as a number. Without, it is the address of a string.
    if source.function:
        value = machine_code.return_value(image, address)
    elif source.variable and source.units:
        raw = image.memory(address, _INT_SIZE)
        value = int.from_bytes(raw, "little" if image.little_endian else "big")
    else:
        value = address

    if not value:
        return None
    if source.units:
        return _parse_numbers(source, [value])
    return _parse(source, image.memory(value, _MAX_TEXT_LENGTH))


def _parse_numbers(source: VersionSource, numbers: Sequence[int]) -> str | None:
    """Return numbers as a version, if they match the source's pattern."""
    return _parse(source, ".".join(str(number) for number in numbers).encode())


def _parse(source: VersionSource, text: bytes | bytearray) -> str | None:
    """Return the version at the start of a text, or None if the source's pattern does not match."""
    match = re.match(source.pattern, text.decode("latin-1"), re.ASCII)
    if match is None:
        return None
    if match.groups():
        return ".".join(filter(None, match.groups()))  # a group may be optional
    return match[0]


def _matching_strings(source: VersionSource, data: Buffer, start: int, end: int) -> Iterator[str]:
    """Yield the strings in a range that match the pattern from their first byte to their last."""
    pattern = re.compile(f"(?:{source.pattern})\0".encode())
    # The search starts at the offset 1 or later, because the byte before a match is tested.
    for match in pattern.finditer(data, max(start, 1), end):
        if data[match.start() - 1] in _TEXT_BYTES:
            continue
        parts = match.groups() or [match[0].removesuffix(b"\0")]
        yield b".".join(filter(None, parts)).decode("latin-1")


def _dotted(text: str, units: Sequence[int]) -> str:
    """Split a number such as 10507 by its units, into 1.5.7. Without units, return the text."""
    if not units or not text.isdecimal():
        return text
    parts = []
    rest = int(text)
    for unit in units:
        part, rest = divmod(rest, unit)
        parts.append(str(part))
    return ".".join(parts)
