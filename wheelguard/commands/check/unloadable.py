"""Confirm with real imports what the model says cannot be loaded."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from wheelguard.commands.check.order_runs import OrderRuns
from wheelguard.execution.records import Failure, Job
from wheelguard.model import Note
from wheelguard.rules.accounting.unloadable import Unloadable

#: Each import costs a process. The model alone speaks for a distribution's further modules.
_MOST_IMPORTS = 12


class ImportConfirmer:
    """Imports the public modules that seem to be broken, each in a process of its own."""

    def __init__(self, runs: OrderRuns) -> None:
        self._runs = runs
        #: Tell the user of each module that could not be tried.
        self.notes: list[Note] = []

    def confirm(self, entries: Sequence[Unloadable]) -> list[Unloadable]:
        """Return one distribution's entries, without the public modules that can be imported."""
        names = sorted({name for entry in entries for name in entry.public_modules})
        failures = {name: self._failure_of(name) for name in names[:_MOST_IMPORTS]}
        confirmed = []
        for entry in entries:
            broken = []
            for name in entry.public_modules:
                if name not in failures or self._confirms(failures[name], entry):
                    broken.append(name)
            if broken or not entry.public_modules:
                confirmed.append(dataclasses.replace(entry, public_modules=tuple(broken)))
        return confirmed

    def _failure_of(self, module: str) -> Failure | None:
        [record] = self._runs.executor.run(Job((module,)), deadline=self._runs.deadline)
        return record.failures[0] if record.failures else None

    def _confirms(self, failure: Failure | None, entry: Unloadable) -> bool:
        if failure is None:
            return False
        if failure.missing is None:
            return True
        if f"{entry.module}.".startswith(f"{failure.missing}."):
            return True  # the module is gone, perhaps with its whole package
        # The module is for an optional dependency, which may bring what the file needs.
        text = f"{failure.step.name} was NOT tested, since {failure.missing} is not installed."
        self.notes.append(Note(text, kind="untested"))
        return False
