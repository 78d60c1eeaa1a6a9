"""The experiments that change how the loader binds symbols and library names."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from dataclasses import dataclass

from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.mirror import EditAction, FileEdit
from wheelguard.experiments.run_setup import RunSetup
from wheelguard.inventory.binary_file import BinaryFile

_EFFECTS: dict[EditAction, str] = {
    "hide": "these references are bound to the expected copy",
    "rename": "one of the two files gets another soname",
    "demote": "each file keeps its own variables",
    "rekey": "the package gets a registry of its own",
}


@dataclass(frozen=True)
class Unbind(Experiment):
    """Hides symbols of ``provider`` from ``root``, and from the files that load with ``root``."""

    #: A file that Python opens. None stands for native loads and lazy calls at any other time.
    root: str | None
    provider: BinaryFile
    symbols: frozenset[str]

    def apply(self, run: RunSetup) -> None:
        run.hide_symbols(self.root, self.provider, self.symbols)

    def effect(self) -> str:
        return _EFFECTS["hide"]

    def hides_symbols(self) -> bool:
        return True

    def without_symbols(self, symbols: Collection[str]) -> Experiment:
        return dataclasses.replace(self, symbols=self.symbols.difference(symbols))

    def needs_symbol_trace(self) -> bool:
        return True


@dataclass(frozen=True)
class EditCopy(Experiment):
    """Loads an edited scratch copy of a file. ``FileEdit`` describes the actions."""

    file: BinaryFile
    action: EditAction
    names: frozenset[str]

    def apply(self, run: RunSetup) -> None:
        run.edit_copy(FileEdit(self.file, self.action, self.names))

    def placebo(self) -> Experiment:
        return dataclasses.replace(self, names=frozenset())

    def effect(self) -> str:
        return _EFFECTS[self.action]

    def hides_symbols(self) -> bool:
        return self.action == "hide"

    def without_symbols(self, symbols: Collection[str]) -> Experiment:
        return dataclasses.replace(self, names=self.names.difference(symbols))

    def needs_symbol_trace(self) -> bool:
        return self.action != "rekey"

    def loads_scratch_files(self) -> bool:
        return True
