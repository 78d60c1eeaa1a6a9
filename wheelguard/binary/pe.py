"""The record of a Windows DLL, extension module or program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from wheelguard.binary.parsed_file import ParsedFile


@dataclass(eq=False, kw_only=True)
class Pe(ParsedFile):
    """A PE file. DLL names are in lower case, and the ordinal 7 is the symbol ``#7``.

    There is no ``soname``, because Windows knows a DLL only by its file name. ``needed`` has the
    DLLs of both kinds of import.
    """

    system = "windows"
    #: What is bound when the file is loaded, by DLL, in the order of loading.
    imports_by_dll: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: What is bound at the first call. Until then, the DLL need not exist.
    delay_imports_by_dll: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: The ordinals of all exports, with a name or not, in the form ``#7``.
    ordinals: frozenset[str] = frozenset()
    #: The exports that another DLL answers for, such as ``{"f": "other.g"}``.
    forwarded: Mapping[str, str] = field(default_factory=dict)
    #: Such as ``(14, 44)`` for Microsoft's linker. GNU ld writes 2.x, and lld writes 14.0.
    linker_version: tuple[int, int] = (0, 0)
    #: The version in the file's version resource.
    file_version: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.soname = None
        self.needed = tuple(dict.fromkeys([*self.imports_by_dll, *self.delay_imports_by_dll]))
        self.strong_exports = self.exports

        imports: set[str] = set()
        for names in (*self.imports_by_dll.values(), *self.delay_imports_by_dll.values()):
            imports.update(names)
        self.imports = frozenset(imports)

    @staticmethod
    def spelling(name: str) -> str:
        return name.lower()

    def lacks(self, imports: frozenset[str]) -> frozenset[str]:
        """Return the imports of another file that this DLL does not export."""
        return imports - self.exports - self.ordinals
