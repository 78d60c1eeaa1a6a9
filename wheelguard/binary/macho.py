"""The record of a macOS dylib, bundle or program."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelguard.binary.parsed_file import ParsedFile


class Dylib(NamedTuple):
    """A load command that names a library."""

    #: Such as ``@rpath/libz.1.dylib``.
    path: str
    #: The file loads even if the library is missing.
    is_weak: bool = False
    #: The library's exports count as the file's own.
    is_reexported: bool = False


@dataclass(eq=False, kw_only=True)
class MachO(ParsedFile):
    """A Mach-O file, or one slice of a universal file.

    ``soname`` and ``needed`` are the last parts of the install name and of the dylibs' paths.
    """

    system = "macos"
    #: The path by which other files need this dylib. A bundle or a program has no install name.
    install_name: str | None = None
    #: The libraries that the file needs, in the order of loading.
    dylibs: tuple[Dylib, ...] = ()
    rpaths: tuple[str, ...] = ()
    #: The two-level imports, by the path of the dylib in which dyld looks for them.
    imports_by_dylib: Mapping[str, frozenset[str]] = field(default_factory=dict)
    #: What dyld looks for in every image: ``-undefined dynamic_lookup`` or ``-flat_namespace``.
    #: With the second option, these include the file's own exports.
    flat_lookups: frozenset[str] = frozenset()
    #: What dyld looks for in the program alone: ``-bundle_loader``.
    program_imports: frozenset[str] = frozenset()
    #: The imports and flat lookups that may stay unbound.
    optional_imports: frozenset[str] = frozenset()
    #: The exports that are weak definitions. The writable ones are also in ``variables``.
    weak_definitions: frozenset[str] = frozenset()
    #: What dyld binds to the one copy that it chooses among the weak definitions of all images.
    weak_lookups: frozenset[str] = frozenset()
    #: The Objective-C classes that the file registers, exported or not.
    objc_classes: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        super().__post_init__()
        self.soname = _file_name(self.install_name) if self.install_name else None
        self.needed = tuple(dict.fromkeys(_file_name(dylib.path) for dylib in self.dylibs))
        self.strong_exports = self.exports - self.weak_definitions
        # A file may look up its own exports too, and those are no imports.
        looked_up = (self.flat_lookups | self.weak_lookups) - self.exports
        self.imports = looked_up.union(self.program_imports, *self.imports_by_dylib.values())


def _file_name(path: str) -> str:
    return path.rpartition("/")[2]
