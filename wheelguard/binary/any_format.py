"""Read a native file of any format."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from wheelguard.binary.elf import Elf, Image
from wheelguard.binary.elf.symbol_search import SymbolSearcher
from wheelguard.binary.magic import system_of
from wheelguard.binary.memory_image import MappedRegions, MemoryImage
from wheelguard.binary.native_file import Buffer, Definition, NativeFile, SymbolMatches, System


class FileContents(NamedTuple):
    """Everything that is read from one native file."""

    native: NativeFile
    #: Unlike the other two fields, the image is valid only while the file's bytes are mapped.
    image: MemoryImage
    symbols: SymbolMatches


class NativeFileReader:
    """Reads native files, and looks for a fixed set of symbols in each file."""

    def __init__(self, symbols: Iterable[str]) -> None:
        self._wanted = frozenset(symbols)
        self._searcher = SymbolSearcher(self._wanted)

    def read(
        self, data: Buffer, system: System | None = None, architecture: str | None = None
    ) -> FileContents:
        """Parse a file. ``architecture`` chooses the slice of a universal file.

        Raises ``FormatError`` if the file is malformed, and ``ReaderError`` if LIEF gives up.
        """
        if system is None:
            system = system_of(data)
        # The ELF reader also gets the bytes of an unknown format, and refuses them.
        if system is None or system == "linux":
            return self._read_elf(data)
        return self._read_with_lief(data, system, architecture)

    def _read_elf(self, data: Buffer) -> FileContents:
        image = Image(data)
        elf = Elf(image)
        return FileContents(elf, image, self._searcher.find(elf, image))

    def _read_with_lief(
        self, data: Buffer, system: System, architecture: str | None
    ) -> FileContents:
        # A scan of Linux files never needs this module, and so does not pay for its import.
        from wheelguard.binary.lief_reader.worker_pool import parse

        file = parse(data, system, architecture, self._wanted)
        image = MappedRegions(
            data=data,
            system=system,
            architecture=file.architecture,
            regions=file.regions,
            sections=file.sections,
        )
        defined = {name: Definition(address, size=None) for name, address in file.addresses.items()}
        symbols = SymbolMatches(
            defined=defined,
            exported=set(self._wanted & file.exports),
            strong=set(self._wanted & file.strong_exports),
            imported=set(self._wanted & file.imports),
        )
        return FileContents(file, image, symbols)
