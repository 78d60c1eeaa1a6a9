"""Find what would keep glibc's loader from loading one file of an installed distribution."""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename

from wheelguard.binary.elf.symbols import STB_WEAK
from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.hosts import startup_files
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.rules import manylinux
from wheelguard.rules.accounting.dependency_links import Chain, DependencyLinks
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.old_versions import lacking_versions, old_libraries
from wheelguard.rules.dependencies.requirements import Requirements
from wheelguard.rules.linux import changed_soname
from wheelguard.rules.names import symbol_listing
from wheelguard.system import package_names
from wheelguard.system.wanted_library import WantedLibrary

_MOST_SYMBOLS = 2
_PYTHON_PREFIXES = ("Py", "_Py", "PY_")


@dataclass(frozen=True, eq=False)
class LinkCheck:
    """Loads single files in a model. In doubt a file loads, since Python code may help it."""

    search: GlibcSearch
    #: Gives what is wrong with the own files of a distribution.
    unfit_files: Callable[[Dist], Mapping[str, Obstacle]]
    #: Gives the distributions that importing a distribution reaches, declared or not.
    imported_by: Callable[[Dist], Collection[Dist]]
    requirements: Requirements

    @cached_property
    def dependencies(self) -> DependencyLinks:
        """The check of what files need of other distributions."""
        return DependencyLinks(self, self.requirements)

    def obstacle(self, root: BinaryFile, *, with_symbols: bool) -> Obstacle | None:
        """Return the first reason why a file cannot be opened, or None if it would load."""
        chains, unfound = self.closure(root)
        lacking = []
        for name, chain in unfound:
            if obstacle := self._missing_library(name, chain):
                lacking.append(obstacle)
        is_broken = any(obstacle.fault.is_of_install for obstacle in lacking)
        # No library of the system helps where the dependency is of the wrong release or build.
        if not is_broken and (obstacle := self.dependencies.obstacle(root)):
            return obstacle
        if lacking:
            return _joined(lacking, root)
        if obstacle := self._old_library(chains):
            return obstacle
        if with_symbols and root.owner and not self.lacks_dependencies(root.owner):
            return self._undefined_symbols(root)
        return None

    @cached_method
    def foreign_symbols(self, root: BinaryFile) -> frozenset[str]:
        """Return the symbols that a file takes neither from Python nor from its own libraries."""
        chains, unfound = self.closure(root)
        if unfound:
            return frozenset()  # a library that is not found may define any symbol
        symbols = root.elf.symbols
        wanted = symbols.select(
            symbols.referenced & ~symbols.exported & (symbols.binding != STB_WEAK)
        )
        providers = [*self._startup(), *(chain[0] for chain in chains)]
        undefined = _not_defined(frozenset(wanted), providers)
        if self._has_python():
            return undefined
        return frozenset(name for name in undefined if not name.startswith(_PYTHON_PREFIXES))

    def lacks_dependencies(self, dist: Dist) -> bool:
        """Say whether a wheel file is scanned without some of the wheels that it requires."""
        if not dist.wheel:
            return False
        _present, unread = self.search.catalog.site.dependencies(dist)
        return bool(unread)

    @cached_method
    def _has_python(self) -> bool:
        """Say whether the interpreter's symbols are known. For a root, there may be none to ask."""
        if not self.search.linux.is_root:
            return not self.search.is_python_absent
        return any("PyErr_Occurred" in file.native.exports for file in self._startup())

    def unloaded_symbols(self, root: BinaryFile, opened: Iterable[BinaryFile]) -> Obstacle | None:
        """Return an obstacle if a file needs symbols that do not come with the opened files."""
        wanted = _not_defined(self.foreign_symbols(root), self._with_libraries(opened))
        if not wanted:
            return None
        names = symbol_listing(sorted(wanted), _MOST_SYMBOLS)
        reason = f"needs {names}, which no library that the import is known to load defines"
        return Obstacle(Fault.UNLOADED_SYMBOL, root.label, reason)

    def is_defined_at_start(self, symbol: str) -> bool:
        """Say whether a Python process may have a symbol before it opens any library."""
        files = self._startup()
        return not files or any(symbol in file.native.exports for file in files)

    @cached_method
    def _startup(self) -> list[BinaryFile]:
        """List the interpreter, the preloaded files, and all that those need."""
        files: list[BinaryFile] = []
        for file in startup_files(self.search):
            chains, _unfound = self.closure(file)
            files += [chain[0] for chain in chains]
        return files

    def closure(self, root: BinaryFile) -> tuple[list[Chain], list[tuple[str, Chain]]]:
        """Return the files that come with a file, and the names that the loader does not find."""
        chains: list[Chain] = [(root,)]
        unfound = []
        known = set(root.names)
        for chain in chains:  # the list grows during the loop
            for name in chain[0].native.needed:
                if name in known:
                    continue
                known.add(name)
                if file := self.search.find(name, chain):
                    chains.append((file, *chain))
                else:
                    unfound.append((name, chain))
        return chains, unfound

    def _missing_library(self, name: str, chain: Chain) -> Obstacle | None:
        user = chain[0]
        dist = chain[-1].owner
        if any(name in file.names for file in self._startup()) or manylinux.is_loader(name):
            return None

        if dist is None:  # Python code has opened a library of the system
            return Obstacle.lacking(user.label, [WantedLibrary(name)])

        for owner in self._related(dist):
            for label, obstacle in self.unfit_files(owner).items():
                if basename(label) == name and obstacle.fault is not Fault.LEFTOVER:
                    return obstacle
        if self._may_be_loaded_first(name, dist):
            return None
        if changed_soname.find_change(name, chain, self.search):
            return None  # that rule knows the better fix
        if may_be_in_a_dependency(name, dist, self.search):
            return None  # the publishers' rule says that this was not tested
        return Obstacle.lacking(user.label, [WantedLibrary(name)])

    def _may_be_loaded_first(self, name: str, dist: Dist) -> bool:
        """Say whether Python code may load a wheel's copy, which the loader then reuses."""
        owners = distributions_shipping(name, self.search.catalog)
        if not owners:
            return False
        if not owners.isdisjoint(self._related(dist)):
            return True
        # If only wheels have the library, every user of the file has to import such a wheel first.
        if not package_names.can_supply(WantedLibrary(name), self.search.release):
            return True
        return not owners.isdisjoint(self.imported_by(dist))

    def may_load_first(self, owner: Dist, dist: Dist) -> bool:
        """Say whether importing a distribution may load the libraries of an owner."""
        return owner in self._related(dist) or owner in self.imported_by(dist)

    def is_shipped(self, name: str) -> bool:
        """Say whether any distribution of the site has a library."""
        return is_shipped(name, self.search.catalog)

    def defined_nowhere(
        self, wanted: frozenset[str], linked: Iterable[BinaryFile], dist: Dist
    ) -> frozenset[str]:
        """Return the symbols that a distribution's file gets in no way."""
        wanted = _not_defined(wanted, [*self._startup(), *linked])
        # The package or a dependency may make any of its files global.
        for owner in self._related(dist):
            if not wanted:
                break
            wanted = _not_defined(wanted, self._with_libraries(self.search.catalog.files(owner)))
        return wanted

    @cached_method
    def _related(self, dist: Dist) -> list[Dist]:
        dependencies, _absent = self.search.catalog.site.dependencies(dist)
        return [dist, *dependencies]

    def _old_library(self, chains: Sequence[Chain]) -> Obstacle | None:
        if self.search.linux.is_musl:
            return None  # musl's loader does not check versions
        by_name = {name: chain[0] for chain in chains for name in chain[0].names}
        lacking = []
        for chain in chains:
            if chain[0].owner is None:
                continue
            for need in lacking_versions(chain[0], by_name):
                # Python code may load a wheel's copy of the library first.
                shipped = self.search.catalog.site.native_files_like(need.library)
                if not any(basename(label).startswith(need.library) for _owner, label in shipped):
                    lacking.append(need)
        return old_libraries(lacking)

    def _undefined_symbols(self, root: BinaryFile) -> Obstacle | None:
        assert root.owner is not None
        wanted = self.defined_nowhere(self.foreign_symbols(root), (), root.owner)
        if not wanted:
            return None
        # A file need not link the dependency whose symbols are global.
        files = []
        for dependency in self._related(root.owner):
            if dependency.name in root.owner.requires:
                files += self.search.catalog.files(dependency)
        if obstacle := self.dependencies.lacking_symbols(root, sorted(wanted), files):
            return obstacle
        reason = f"needs {symbol_listing(sorted(wanted), _MOST_SYMBOLS)}, which no library defines"
        return Obstacle(Fault.UNDEFINED_SYMBOL, root.label, reason)

    def _with_libraries(self, files: Iterable[BinaryFile]) -> Iterator[BinaryFile]:
        """Yield each file, and all that it needs."""
        for file in files:
            chains, _unfound = self.closure(file)
            yield from (chain[0] for chain in chains)


