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

    @property
    def catalog(self) -> Catalog:
        """The catalog that reads the files."""
        return self.search.catalog

    @cached_property
    def files(self) -> list[BinaryFile]:
        """The distribution's libraries and programs."""
        return self.catalog.files(self.dist)

    def loads_any(self, files: Iterable[BinaryFile]) -> bool:
        """Say whether importing the targets loads any of some files."""
        return any(file.path in self.loaded for file in files)
