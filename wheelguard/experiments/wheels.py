"""The experiment that runs a job with other wheels installed."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from wheelguard.experiments.experiment import Experiment
from wheelguard.text.prose import listing

if TYPE_CHECKING:
    from wheelguard.experiments.run_setup import RunSetup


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
        verb = "is" if len(self.wheels) == 1 else "are"
        return f"{listing(self.wheels)} {verb} installed"
