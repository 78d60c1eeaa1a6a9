"""Decide which exports of a distribution must stay reachable from outside, and why.

There are two ways to take the other exports out of reach: see ``Concealment``. This module is the
only one that tells the two apart.
"""

from __future__ import annotations

import enum
from collections.abc import Set

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.exports import export_groups, public_api, runtime_symbols
from wheelguard.rules.exports.evidence import ExportEvidence
from wheelguard.rules.exports.export_groups import leaked_exports
from wheelguard.rules.exports.reasons import USE_REASONS, NeededExports, Reason
from wheelguard.rules.exports.runtime_symbols import LINKER_NAMES, MODULE_HOOKS
from wheelguard.rules.exports.source_words import UnreadSourcesError

#: The reasons that show how code reaches a file, when no other file is linked against the file.
_ENTRY_POINT_REASONS = (
    Reason.MODULE_HOOK,
    Reason.PYTHON_LOOKUP,
    Reason.NATIVE_LOOKUP,
    Reason.PROJECT_NAME,
)


class Concealment(enum.Enum):
    """How the exports that nobody needs are taken out of reach.

    The two ways need different exports, for three reasons:

    Scope
        Hiding changes one file, so the other files of the wheel are users like any other.
        Renaming changes a definition together with every reference to it in the wheel.
    Time
        Hiding is advised by ``scan``, which has time only to search the sources for words.
        Renaming is done by ``repair``, which parses the sources and reads every dependent package.
    Doubt
        A publisher reads a version script before using it, and gets no script if the file's use is
        unclear. Nobody reviews a repair, so renaming keeps every export that may be needed.
    """

    #: A publisher links one file again, with a version script.
    HIDE = enum.auto()
    #: ``repair`` gives the symbols private names in the built wheel.
    RENAME = enum.auto()


