"""The interface of a system's loader: how it finds files, and a model of what it binds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.bindings import Bindings, OpenCall


@dataclass(frozen=True, eq=False)
class LibrarySearch(ABC):
    """The search rules of one process."""

    system: ClassVar[System]
    catalog: Catalog

    @abstractmethod
    def find(
        self, name: str, chain: Sequence[BinaryFile], *, as_built: bool = False
    ) -> BinaryFile | None:
        """Return the file that the loader would find for a library's name.

        ``chain`` is the file that needs the library, then the file that needed that, and so on.
        ``as_built`` ignores the user's variables, to get the file that the publisher meant.
        """

    @abstractmethod
    def is_runtime(self, path: str) -> bool:
        """Tell whether a file is named like a basic library of Python or of the system."""

    def is_system_known(self, dist: Dist) -> bool:
        """Tell whether the libraries that this search finds are those that a distribution gets."""
        return False

    @cached_method
    def intended(self, chain: tuple[BinaryFile, ...]) -> dict[str, BinaryFile]:
        """Return the file that the publisher meant for each name that ``chain[0]`` needs."""
        files = {}
        for name in chain[0].native.needed:
            if file := self.find(name, chain, as_built=True):
                files[name] = file
        return files

    def with_bindings(self, bindings: Bindings) -> Bindings:
        """Add to a record of loads the bindings that follow from their order alone."""
        return bindings


class LoaderModel(Protocol):
    """Predicts from the files alone what a loader does."""

    @property
    def search(self) -> LibrarySearch:
        """The search rules of the processes that the model predicts."""

    def predict(self, opens: Iterable[OpenCall]) -> Bindings:
        """Return the bindings of a new process that opens these files."""
