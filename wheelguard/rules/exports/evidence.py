"""What a distribution's files, sources and dependents show about the use of its exports."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.exports.dependents import DependentUses, find_dependent_uses
from wheelguard.rules.exports.export_groups import (
    is_known_library,
    leaked_exports,
    own_c_exports,
    unclaimed_exports,
)
from wheelguard.rules.exports.link_resolver import LinkResolver
from wheelguard.rules.exports.linked_users import LinkedUsers
from wheelguard.rules.exports.name_lookups import NameLookups, read_lookups
from wheelguard.rules.exports.project_names import ProjectNames, first_word
from wheelguard.rules.exports.source_words import SourceWords, UnreadSourcesError


class ExportEvidence:
    """The facts about one distribution. Each is read when it is first needed, as some are slow."""

    def __init__(self, dist: Dist, search: LibrarySearch) -> None:
        self.dist = dist
        self.search = search
        self.files = search.catalog.files(dist)
        self.links = LinkResolver(search, dist)
        self.linked_users = LinkedUsers(dist, search.catalog, self.links)
        self.words = SourceWords(dist, search.catalog.site)

    @cached_property
    def project(self) -> ProjectNames:
        """The words in the names of the distribution and of its modules."""
        return ProjectNames(self.dist)

    @cached_property
    def lookups(self) -> NameLookups:
        """The names that the distribution may look up. This parses all its sources."""
        return read_lookups(self.dist, self.search.catalog)

    @cached_property
    def dependents(self) -> DependentUses:
        """The names that other distributions use. This reads every native file of the site."""
        return find_dependent_uses(self.dist, self.search)

    @cached_property
    def references(self) -> set[str]:
        """The names that the loader looks up for any file of the distribution."""
        references: set[str] = set()
        for file in self.files:
            references |= file.elf.symbols.references
        return references

    @cached_property
    def vendored(self) -> list[BinaryFile]:
        """The libraries that are there only because another file of the wheel needs them."""
        needed = set()
        for file in self.files:
            needed.update(self.links.needed_from_own_wheel(file))
        return [
            file
            for file in self.files
            if not needed.isdisjoint(file.names) and self._is_third_party(file)
        ]

    @cached_property
    def constants_of_dlsym_callers(self) -> set[str]:
        """The string constants of the project's own files that call ``dlsym``."""
        constants: set[str] = set()
        for file in self.files:
            if not file.is_grafted and "dlsym" in file.elf.symbols.imports:
                constants.update(self.search.catalog.constants(file).decode("latin-1").split("\0"))
        return constants

    @property
    def has_dependencies(self) -> bool:
        """Whether the site has a distribution that this distribution requires."""
        site = self.search.catalog.site
        return any(site.distribution(name) for name in sorted(self.dist.requires))

    def notice_damage(self, files: Sequence[BinaryFile]) -> None:
        """Read the possible users of some files, so that those that are damaged get recorded."""
        for file in files:
            self.linked_users.possible_users(file)
        if files and self.dist.wheel:
            self.words.unpack()

    def is_linked(self, file: BinaryFile) -> bool:
        """Tell whether another file of the distribution is linked against a file."""
        return self.linked_users.is_needed_in_wheel(file)

    def is_only_imported(self, file: BinaryFile) -> bool:
        """Tell whether a file is an extension module that the wheel does not use as a library."""
        return file.is_extension and not self.is_linked(file)

    def is_opened_by_name(self, file: BinaryFile) -> bool:
        """Tell whether any code, or a file of another distribution, asks for a file's name."""
        if not self.dependents.files.isdisjoint(file.names):
            return True
        return any(lookups.wants_file(file) for lookups in self._all_lookups)

    def names_in_parsed_sources(self, file: BinaryFile) -> set[str]:
        """Return the exports that the Python code of the wheel or of a dependent may look up."""
        names: set[str] = set()
        for lookups in self._all_lookups:
            names.update(name for name in file.native.exports if lookups.wants_symbol(name))
        return names

    def names_in_source_words(self, file: BinaryFile) -> set[str]:
        """Return the exports that the Python sources mention, apart from the leaked ones."""
        if not self.words.may_open(file):
            return set()
        names = (self.words.mentioned & file.elf.symbols.exports) - file.shared(leaked_exports)
        if not self.is_linked(file) or self.words.names_file(file):
            own = file.shared(own_c_exports)
            names.update(name for name in own if name.startswith(self.words.prefixes))
        return names

    def names_in_words_of_dependents(self, file: BinaryFile) -> set[str]:
        """Return the C exports that a dependent's Python sources mention, if they open the file."""
        names: set[str] = set()
        for words in self._words_of_dependents:
            try:
                if words.may_open(file):
                    names |= words.mentioned & file.shared(own_c_exports)
            except UnreadSourcesError:
                # One large dependent must not hide the findings of all that it requires.
                continue
        return names

    def leaked_names_looked_up(self, file: BinaryFile) -> set[str]:
        """Return the leaked exports that Python may look up, and that no real library offers."""
        leaked = file.shared(leaked_exports)
        if not leaked or not self.words.may_open(file):
            return set()
        names = self.words.looked_up(leaked)
        for other in self.files:
            if names and is_known_library(other):
                offered = (names & other.elf.symbols.exports) - other.shared(leaked_exports)
                names -= offered
        return names

    def names_in_dlsym_callers(self, file: BinaryFile) -> set[str]:
        """Return the exports that are string constants of a file that calls ``dlsym``."""
        names: set[str] = set()
        for lookups in self.dependents.lookups:
            for constants in lookups.constants.values():
                names |= file.native.exports & constants

        # Constants such as "inflate" are everywhere, so they do not count for a known library.
        is_vendored = file in self.vendored
        if is_vendored and is_known_library(file):
            return names
        candidates = file.shared(unclaimed_exports)
        for caller, constants in self.lookups.constants.items():
            if not is_vendored:
                names |= candidates & constants
            elif caller is not file:
                # A caller that has a reference to a symbol does not need `dlsym` to reach it.
                names |= (candidates & constants) - caller.elf.symbols.references
        return names

    def names_in_plugin_hosts(self, file: BinaryFile) -> set[str]:
        """Return the exports that are string constants of a file that may open this file."""
        if file.is_extension or self.is_linked(file):
            return set()
        catalog = self.search.catalog
        plugin_name = stem(file.name).removeprefix("lib")
        constants: set[str] = set()
        for host in self.files:
            may_call_dlsym = host.is_extension or "dlsym" in host.elf.symbols.imports
            if host is not file and may_call_dlsym and catalog.contains_text(host, plugin_name):
                constants.update(catalog.constants(host).decode("latin-1").split("\0"))
        return file.shared(own_c_exports) & constants

    @cached_property
    def _words_of_dependents(self) -> list[SourceWords]:
        site = self.search.catalog.site
        return [SourceWords(dependent, site) for dependent in site.dependents(self.dist)]

    @property
    def _all_lookups(self) -> list[NameLookups]:
        return [self.lookups, *self.dependents.lookups]

    def _is_third_party(self, file: BinaryFile) -> bool:
        if file.is_extension or not file.is_library:
            return False
        if file.is_grafted:
            return True
        word = first_word(file.name)
        if word in self.project:
            return False
        # A library that comes with its headers is meant for other projects to link against.
        if any(f"include/{word}/" in path for path in self.dist.files):
            return False
        if is_known_library(file):
            return True
        # Any header of the wheel may describe an unknown library.
        return not self.lookups.declared