def is_shipped(name: str, catalog: Catalog) -> bool:
    """Say whether any distribution of the site has a library."""
    return bool(distributions_shipping(name, catalog))


def distributions_shipping(
    name: str, catalog: Catalog, among: Container[Dist] | None = None
) -> set[Dist]:
    """Return the distributions that have a library with a file name or soname.

    With ``among``, the files of all other distributions are not read.
    """
    owners = set()
    for owner, label in catalog.site.native_files_like(name):
        if among is not None and owner not in among:
            continue
        if stem(label) == stem(name):
            file = catalog.get(catalog.site.path(owner, label))
            if basename(label) == name or (file and name in file.names):
                owners.add(owner)
    return owners


def may_be_in_a_dependency(name: str, dist: Dist, search: GlibcSearch) -> bool:
    """Say whether a library is likelier to be in a wheel that was not read than in a system."""
    if not dist.wheel:
        return False
    _present, unread = search.catalog.site.dependencies(dist)
    if not unread or name in manylinux.allowed_libraries(dist.platforms):
        return False
    return not package_names.can_supply(WantedLibrary(name), search.release)


def _joined(obstacles: Sequence[Obstacle], root: BinaryFile) -> Obstacle:
    """Return one obstacle with all libraries that are missing. A broken install comes first."""
    missing: list[WantedLibrary] = []
    for obstacle in obstacles:
        if obstacle.fault.is_of_install:
            return obstacle
        missing += obstacle.missing
    # Where several of the files that come with the root lack something, the root is named.
    files = {obstacle.file for obstacle in obstacles}
    return Obstacle.lacking(files.pop() if len(files) == 1 else root.label, missing)


def _not_defined(wanted: frozenset[str], providers: Iterable[BinaryFile]) -> frozenset[str]:
    for provider in providers:
        if not wanted:
            break
        wanted = wanted - provider.native.exports
    return wanted
