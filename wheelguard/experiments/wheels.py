"""The experiment that runs a job with other wheels installed."""

from __future__ import annotations

import os
from dataclasses import dataclass

from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.run_setup import RunSetup
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class InstallWheels(Experiment):
    """Runs in a copy of the environment, with other releases, repaired wheels or a guard."""

    #: Exact requirements, or the paths of wheel files. Their dependencies are not added.
    wheels: tuple[str, ...]
    #: The distributions to leave out of the copy, besides those that the wheels replace.
    removed: tuple[str, ...] = ()

    def apply(self, run: RunSetup) -> None:
        run.install(self.wheels, self.removed)

    def placebo(self) -> Experiment:
        # A failure can depend on the environment's path, and then goes away in any copy.
        return InstallWheels(())

    def effect(self) -> str:
        names = [os.path.basename(wheel) for wheel in self.wheels]
        verb = "is" if len(self.wheels) == 1 else "are"
        return f"{listing(names)} {verb} installed"
