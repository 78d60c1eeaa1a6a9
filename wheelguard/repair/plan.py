"""Decide the changes to each file of a wheel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import filterfalse

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import Search
from wheelguard.repair.dependents import find_dependent_uses
from wheelguard.repair.interface import PublicInterface
from wheelguard.rules import manylinux
from wheelguard.rules.exports import runtime_symbols
from wheelguard.rules.exports.link_resolver import LinkResolver, versioned_imports
from wheelguard.rules.exports.name_lookups import read_lookups

#: patchelf's list of names cannot hold white space, and it reads "@" as the start of a version.
_RENAMABLE = re.compile(r"[!-?A-~]+")


@dataclass(frozen=True)
class FileChanges:
    """The changes to one file. The mappings lead from old names to new ones."""

    file: BinaryFile
    name: str
    soname: str | None
    needed: Mapping[str, str]
    symbols: Mapping[str, str]

    @property
    def clears_stack_flag(self) -> bool:
        """Whether the file stops asking for an executable stack. A program may still ask."""
        return self.file.is_library and self.file.elf.executable_stack

    @property
    def changes_contents(self) -> bool:
        """Whether the file's contents change, and not only its name."""
        renames = self.symbols or self.needed or self.soname != self.file.native.soname
        return bool(renames) or self.clears_stack_flag


@dataclass(frozen=True)
class RepairPlan:
    """The files that change, and the bundled files and symbols that keep their names."""

    edits: tuple[FileChanges, ...]
    fixed_files: tuple[str, ...]
    fixed_symbols: tuple[str, ...]


def make_plan(dist: Dist, search: Search, mark: str) -> RepairPlan:
    """Choose new names that contain ``mark``. The site may hold dependencies and dependents."""
    files, links = search.catalog.files(dist), LinkResolver(search, dist)
    lookups = read_lookups(dist, search.catalog)
    public = PublicInterface(dist, files, links, lookups, find_dependent_uses(dist, search))
    libraries = [file for file in files if file.is_library]

    asked = {name for file in libraries for name in public.symbols(file)}
    shared = set[str]().union(*(_shared(file, search, links) for file in libraries))
    fixed = asked | shared
    private = {
        file: set(filter(_RENAMABLE.fullmatch, file.native.exports - fixed))
        - runtime_symbols.shared_with_cxx(file, links)
        for file in libraries
    }
    anywhere = set[str]().union(*private.values())
    moved = {name for file in public.vendored for name in file.names} - public.fixed_names
    # A file that is opened by its path does not need a soname that is the system's.
    needed = {name for file in files for name in file.native.needed} | public.dependents.files
    captured = manylinux.allowed_libraries(dist.platforms) - needed

    def marked(name: str) -> str:
        return re.sub(r"(?=\.so(\.|$))|$", f"-{mark}", name, count=1)

    edits = []
    for file in files:
        soname = file.native.soname
        symbols = private.get(file, set()) | _references(file, links, private, anywhere)
        edit = FileChanges(
            file,
            marked(file.name) if file.name in moved else file.name,
            marked(soname) if soname and (soname in moved or soname in captured) else soname,
            {
                name: marked(name)
                for name in file.native.needed
                if name in moved and (found := links.find(file, name)) and found.owner is dist
            },
            {name: f"wg{mark}_{name}" for name in sorted(symbols)},
        )
        if edit.changes_contents or edit.name != file.name:
            edits.append(edit)
    return RepairPlan(
        tuple(edits),
        tuple(file.label for file in public.vendored if file.name not in moved),
        tuple(sorted(asked & _strong_exports(public.vendored) - shared)),
    )


def _shared(file: BinaryFile, search: Search, links: LinkResolver) -> set[str]:
    """Return the exports that a file shares with libraries outside the wheel."""
    symbols = file.elf.symbols
    names = runtime_symbols.process_wide(file, search)
    # If a copy of a runtime such as OpenMP is global, the whole process should use that copy.
    for found in file.libraries:
        if found.whole and found.signature.best_shared:
            names |= symbols.exports
    # One name, defined at one version and imported at another: patchelf would rename both.
    names |= symbols.exports & {name for name, _ in versioned_imports(file)}
    # An object defined in a dependency's headers must be the same in both libraries.
    inline = symbols.exports - symbols.strong_exports
    for other in links.tree(file):
        if other.owner and other.owner is not file.owner:
            names |= set(filterfalse(runtime_symbols.is_standard, inline & other.native.exports))
    return names


def _references(
    file: BinaryFile,
    links: LinkResolver,
    private: Mapping[BinaryFile, set[str]],
    anywhere: set[str],
) -> set[str]:
    """Return a file's references to symbols that get renamed in other files of the wheel."""
    symbols = file.elf.symbols
    # A program holds copies of its libraries' variables, under their names.
    wanted = anywhere & set(symbols.names.tolist())
    wanted -= symbols.exports if file.is_library else set()
    providers = links.providers(file, wanted)
    taken = {name for name, by in providers.items() if by and name in private.get(by, ())}
    # A file may rely on a provider that is loaded earlier and is not among its dependencies.
    return taken | (wanted - providers.keys() - symbols.exports)


def _strong_exports(files: Sequence[BinaryFile]) -> set[str]:
    return set[str]().union(*(file.native.strong_exports for file in files))
