"""Read what the dynamic loader reads: an object's dependencies, exports, references and flags."""

from wheelguard.binary.elf.image import ElfError, Image
from wheelguard.binary.elf.reader import Elf, read
from wheelguard.binary.elf.symbols import Symbols

__all__ = ["Elf", "ElfError", "Image", "Symbols", "read"]
