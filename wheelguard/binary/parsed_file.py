"""What the records of PE and Mach-O files share. They are plain data, made by another process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.binary.memory_image import Region, Section
from wheelguard.binary.native_file import NativeFile, Ranges


@dataclass(eq=False, kw_only=True)
class ParsedFile(NativeFile):
    """A file whose symbols are all decoded."""

    architecture: str
    packed: bool = False
    constants: Ranges = ()
    exports: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    is_loadable: bool = True
    regions: tuple[Region, ...] = ()
    sections: tuple[Section, ...] = ()
    #: The address of each definition, exported or not, that the reader was asked for.
    addresses: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kind = (self.system, self.architecture)

    def any_symbol_contains(self, text: str) -> bool:
        return text in self._all_names

    @cached_property
    def _all_names(self) -> str:
        """The exports and the imports as one text, with a NUL after each name."""
        return "\0".join([*self.exports, *self.imports, ""])
