"""Read what the dynamic loader reads: one object's needs, exports, references and flags."""

from wheelguard.elf.image import MAGIC, Buffer, ElfError
from wheelguard.elf.reader import Elf, read
from wheelguard.elf.symbols import Symbols

__all__ = ["MAGIC", "Buffer", "Elf", "ElfError", "Symbols", "read"]
