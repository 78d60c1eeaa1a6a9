"""The fix for two packages whose releases match, and whose builds do not."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.actions.action import Cost, FixAction
from wheelguard.text.prose import versioned


@dataclass(frozen=True)
class InstallMatchingBuild(FixAction):
    """Install another build of a release. Only its publisher knows the index that has it."""

    kind = "reinstall"
    cost = Cost.CHANGES_A_RELEASE

    name: str
    dependency: str
    dependency_version: str

    def advice(self) -> str:
        installed = versioned(self.dependency, self.dependency_version)
        return (
            f"install {self.name} and {self.dependency} from the same index: either the build of "
            f"{self.name} for {installed}, or the build of {self.dependency} that this "
            f"{self.name} was made for"
        )
