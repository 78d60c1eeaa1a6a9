"""Find the file that each needed library and each reference of a distribution was built for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from os.path import dirname

from wheelguard.binary.elf.symbols import HIDDEN_VERSION
from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import Search


def versioned_imports(file: BinaryFile) -> Iterable[tuple[str, str]]:
    """Yield each versioned symbol that a file imports, with the library that should define it."""
    symbols = file.elf.symbols
    for index, (library, _, _) in file.elf.needed_versions.items():
        for name in symbols.select(symbols.version & (HIDDEN_VERSION - 1) == index):
            yield name, library


class LinkResolver:
    """Resolves names as the loader would if the distribution were alone in the process."""

    def __init__(self, search: Search, dist: Dist) -> None:
        self._search = search
        self._dists = [dist, *search.catalog.site.dependencies(dist)[0]]

    def find(self, file: BinaryFile, name: str) -> BinaryFile | None:
        """Return the library for one of a file's ``DT_NEEDED`` names."""
        found = self._search.find(name, [file], as_built=True)
        if found and found.owner is file.owner:
            return found
        # A search path may be inherited from whoever loads the file, and Python may open a
        # library first, so that the loader knows its soname.
        for dist in self._dists:
            for each in self._by_name(dist).get(name, ()):
                is_beside = dirname(each.path) == dirname(file.path)
                if each.elf.kind == file.elf.kind and (is_beside or not found or found.owner):
                    return each
        return found

    @cached_method
    def tree(self, file: BinaryFile) -> list[BinaryFile]:
        """Return a file's direct and indirect dependencies, in the order of lookup."""
        tree, seen = [file], {file}
        for each in tree:
            for name in each.elf.needed:
                if (need := self.find(each, name)) and need not in seen:
                    seen.add(need)
                    tree.append(need)
        return tree[1:]

    def providers(self, file: BinaryFile, names: Iterable[str]) -> dict[str, BinaryFile | None]:
        """Return the provider of each name. None stands for a library that is not on this host.

        A name that none of the file's dependencies defines is left out.
        """
        pending = set(names)
        found: dict[str, BinaryFile | None] = {}
        for name, library in versioned_imports(file):
            if name in pending:
                meant = self.find(file, library)
                if not meant or meant.owner is not file.owner or name in meant.elf.symbols.exports:
                    found[name] = meant
        pending -= found.keys()
        for each in self.tree(file):
            defined = pending & each.elf.symbols.exports
            found.update(dict.fromkeys(defined, each))
            pending -= defined
        return found

    @cached_method
    def _by_name(self, dist: Dist) -> dict[str, list[BinaryFile]]:
        by_name = defaultdict(list)
        for file in self._search.catalog.files(dist):
            for name in file.names:
                by_name[name].append(file)
        return by_name
