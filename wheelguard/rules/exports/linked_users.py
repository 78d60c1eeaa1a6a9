"""Find the native files that the loader connects with a file of a distribution."""

from __future__ import annotations

from collections.abc import Sequence, Set
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import signature_for_file
from wheelguard.rules.exports.export_groups import is_plain_module, leaked_exports
from wheelguard.rules.exports.link_resolver import LinkResolver, versioned_imports


class LinkedUsers:
    """The native files that take symbols from a distribution's files, or share symbols."""

    def __init__(self, dist: Dist, catalog: Catalog, links: LinkResolver) -> None:
        self._dist = dist
        self._catalog = catalog
        self._links = links
        self._files = catalog.files(dist)

    def is_needed_in_wheel(self, file: BinaryFile) -> bool:
        """Tell whether a file's name is in the ``DT_NEEDED`` list of any file of the wheel."""
        return not self._needed_names.isdisjoint(file.names)

    def imports_from(self, file: BinaryFile) -> dict[BinaryFile, frozenset[str]]:
        """Return, for each other file, the symbols that it can get only from the given file."""
        # Finding each user's libraries is slow. With no library to hide, a module may as well keep
        # every name that is imported.
        keeps_all = is_plain_module(file)
        imports = {}
        for user in self.possible_users(file):
            names = file.elf.symbols.exports & user.elf.symbols.imports
            if names and keeps_all:
                imports[user] = names
            elif names:
                imports[user] = names - self._available_elsewhere(user, file, names)
        return imports

    def imports_of_dependents(self, file: BinaryFile) -> set[str]:
        """Return the symbols that the distributions which require this one may take from a file.

        They need not be linked against the file, since it may be loaded globally.
        """
        names: set[str] = set()
        for dependent in self._catalog.site.dependents(self._dist):
            for user in self._catalog.files(dependent):
                names |= file.elf.symbols.exports & user.native.imports
        return names

    def shared_with_users(self, file: BinaryFile, inline: Set[str]) -> set[str]:
        """Return the inline definitions of a file that its possible users have too."""
        shared: set[str] = set()
        if not inline:
            return shared
        for user in self.possible_users(file):
            common = user.elf.symbols.exports & (inline - shared)
            if not common:
                continue
            if self._depends_on(user, file) or self._depends_on(file, user):
                shared |= common
            else:
                # Files that do not need each other share only their unique variables.
                shared |= common & user.elf.symbols.unique_variables
        return shared

    def shared_with_dependencies(self, file: BinaryFile, inline: Set[str]) -> set[str]:
        """Return the inline definitions of a file that its libraries in other wheels have too.

        An object that is defined in a dependency's headers must be the same in both files.
        """
        shared: set[str] = set()
        for library in self._links.tree(file):
            if library.owner is not None and library.owner is not file.owner:
                shared |= library.elf.symbols.exports & inline
        return shared

    def possible_users(self, file: BinaryFile) -> list[BinaryFile]:
        """Return the wheel's other files, and the files outside that are linked against a file."""
        users = [other for other in self._files if other is not file]
        if not file.is_extension:
            users.extend(user for user in self._outside_files if self._depends_on(user, file))
        return users

    def _depends_on(self, user: BinaryFile, file: BinaryFile) -> bool:
        """Tell whether a file is a direct or an indirect dependency of another file."""
        # The first two tests save most searches for libraries.
        if user.owner is file.owner and not self.is_needed_in_wheel(file):
            return False
        if not file.names.isdisjoint(user.elf.needed):
            return True
        return file in self._links.tree(user)

    def _available_elsewhere(
        self, user: BinaryFile, file: BinaryFile, names: frozenset[str]
    ) -> set[str]:
        """Return the names that a user can do without in a file, as another library has them."""
        meant_for_others = {
            name for name, library in versioned_imports(user) if library not in file.names
        }
        names -= meant_for_others
        if not names:
            return meant_for_others
        if self._depends_on(user, file):
            offered = self._offered_by_real_copies(user, file, names & file.shared(leaked_exports))
        else:
            # The user relies on a global load of the file, or calls back into the file. That is
            # so only for the names that the user's own libraries lack.
            offered = self._offered_by_libraries(user, names)
        return meant_for_others | offered

    def _offered_by_libraries(self, user: BinaryFile, names: frozenset[str]) -> set[str]:
        """Return the names that any of a user's libraries defines."""
        offered = self._offered_by_absent_libraries(user, names)
        for library in self._links.tree(user):
            offered |= names & library.elf.symbols.exports
        return offered

    def _offered_by_real_copies(
        self, user: BinaryFile, file: BinaryFile, leaked: frozenset[str]
    ) -> set[str]:
        """Return the leaked names of a file that another of a user's libraries defines.

        Another leak does not count, since that leak will be hidden too.
        """
        if not leaked:
            return set()
        offered = self._offered_by_absent_libraries(user, leaked)
        for library in self._links.tree(user):
            if library is file:
                continue
            defined = leaked & library.elf.symbols.exports
            if defined:
                offered |= defined - library.shared(leaked_exports)
        return offered

    def _offered_by_absent_libraries(self, user: BinaryFile, names: frozenset[str]) -> set[str]:
        """Return the names of the system libraries that a user needs and this host lacks."""
        offered: set[str] = set()
        for soname in user.elf.needed:
            if self._links.find(user, soname) is not None:
                continue
            signature = signature_for_file(soname)
            if signature is not None:
                offered.update(name for name in names if signature.owns(name))
        return offered

    @cached_property
    def _needed_names(self) -> set[str]:
        return _needed_by(self._files)

    @cached_property
    def _outside_files(self) -> list[BinaryFile]:
        """The files of the distributions that require this one and need any of its files."""
        own_names: set[str] = set()
        for file in self._files:
            own_names |= file.names

        outside: list[BinaryFile] = []
        for dependent in self._catalog.site.dependents(self._dist):
            files = self._catalog.files(dependent)
            if not own_names.isdisjoint(_needed_by(files)):
                outside.extend(files)
        return outside


def _needed_by(files: Sequence[BinaryFile]) -> set[str]:
    names: set[str] = set()
    for file in files:
        names.update(file.elf.needed)
    return names
