"""The fixes that take back some of the changes since an earlier lock file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.actions.packages import Pin
from wheelguard.binary.native_file import System
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.wheels import InstallWheels
from wheelguard.model import Apply
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class HoldBack(Pin):
    """Pin the earlier releases of some distributions."""

    #: The distributions that must go too. Only the releases that are replaced require them.
    dropped: tuple[str, ...] = ()

    @property
    def is_only_pins(self) -> bool:
        return not self.dropped

    def advice(self) -> str:
        if not self.dropped:
            return super().advice()
        return f"{super().advice()}, and uninstall {_all(self.dropped)}"

    def experiment(self) -> Experiment:
        return InstallWheels(self.requirements, self.dropped)


@dataclass(frozen=True)
class RestoreDependencies(HoldBack):
    """Add or remove dependencies of the project itself. No constraint can do that."""

    #: Those of the requirements that no other package asks for.
    lacking: tuple[str, ...] = ()
    #: Those of the dropped distributions that no other package asks for.
    unwanted: tuple[str, ...] = ()

    @property
    def is_only_pins(self) -> bool:
        return False

    def advice(self) -> str:
        steps = []
        if pins := [pin for pin in self.requirements if pin not in self.lacking]:
            steps.append(f"pin {_all(pins)}")
        if self.lacking:
            steps.append(f"add {_all(self.lacking)} to the project's dependencies")
        if self.unwanted:
            steps.append(f"remove {_all(self.unwanted)} from the project's dependencies")
        return ", and ".join(steps)

    def code_for(self, system: System) -> Sequence[str]:
        return ()

    def replay(self) -> Apply | None:  # type: ignore[override]
        return None if self.dropped else super().replay()


def _all(names: Sequence[str]) -> str:
    return listing(names, len(names))
