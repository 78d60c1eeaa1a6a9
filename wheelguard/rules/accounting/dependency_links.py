"""Find the libraries and the symbols that a file needs of a dependency which lacks them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from wheelguard.binary.elf.symbols import HIDDEN_VERSION, STB_WEAK
from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.rules import manylinux
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.dependencies import suppliers
from wheelguard.rules.dependencies.misfit import Misfit
from wheelguard.rules.dependencies.requirements import Requirements
from wheelguard.rules.dependencies.suppliers import SymbolSupplier
from wheelguard.rules.linux import changed_soname
from wheelguard.rules.names import symbol_listing
from wheelguard.system import package_names
from wheelguard.system.wanted_library import WantedLibrary
from wheelguard.text.prose import listing

_MOST_SYMBOLS = 2
#: To look for similar symbols is slow, and the first few tell whose they are.
_MOST_COMPARED = 5
#: The highest index that stands for no version.
_UNVERSIONED = 1

#: A file, the file that needs it, and so on.
Chain = tuple[BinaryFile, ...]


class LinkModel(Protocol):
    """What this check asks of ``LinkCheck``, of which it is a part."""

    @property
    def search(self) -> GlibcSearch:
        """The loader's search."""

    def closure(self, root: BinaryFile) -> tuple[list[Chain], list[tuple[str, Chain]]]:
        """Return the files that come with a file, and the names that are not found."""

    def may_load_first(self, owner: Dist, dist: Dist) -> bool:
        """Say whether importing a distribution may load the libraries of an owner."""

    def is_shipped(self, name: str) -> bool:
        """Say whether any distribution has a library."""

    def defined_nowhere(
        self, wanted: frozenset[str], linked: Iterable[BinaryFile], dist: Dist
    ) -> frozenset[str]:
        """Return the symbols that a distribution's file gets in no way."""


class _Links(NamedTuple):
    """What comes with a file, if the dependencies have loaded their own libraries first."""

    files: list[BinaryFile]
    #: The libraries that the distribution's own files need, and that nobody has.
    absent: list[str]


@dataclass(frozen=True, eq=False)
class DependencyLinks:
    """Checks the links between distributions. That needs no knowledge of the system."""

    check: LinkModel
    requirements: Requirements

    @cached_method
    def obstacle(self, root: BinaryFile) -> Obstacle | None:
        """Return what a dependency lacks for a file, if the files show whose fault that is."""
        dist = root.owner
        if dist is None or not self._links_other_distribution(dist):
            return None
        links = self._links(root, dist)
        foreign = [file for file in links.files if file.owner not in (None, dist)]
        if not foreign:
            return None
        if links.absent:
            return self._lacking_libraries(root, dist, links.absent, foreign)

        for user in links.files:
            if user.owner is not dist:
                continue
            if obstacle := self._lacking_version(user, dist, foreign):
                return obstacle
            undefined = self._undefined(user, dist, links.files)
            if undefined and (obstacle := self.lacking_symbols(user, undefined, foreign)):
                return obstacle
        return None

    def lacking_symbols(
        self, user: BinaryFile, symbols: Sequence[str], files: Sequence[BinaryFile]
    ) -> Obstacle | None:
        """Put undefined symbols down to the owner of the file that has similar symbols."""
        supplier = suppliers.symbol_supplier(symbols[:_MOST_COMPARED], files)
        if supplier is None:
            return None
        return symbol_obstacle(user, symbols, supplier, self.requirements)

    @cached_method
    def _links_other_distribution(self, dist: Dist) -> bool:
        """Say quickly whether any file may get a library from another distribution. Few do."""
        catalog = self.check.search.catalog
        own: set[str] = set()
        needed: set[str] = set()
        for file in catalog.files(dist):
            own.update(file.names)
            needed.update(file.native.needed)
        for name in needed - own:
            if any(owner is not dist for owner, _file in catalog.site.native_files_like(name)):
                return True
        return False

    def _links(self, root: BinaryFile, dist: Dist) -> _Links:
        files: dict[BinaryFile, None] = {}
        absent: dict[str, None] = {}
        pending = [root]
        while pending:
            chains, unfound = self.check.closure(pending.pop(0))
            files.update(dict.fromkeys(chain[0] for chain in chains))
            for name, chain in unfound:
                copies = self._shipped_copies(name, dist)
                pending += [copy for copy in copies if copy not in files and copy not in pending]
                if not copies and chain[0].owner is dist and not self._is_given(name, dist):
                    absent[name] = None
        return _Links(list(files), list(absent))

    def _is_given(self, name: str, dist: Dist) -> bool:
        """Say whether every system has a library, though the model of this one may not."""
        return manylinux.is_loader(name) or name in manylinux.allowed_libraries(dist.platforms)

    @cached_method
    def _shipped_copies(self, name: str, dist: Dist) -> list[BinaryFile]:
        """Return the files that Python code may have loaded, so that the loader reuses them."""
        catalog = self.check.search.catalog
        copies = []
        for owner, label in catalog.site.native_files_like(name):
            if label.rpartition("/")[2].partition(".")[0] != name.partition(".")[0]:
                continue
            file = catalog.get(catalog.site.path(owner, label))
            if file and name in file.names and self.check.may_load_first(owner, dist):
                copies.append(file)
        return copies

    def _lacking_libraries(
        self, root: BinaryFile, dist: Dist, absent: Sequence[str], foreign: Sequence[BinaryFile]
    ) -> Obstacle | None:
        search = self.check.search
        kin: dict[str, BinaryFile] = {}
        for name in absent:
            supplier = suppliers.library_supplier(name, foreign)
            if supplier and self._is_only_from(name, supplier, dist):
                if changed_soname.find_change(name, [root], search):
                    return None  # that rule knows in which direction to move
                kin[name] = supplier
        if not kin:
            return None

        supplier = next(iter(kin.values()))
        assert supplier.owner is not None
        names = [name for name, file in kin.items() if file.owner is supplier.owner]
        misfit = Misfit.of_link(dist, supplier.owner, self.requirements, lacks_library=True)
        reason = (
            f"needs {listing(names)}, which {misfit.installed} does not have, though it has "
            f"{supplier.name}, which the file also needs"
        )
        return Obstacle(
            Fault.DEPENDENCY_LACKS_LIBRARY, root.label, reason, library=names[0], misfit=misfit
        )

    def _is_only_from(self, name: str, supplier: BinaryFile, dist: Dist) -> bool:
        """Say whether a library can have come from nowhere but the supplier's distribution."""
        assert supplier.owner is not None
        search = self.check.search
        if package_names.can_supply(WantedLibrary(name), search.release):
            return False
        for owner in (dist, supplier.owner):
            if any(file.rpartition("/")[2] == name for file in owner.missing_files):
                return False  # the installation is broken
        # A family can be spread over several distributions, of which one may not be here.
        site = search.catalog.site
        for required in dist.requires:
            if required.startswith(supplier.owner.name) and site.distribution(required) is None:
                return False
        return not self.check.is_shipped(name)

    def _lacking_version(
        self, user: BinaryFile, dist: Dist, foreign: Sequence[BinaryFile]
    ) -> Obstacle | None:
        if self.check.search.linux.is_musl:
            return None  # musl's loader does not check versions
        for index, version in user.elf.needed_versions.items():
            providers = [file for file in foreign if version.file in file.names]
            if version.is_weak or not providers:
                continue
            # With another copy that has the version, the order of the imports decides.
            copies = [*providers, *self._shipped_copies(version.file, dist)]
            if all(_lacks_version(copy, version.name) for copy in copies):
                return version_obstacle(user, version.name, providers[0], self.requirements)

            # The loader takes a symbol of that version from any file, not only from the named one.
            moved = _needed_in_version(user, index)
            for file in dict.fromkeys([*foreign, *copies]):
                if moved and not moved.isdisjoint(file.native.exports):
                    moved -= _exports_in_version(file, version.name)
            if names := sorted(moved & providers[0].native.exports):
                needed = f"{version.name} of {symbol_listing(names, _MOST_SYMBOLS)}"
                return version_obstacle(user, needed, providers[0], self.requirements)
        return None

    def _undefined(self, user: BinaryFile, dist: Dist, linked: Sequence[BinaryFile]) -> list[str]:
        symbols = user.elf.symbols
        wanted = symbols.select(
            symbols.referenced & ~symbols.exported & (symbols.binding != STB_WEAK)
        )
        of_packages = frozenset(name for name in wanted if not suppliers.is_of_runtime(name))
        return sorted(self.check.defined_nowhere(of_packages, linked, dist))


