"""The interface for running a job again, and the changes that an experiment can make to a run."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from wheelguard.execution.records import Job, ObservedRecord, Order

if TYPE_CHECKING:
    from wheelguard.install.stand_in import StandIn
    from wheelguard.install.stand_in_cache import StandIns

#: The signal that asks a process for its Python stack. Packages handle SIGUSR1 and SIGUSR2
#: themselves, but rarely a real-time signal.
STACK_SIGNAL = 60


class CancelledError(Exception):
    """The whole job was interrupted, or its time is up."""


class CannotRunError(Exception):
    """An experiment cannot be run. The message says why."""


@dataclass(frozen=True)
class HiddenSymbols:
    """The symbols of an already loaded file that are hidden while ``root`` is being opened.

    They are hidden in the child's memory, and only for that moment. Hiding them in a copy of the
    file would also cut off the libraries that rightly use them.
    """

    #: None stands for the time when Python opens no file. Native code may open or bind then.
    root: str | None
    file: str
    #: For each symbol, the offset in the file of the byte that holds its visibility.
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class RunOverrides:
    """The changes that an experiment makes to a run. The default changes nothing."""

    #: Environment variables to add.
    env: Mapping[str, str] = field(default_factory=dict)
    #: Folders to add to the end of ``LD_LIBRARY_PATH``.
    library_folders: tuple[str, ...] = ()
    #: Python source to run before all imports.
    prelude: str = ""
    #: Each has a module, the source to run before its import, and the source to run afterwards.
    around: tuple[tuple[str, str, str], ...] = ()
    hidden: tuple[HiddenSymbols, ...] = ()
    #: Native files under the first folder of a pair are opened from the second.
    mirrors: tuple[tuple[str, str], ...] = ()
    #: Record all of the process's state. That loads ctypes before the imports.
    inspects: bool = False
    #: For an import order, the environment with other releases to run in.
    stand_in: StandIn | None = None

    def variables(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Return the environment variables to set in a process that would inherit some others."""
        variables = dict(self.env)
        if self.library_folders:
            earlier = {**inherited, **variables}.get("LD_LIBRARY_PATH")
            folders = [earlier, *self.library_folders] if earlier else self.library_folders
            variables["LD_LIBRARY_PATH"] = ":".join(folders)
        return variables

    def plan(self, packages: Sequence[str] = ()) -> dict[str, object]:
        """Return the settings for the hooks in the process under test, as plain values.

        The prelude runs before the first of the ``packages`` is imported.
        """
        return {
            "prelude": self.prelude,
            "packages": list(packages),
            "around": list(self.around),
            "hidden": [dataclasses.astuple(symbols) for symbols in self.hidden],
            "mirrors": dict(self.mirrors),
            "inspects": self.inspects,
            "stack_signal": STACK_SIGNAL,
        }


class Executor(Protocol):
    """Runs a job again with overrides: an import order, or the user's own command."""

    @property
    def scratch(self) -> Path:
        """A temporary folder for the files that experiments make."""

    def job(self, order: Order) -> Job:
        """Return the job that runs an order with every probe."""

    def stand_ins(self) -> StandIns:
        """Return the copies of the environment. Raises ``CannotRunError`` if none can be used."""

    def run(
        self, job: Job, overrides: RunOverrides, deadline: float, *, traced: bool = False
    ) -> Sequence[ObservedRecord]:
        """Run a job once. Raises ``CancelledError`` at the deadline."""
