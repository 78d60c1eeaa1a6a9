"""Find the file that each needed library and each reference of a distribution was built for."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from os.path import dirname

from wheelguard.binary.elf.symbols import HIDDEN_VERSION
from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch

#: The bits of a symbol's version that hold the version's index.
_VERSION_INDEX_MASK = HIDDEN_VERSION - 1


def versioned_imports(file: BinaryFile) -> Iterator[tuple[str, str]]:
    """Yield each versioned symbol that a file imports, with the library that should define it."""
    symbols = file.elf.symbols
    version_indices = symbols.version & _VERSION_INDEX_MASK
    for index, (library, _, _) in file.elf.needed_versions.items():
        for name in symbols.select(version_indices == index):
            yield name, library


class LinkResolver:
    """Resolves names as the loader would if the distribution were alone in the process."""

    def __init__(self, search: LibrarySearch, dist: Dist) -> None:
        self._search = search
        dependencies, _absent = search.catalog.site.dependencies(dist)
        self._dists = [dist, *dependencies]

    def find(self, file: BinaryFile, name: str) -> BinaryFile | None:
        """Return the library for one of a file's ``DT_NEEDED`` names."""
        found = self._search.find(name, [file], as_built=True)
        if found is not None and found.owner is file.owner:
            return found

        # A search path may be inherited from whoever loads the file, and Python may open a
        # library first, so that the loader knows its soname.
        is_on_system = found is not None and found.owner is None
        for dist in self._dists:
            for candidate in self._files_by_name(dist).get(name, ()):
                if candidate.elf.kind != file.elf.kind:
                    continue
                # Only a library in the file's own folder is preferred to the system's.
                if not is_on_system or dirname(candidate.path) == dirname(file.path):
                    return candidate
        return found

    def needed_from_own_wheel(self, file: BinaryFile) -> list[str]:
        """Return the ``DT_NEEDED`` names of a file that lead to a library of the same wheel."""
        names = []
        for name in file.elf.needed:
            library = self.find(file, name)
            if library is not None and library.owner is file.owner:
                names.append(name)
        return names

    @cached_method
    def tree(self, file: BinaryFile) -> list[BinaryFile]:
        """Return a file's direct and indirect dependencies, in the order of lookup."""
        dependencies = []
        seen = {file}
        queue = deque([file])
        while queue:
            user = queue.popleft()
            for name in user.elf.needed:
                library = self.find(user, name)
                if library is not None and library not in seen:
                    seen.add(library)
                    dependencies.append(library)
                    queue.append(library)
        return dependencies

    def providers(self, file: BinaryFile, names: Iterable[str]) -> dict[str, BinaryFile | None]:
        """Return the provider of each name. None stands for a library that is not on this host.

        A name that none of the file's dependencies defines is left out.
        """
        pending = set(names)
        providers = self._versioned_providers(file, pending)
        pending -= providers.keys()
        for library in self.tree(file):
            defined = pending & library.elf.symbols.exports
            providers.update(dict.fromkeys(defined, library))
            pending -= defined
        return providers

    def _versioned_providers(
        self, file: BinaryFile, names: set[str]
    ) -> dict[str, BinaryFile | None]:
        """Return the providers of the names whose version says which library is meant."""
        providers: dict[str, BinaryFile | None] = {}
        for name, soname in versioned_imports(file):
            if name not in names:
                continue
            library = self.find(file, soname)
            # A library outside the wheel may be another release than the file was built for, so
            # only a library in the wheel must really define the name.
            if library and library.owner is file.owner and name not in library.elf.symbols.exports:
                continue
            providers[name] = library
        return providers

    @cached_method
    def _files_by_name(self, dist: Dist) -> dict[str, list[BinaryFile]]:
        by_name = defaultdict(list)
        for file in self._search.catalog.files(dist):
            for name in file.names:
                by_name[name].append(file)
        return by_name
