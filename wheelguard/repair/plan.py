"""Decide the changes to each file of a wheel."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import manylinux
from wheelguard.rules.exports.evidence import ExportEvidence
from wheelguard.rules.exports.link_resolver import LinkResolver
from wheelguard.rules.exports.needed_exports import Concealment, ExportUsers
from wheelguard.rules.exports.reasons import SHARING_REASONS, USE_REASONS, NeededExports, Reason

#: patchelf's list of names cannot hold white space, and it reads "@" as the start of a version.
_RENAMABLE = re.compile(r"[!-?A-~]+")
#: The place of the mark in a file's name: before ".so", or else at the end.
_PLACE_OF_MARK = re.compile(r"(?=\.so(\.|$))|$")


@dataclass(frozen=True)
class FileChanges:
    """The changes to one file."""

    file: BinaryFile
    #: The file's name and soname after the repair.
    name: str
    soname: str | None
    #: The new name for each ``DT_NEEDED`` entry that changes.
    needed: Mapping[str, str]
    #: The new name for each symbol that changes.
    symbols: Mapping[str, str]

    @property
    def clears_stack_flag(self) -> bool:
        """Whether the file stops asking for an executable stack. A program may still ask."""
        return self.file.is_library and self.file.elf.executable_stack

    @property
    def changes_soname(self) -> bool:
        """Whether the file gets another soname."""
        return self.soname != self.file.native.soname

    @property
    def changes_contents(self) -> bool:
        """Whether the file's contents change, and not only its name."""
        if self.symbols or self.needed:
            return True
        return self.changes_soname or self.clears_stack_flag


@dataclass(frozen=True)
class RepairPlan:
    """The files that change, and the vendored files and symbols that keep their names."""

    edits: tuple[FileChanges, ...]
    kept_files: tuple[str, ...]
    kept_symbols: tuple[str, ...]


def make_plan(dist: Dist, search: LibrarySearch, mark: str) -> RepairPlan:
    """Choose new names that contain ``mark``. The site may hold dependencies and dependents."""
    users = ExportUsers(dist, search, Concealment.RENAME)
    evidence = users.evidence
    needs = {file: users.needs(file) for file in evidence.files if file.is_library}
    private_symbols = _PrivateSymbols(needs, evidence.links)
    private_files = _private_file_names(evidence)
    private_sonames = private_files | _unused_system_sonames(evidence)

    edits = []
    for file in evidence.files:
        name = file.name
        if name in private_files:
            name = _marked(name, mark)
        soname = file.native.soname
        if soname and soname in private_sonames:
            soname = _marked(soname, mark)
        libraries = evidence.links.needed_from_own_wheel(file)
        changes = FileChanges(
            file=file,
            name=name,
            soname=soname,
            needed={old: _marked(old, mark) for old in libraries if old in private_files},
            symbols={old: f"wg{mark}_{old}" for old in sorted(private_symbols.in_file(file))},
        )
        if changes.changes_contents or name != file.name:
            edits.append(changes)

    kept_files = [file.label for file in evidence.vendored if file.name not in private_files]
    return RepairPlan(
        edits=tuple(edits),
        kept_files=tuple(kept_files),
        kept_symbols=private_symbols.kept_for_users(evidence.vendored),
    )


def _marked(file_name: str, mark: str) -> str:
    return _PLACE_OF_MARK.sub(f"-{mark}", file_name, count=1)


def _private_file_names(evidence: ExportEvidence) -> set[str]:
    """Return the file names and sonames of the vendored libraries that can be renamed."""
    private: set[str] = set()
    public: set[str] = set()
    for file in evidence.files:
        if file in evidence.vendored and not evidence.is_opened_by_name(file):
            private |= file.names
        else:
            public |= file.names
    return private - public


def _unused_system_sonames(evidence: ExportEvidence) -> frozenset[str]:
    """Return the sonames of system libraries that no file needs.

    A file of the wheel with such a soname is opened by its path, and so can have another soname.
    """
    needed = set(evidence.dependents.files)
    for file in evidence.files:
        needed.update(file.native.needed)
    return manylinux.allowed_libraries(evidence.dist.platforms) - needed


class _PrivateSymbols:
    """The symbols of a wheel that get private names."""

    def __init__(self, needs: Mapping[BinaryFile, NeededExports], links: LinkResolver) -> None:
        self._links = links
        # A name that one library must keep is kept by all, so that their definitions stay merged.
        # The C++ runtime is the exception: a file with a runtime of its own shares nothing.
        self._used: set[str] = set()
        self._shared: set[str] = set()
        for needed in needs.values():
            self._used |= needed.names_for(USE_REASONS)
            self._shared |= needed.names_for(SHARING_REASONS - {Reason.CXX_RUNTIME})

        self._by_library: dict[BinaryFile, set[str]] = {}
        self._in_any_library: set[str] = set()
        for library, needed in needs.items():
            unneeded = library.native.exports - self._used - self._shared - needed.names
            private = {name for name in unneeded if _RENAMABLE.fullmatch(name)}
            self._by_library[library] = private
            self._in_any_library |= private

    def in_file(self, file: BinaryFile) -> set[str]:
        """Return the definitions and the references of a file that get private names."""
        return self._by_library.get(file, set()) | self._references(file)

    def kept_for_users(self, libraries: Sequence[BinaryFile]) -> tuple[str, ...]:
        """Return the strong exports of some libraries that stay only because code may use them."""
        kept: set[str] = set()
        for library in libraries:
            kept |= self._used & library.native.strong_exports
        return tuple(sorted(kept - self._shared))

    def _references(self, file: BinaryFile) -> set[str]:
        """Return a file's references to symbols that get renamed in other files of the wheel."""
        symbols = file.elf.symbols
        candidates = self._in_any_library.intersection(symbols.names.tolist())
        # A program's exports stay candidates: they are copies of its libraries' variables.
        if file.is_library:
            candidates -= symbols.exports

        providers = self._links.providers(file, candidates)
        references = set()
        for name, provider in providers.items():
            if provider is not None and name in self._by_library.get(provider, ()):
                references.add(name)
        # A file may rely on a provider that is loaded earlier and is not among its dependencies.
        unresolved = candidates - providers.keys() - symbols.exports
        return references | unresolved