def _needed_in_version(user: BinaryFile, index: int) -> frozenset[str]:
    symbols = user.elf.symbols
    is_needed = symbols.referenced & ~symbols.exported & (symbols.binding != STB_WEAK)
    return symbols.select(is_needed & (symbols.version % HIDDEN_VERSION == index))


def _exports_in_version(file: BinaryFile, version: str) -> frozenset[str]:
    """Return the exports that have a version, and those with none, which serve for any."""
    symbols = file.elf.symbols
    indexes = symbols.version % HIDDEN_VERSION
    fits = indexes <= _UNVERSIONED
    for index, name in file.elf.defined_versions.items():
        if name == version:
            fits |= indexes == index
    return symbols.select(symbols.exported & fits)


def _lacks_version(file: BinaryFile, version: str) -> bool:
    defined = file.elf.defined_versions.values()
    return bool(defined) and version not in defined


def symbol_obstacle(
    user: BinaryFile, symbols: Sequence[str], supplier: SymbolSupplier, requirements: Requirements
) -> Obstacle:
    """Describe the symbols that a file needs of a dependency in vain."""
    assert user.owner is not None
    assert supplier.file.owner is not None
    misfit = Misfit.of_link(user.owner, supplier.file.owner, requirements, lacks_library=False)
    ordered = tuple(dict.fromkeys([supplier.symbol, *symbols]))
    are = "is" if len(ordered) == 1 else "are"
    reason = (
        f"needs {symbol_listing(ordered, _MOST_SYMBOLS)}, which {are} missing from the libraries "
        f"of {misfit.installed} ({supplier.file.label})"
    )
    if difference := supplier.difference(is_one_of_several=len(ordered) > 1):
        reason += f". {difference}"
    return Obstacle(
        Fault.DEPENDENCY_LACKS_SYMBOL, user.label, reason, misfit=misfit, symbols=ordered
    )


def version_obstacle(
    user: BinaryFile, version: str, provider: BinaryFile, requirements: Requirements
) -> Obstacle:
    """Describe the symbol version that a file needs of a dependency in vain."""
    assert user.owner is not None
    assert provider.owner is not None
    misfit = Misfit.of_link(user.owner, provider.owner, requirements, lacks_library=False)
    reason = (
        f"needs the version {version}, which is missing from the libraries of "
        f"{misfit.installed} ({provider.label})"
    )
    return Obstacle(Fault.DEPENDENCY_LACKS_SYMBOL, user.label, reason, misfit=misfit)