class ExportUsers:
    """The users of one distribution's exports: native files, Python sources and headers."""

    def __init__(
        self, dist: Dist, search: LibrarySearch, concealment: Concealment = Concealment.HIDE
    ) -> None:
        self.evidence = ExportEvidence(dist, search)
        self._concealment = concealment

    def needs(self, file: BinaryFile) -> NeededExports:
        """Return the exports that one file must keep."""
        needed = NeededExports()
        try:
            self._add_imports(file, needed)
            if self._concealment is Concealment.HIDE:
                self._add_lookups_of_leak(file, needed)
                # Time: no version script can help such a file, and the rest is the slow part.
                if self._cannot_hide_leak(file, needed):
                    return needed
            self._add_lookups(file, needed)
            self._add_own_api(file, needed)
            if self._concealment is Concealment.HIDE:
                self._add_rare_uses_of_module(file, needed)
            self._add_possible_api(file, needed)
        except UnreadSourcesError:
            return needed
        self._add_runtime_symbols(file, needed)
        self._add_shared_inline(file, needed)
        needed.is_complete = True
        return needed

    def _add_imports(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the exports to which other native files have references."""
        if self._concealment is Concealment.RENAME:
            # Scope: only other distributions count, since their references are not renamed.
            needed.add(Reason.IMPORTED, file.native.exports & self.evidence.dependents.symbols)
            return

        leaked = file.shared(leaked_exports)
        taken_from_leak = {}
        for user, names in self.evidence.linked_users.imports_from(file).items():
            needed.add(Reason.IMPORTED, names)
            taken_from_leak[user.name] = names & leaked
        needed.dependent = {user: names for user, names in taken_from_leak.items() if names}

    def _add_lookups_of_leak(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the symbols of a statically linked library that Python code takes from the file."""
        names = self.evidence.leaked_names_looked_up(file)
        if names:
            needed.add(Reason.PYTHON_LOOKUP, names)
            needed.dependent["Python code"] = frozenset(names)

    def _cannot_hide_leak(self, file: BinaryFile, needed: NeededExports) -> bool:
        """Tell whether a new version script would break a user, or would leave the leak."""
        if needed.dependent:
            return True
        # A file with symbol versions has a script already, and its users need those versions.
        if file.elf.defined_versions:
            return True
        # rustc passes a script of its own, and the linker keeps what either script exports.
        if file.crates:
            return True
        if self.evidence.is_only_imported(file):
            return False
        return public_api.declares_bundled_library(file, self.evidence.words.declared)

    def _add_lookups(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the exports that the interpreter, Python code or native code looks up by name."""
        own = file.shared(export_groups.own_c_exports)
        needed.add(Reason.MODULE_HOOK, [name for name in own if name.startswith(MODULE_HOOKS)])

        # Time: the same two questions, with a thorough answer and with a quick one.
        if self._concealment is Concealment.RENAME:
            needed.add(Reason.PYTHON_LOOKUP, self.evidence.names_in_parsed_sources(file))
            needed.add(Reason.NATIVE_LOOKUP, self.evidence.names_in_dlsym_callers(file))
        else:
            needed.add(Reason.PYTHON_LOOKUP, self.evidence.names_in_source_words(file))
            needed.add(Reason.NATIVE_LOOKUP, self.evidence.names_in_plugin_hosts(file))

    def _add_own_api(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the exports that are named after the project, or that its headers declare."""
        own = self._own_exports(file)
        needed.add(Reason.PROJECT_NAME, public_api.named_in(own, self.evidence.project))
        needed.add(Reason.HEADER, public_api.named_in(own, self._declared_words(file)))

    def _add_rare_uses_of_module(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add what headers, callers of ``dlsym`` and dependents take from an extension module.

        Time: few modules have such users. So they are looked for only where the answer decides
        whether there is a finding, and a leaked library has decided that already.
        """
        if not export_groups.is_plain_module(file):
            return
        plain = file.shared(runtime_symbols.plain_exports)
        if plain <= needed.names:
            return
        own = file.shared(export_groups.own_c_exports)
        needed.add(Reason.NATIVE_LOOKUP, public_api.plugin_entry_points(own))
        needed.add(Reason.HEADER, own & self.evidence.words.declared)
        needed.add(Reason.NATIVE_LOOKUP, own & self.evidence.constants_of_dlsym_callers)
        if plain <= needed.names:
            return
        needed.add(Reason.IMPORTED, self.evidence.linked_users.imports_of_dependents(file))
        needed.add(Reason.PYTHON_LOOKUP, self.evidence.names_in_words_of_dependents(file))

    def _own_exports(self, file: BinaryFile) -> Set[str]:
        """Return the exports that may be a part of the project's own API."""
        if self._concealment is Concealment.HIDE:
            # A script selects C++ names by their namespace: see `_add_whole_namespaces`.
            return file.shared(export_groups.own_c_exports)
        # Scope: a vendored library is renamed as a whole, so it offers no API of the project.
        if file in self.evidence.vendored:
            return frozenset()
        return file.shared(export_groups.own_exports)

    def _declared_words(self, file: BinaryFile) -> Set[str]:
        """Return the words of the headers that may describe a file."""
        if self._concealment is Concealment.RENAME:
            return self.evidence.lookups.declared
        # Time: headers are not read for a module that nothing is linked against.
        if self.evidence.is_only_imported(file):
            return frozenset()
        return self.evidence.words.declared

    def _add_possible_api(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the exports that users outside the wheel may need, although none is known."""
        if self._concealment is Concealment.HIDE:
            # Doubt: only the exports that are related to a known use are added.
            self._add_entry_points(file, needed)
            if not self.evidence.is_only_imported(file):
                needed.add(Reason.LIBRARY_API, public_api.known_library_api(file))
            self._add_whole_namespaces(file, needed)
            return

        if file.is_extension:
            return
        # Doubt: all of a library's own exports stay, unless the wheel shows that they are internal.
        own = self._own_exports(file)
        if export_groups.is_known_library(file):
            needed.add(Reason.LIBRARY_API, public_api.without_inline_code(file, own))
        else:
            needed.add(Reason.POSSIBLE_API, public_api.without_internals(file, own, self.evidence))

    def _add_entry_points(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the C names by which a host outside the wheel may enter a file."""
        own = file.shared(export_groups.own_c_exports)
        is_linked = self.evidence.is_linked(file)
        entry_points = needed.names_for(_ENTRY_POINT_REASONS)

        # Python may hand a name to native code, as in `entrypoint="duckdb_adbc_init"`. A string
        # alone may match by chance, and so does not show how a file is used.
        has_known_use = is_linked or bool(entry_points)
        if has_known_use and not own <= entry_points | LINKER_NAMES:
            quoted = own & self.evidence.words.quoted
            needed.add(Reason.NATIVE_LOOKUP, quoted)
            entry_points |= quoted

        # The file may be a plugin, whose host looks up the rest of its interface.
        if not is_linked and not file.is_extension:
            needed.add(Reason.POSSIBLE_API, public_api.same_interfaces(own, entry_points))

    def _add_whole_namespaces(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the C++ namespaces that keep their virtual tables, type information and guards."""
        # Every file has the linker's own names, so they show no use of this file.
        for reason in USE_REASONS:
            needed.by_reason[reason] -= LINKER_NAMES
        used = needed.names_for(USE_REASONS)
        needed.namespaces = public_api.public_namespaces(file, used, self.evidence)

    def _add_runtime_symbols(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the exports that the file shares with the C library and the other runtimes."""
        links = self.evidence.links
        needed.add(Reason.C_LIBRARY, runtime_symbols.c_library_names(file, self.evidence.search))
        if self._concealment is Concealment.HIDE:
            needed.add(Reason.CXX_RUNTIME, runtime_symbols.unique_cxx_variables(file, links))
        else:
            # Doubt: everything stays that the process may expect to exist only once.
            needed.add(Reason.CXX_RUNTIME, runtime_symbols.cxx_data_and_allocators(file, links))
            needed.add(Reason.PROCESS_WIDE, runtime_symbols.process_wide(file))

    def _add_shared_inline(self, file: BinaryFile, needed: NeededExports) -> None:
        """Add the inline definitions that must be the same object here and in other files."""
        users = self.evidence.linked_users
        symbols = file.elf.symbols
        if self._concealment is Concealment.RENAME:
            # Scope: the copies in the wheel's other files get the same new name.
            shared = users.shared_with_dependencies(file, symbols.exports - symbols.strong_exports)
        else:
            inline_data = export_groups.data_exports(file) - symbols.strong_exports
            shared = users.shared_with_users(file, inline_data)
            # Time: finding a file's libraries is slow, and most wheels require nothing.
            if inline_data and self.evidence.has_dependencies:
                shared |= users.shared_with_dependencies(file, inline_data)
            # The script is there to hide the statically linked libraries.
            shared = export_groups.without_static_libraries(file, shared)
        needed.add(Reason.SHARED_INLINE, export_groups.without_standard_library(shared))
