"""List the libraries that distributions take from a Linux system, whether it has them or not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from posixpath import basename

from wheelguard.actions.system import InstallSystemPackage, RunLdconfig
from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.model import SystemLibrary
from wheelguard.rules import manylinux
from wheelguard.rules.accounting.linking import distributions_shipping, may_be_in_a_dependency
from wheelguard.rules.hazard import Hazard
from wheelguard.system import package_names
from wheelguard.system.os_release import OsRelease
from wheelguard.system.wanted_library import WantedLibrary


@dataclass(frozen=True)
class SystemLibraries:
    """Describes the system's libraries for the report, which merges the entries of one name."""

    search: GlibcSearch
    #: False for wheels that may be installed anywhere. Then nothing counts as found or missing.
    is_known: bool

    def linked_by(self, dist: Dist, loaded: Container[str]) -> Iterator[SystemLibrary]:
        """Yield what a distribution's files link. The imports load the files in ``loaded``."""
        users_of: dict[str, list[BinaryFile]] = defaultdict(list)
        for file in self.search.catalog.files(dist):
            if file.native.system == "linux":
                for name in file.native.needed:
                    users_of[name].append(file)

        for name, users in users_of.items():
            found = self.search.find(name, [users[0]])
            if manylinux.is_loader(name) or self._comes_from_a_wheel(name, dist, found):
                continue
            is_loaded = any(user.path in loaded for user in users)
            yield self.describe(WantedLibrary(name), dist, found, is_required=is_loaded)

    def _comes_from_a_wheel(self, name: str, dist: Dist, found: BinaryFile | None) -> bool:
        catalog = self.search.catalog
        if found is None:
            if distributions_shipping(name, catalog):
                return True
            return may_be_in_a_dependency(name, dist, self.search)
        if found.owner is not None:
            return True
        # A copy that the loader does not find by itself is meant to be opened first.
        dependencies, _absent = catalog.site.dependencies(dist)
        return bool(distributions_shipping(name, catalog, among=[dist, *dependencies]))

    def opened_in(self, bindings: Bindings) -> Iterator[SystemLibrary]:
        """Yield what the Python code of distributions has opened in a real process."""
        catalog = self.search.catalog
        for path, loaded in bindings.objects.items():
            location = loaded.cause.location
            if loaded.root != path or loaded.cause.route not in ("ctypes", "cffi") or not location:
                continue
            dist = catalog.site.author(location.file)
            if dist is None or dist.kind != "distribution" or catalog.site.owner(path):
                continue
            library = WantedLibrary(basename(loaded.name))
            is_required = loaded.cause.target is not None
            yield self.describe(library, dist, catalog.get(path), is_required=is_required)

    def describe(
        self, library: WantedLibrary, dist: Dist, found: BinaryFile | None, *, is_required: bool
    ) -> SystemLibrary:
        """Describe one library of a distribution. ``found`` is the file that the loader gets."""
        release = self.search.release if self.is_known else OsRelease()
        is_found = found is not None if self.is_known else None
        name = _soname(library, release)
        if library.is_any_version and self.is_known and found:
            name = found.native.soname or name
        return SystemLibrary(
            name=name,
            needed_by=(dist.name,),
            # Whether an import fails for a missing library is for the findings to say.
            required=is_required and is_found is not False,
            found=is_found,
            packages=package_names.installable_names(library, release, self.search.machine),
        )


def lacking_for(hazard: Hazard, *, is_error: bool) -> Iterator[SystemLibrary]:
    """Yield the libraries that have to be installed in order to remove a hazard."""
    for action in hazard.fixes:
        if isinstance(action, RunLdconfig):
            for library in action.libraries:
                yield SystemLibrary(library.name, hazard.distributions, is_error, found=False)
        if not isinstance(action, InstallSystemPackage):
            continue
        for library in action.libraries:
            yield SystemLibrary(
                name=_soname(library, action.release),
                needed_by=hazard.distributions,
                required=is_error,
                found=False,
                packages=package_names.installable_names(library, action.release, action.machine),
            )


def _soname(library: WantedLibrary, release: OsRelease) -> str:
    """Return the name that the loader would get, also where Python code accepts any version."""
    return package_names.real_soname(library, release) or library.name
