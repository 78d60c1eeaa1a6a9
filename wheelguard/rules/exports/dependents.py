"""Find everything that the other distributions of a site use from one distribution.

This is the thorough search. It also finds the distributions that need a library without declaring
the requirement, and it reads their sources.
"""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.exports.link_resolver import LinkResolver
from wheelguard.rules.exports.name_lookups import NameLookups, read_lookups


class DependentUses:
    """The names that dependent distributions use."""

    def __init__(self) -> None:
        #: The file names and sonames in their ``DT_NEEDED`` lists.
        self.files: set[str] = set()
        #: The symbols that the loader may bind for them.
        self.symbols: set[str] = set()
        #: What each of them may look up at run time.
        self.lookups: list[NameLookups] = []


def find_dependent_uses(dist: Dist, search: LibrarySearch) -> DependentUses:
    """Collect the uses by the distributions that require ``dist`` or need one of its libraries."""
    catalog = search.catalog
    offered: set[str] = set()
    for file in catalog.files(dist):
        offered |= file.names

    uses = DependentUses()
    for other in catalog.site.distributions.values():
        if other is dist:
            continue
        links = LinkResolver(search, other)
        files = catalog.files(other)
        libraries = _libraries_needed_from(dist, offered, files, links)
        dependencies, _absent = catalog.site.dependencies(other)
        if libraries or dist in dependencies:
            uses.files |= libraries
            uses.symbols |= _symbols_needed_from(dist, libraries, files, links)
            uses.lookups.append(read_lookups(other, catalog))
    return uses


def _libraries_needed_from(
    dist: Dist, offered: set[str], files: Sequence[BinaryFile], links: LinkResolver
) -> set[str]:
    """Return the offered names that some files need, and do not find anywhere but in ``dist``."""
    needed = set()
    for file in files:
        for name in offered.intersection(file.native.needed):
            library = links.find(file, name)
            if library is None or library.owner_name == dist.name:
                needed.add(name)
    return needed


def _symbols_needed_from(
    dist: Dist, libraries: set[str], files: Sequence[BinaryFile], links: LinkResolver
) -> set[str]:
    """Return the symbols that the files of another distribution may take from ``dist``."""
    own_exports: set[str] = set()
    for file in files:
        own_exports |= file.native.exports

    symbols: set[str] = set()
    for file in files:
        providers = links.providers(file, file.native.imports)
        # A name that nothing defines may come from a library that was loaded globally.
        symbols |= file.native.imports - providers.keys() - own_exports

        is_linked = not libraries.isdisjoint(file.native.needed)
        for name, provider in providers.items():
            if provider is None:
                # The library that was not found may be one of those in `libraries`.
                if is_linked:
                    symbols.add(name)
            elif provider.owner_name == dist.name:
                symbols.add(name)
        if is_linked:
            # Inline functions share their variables.
            symbols |= file.native.variables
    return symbols
