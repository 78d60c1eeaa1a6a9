"""One distribution as the publisher's rules see it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.search import LibrarySearch


@dataclass(frozen=True, eq=False)
class DistributionView:
    """The input of every rule for publishers."""

    dist: Dist
    search: LibrarySearch
    #: The paths that importing the targets loads.
    loaded: Collection[str]
    #: The report will explain only its errors, so other hazards need no fixes.
    is_brief: bool = False

    @property
    def catalog(self) -> Catalog:
        """The catalog that reads the files."""
        return self.search.catalog

    @property
    def is_system_known(self) -> bool:
        """Whether the distribution is to run on the system that the search looks at."""
        return self.search.is_system_known(self.dist)

    @cached_property
    def files(self) -> list[BinaryFile]:
        """The distribution's libraries and programs."""
        return self.catalog.files(self.dist)

    def loads_any(self, files: Iterable[BinaryFile]) -> bool:
        """Say whether importing the targets loads any of some files."""
        return any(file.path in self.loaded for file in files)
