"""How the analysis runs a job again, and how such a run can differ from a plain one."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from wheelguard.execution.records import Job, ObservedRecord, Order
from wheelguard.install.stand_in import StandIn
from wheelguard.install.stand_in_cache import StandIns

#: Asks a process for its Python stack. Packages claim SIGUSR1 and SIGUSR2, but hardly this one.
STACK_SIGNAL = 60


class CancelledError(Exception):
    """The whole job was interrupted, or its time is up."""


class CannotRunError(Exception):
    """An experiment cannot be run. The message says why."""


@dataclass(frozen=True)
class HiddenSymbols:
    """While ``root`` is being opened, some of an already loaded file's symbols are hidden.

    This is done in the child's memory, and only for that moment: in a copy of the file, hiding
    them would also cut off the libraries that rightly use them.
    """

    #: None stands for the time when Python opens nothing. Native code may open or bind then.
    root: str | None
    file: str
    #: Where in the file each symbol's visibility is.
    offsets: tuple[int, ...]


@dataclass(frozen=True)
class RunOverrides:
    """The changes that an experiment makes to a run. The default changes nothing."""

    env: Mapping[str, str] = field(default_factory=dict)
    #: Python source to run before all imports, and around the import of one module.
    prelude: str = ""
    around: tuple[tuple[str, str, str], ...] = ()
    hidden: tuple[HiddenSymbols, ...] = ()
    #: Native files under the first folder of a pair are opened from the second.
    mirrors: tuple[tuple[str, str], ...] = ()
    #: Record all of the process's state. That loads ctypes before the imports.
    inspects: bool = False
    #: For an import order, the environment with other releases to run in.
    stand_in: StandIn | None = None

    def plan(self, packages: Sequence[str] = ()) -> dict[str, object]:
        """Return what the hooks need. The prelude runs before the first of the ``packages``."""
        return {
            "prelude": self.prelude,
            "packages": list(packages),
            "around": list(self.around),
            "hidden": list(map(dataclasses.astuple, self.hidden)),
            "mirrors": dict(self.mirrors),
            "inspects": self.inspects,
            "stack_signal": STACK_SIGNAL,
        }


class Executor(Protocol):
    """Runs a job again with overrides: an import order, or the user's own command."""

    @property
    def scratch(self) -> Path:
        """A folder for copies."""

    def job(self, order: Order) -> Job:
        """Return the job that runs an order with every probe."""

    def stand_ins(self) -> StandIns:
        """Return the copies of the environment. Raises ``CannotRunError`` if none can be used."""

    def run(
        self, job: Job, overrides: RunOverrides, deadline: float, *, traced: bool = False
    ) -> Sequence[ObservedRecord]:
        """Run a job once. Raises ``CancelledError`` at the deadline."""
