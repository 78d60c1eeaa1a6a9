"""Turn chosen fixes into wheels, and install those into a copy of the environment."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelguard import guard
from wheelguard.commands.check.workspace import Workspace
from wheelguard.commands.fix.candidates import Candidate
from wheelguard.environment.archive import Archive, find_problems
from wheelguard.environment.environment import Environment
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard
from wheelguard.host import progress
from wheelguard.install.download import installed_wheel
from wheelguard.install.stand_in import StandIn, StandInBuilder
from wheelguard.model import Finding
from wheelguard.repair.building import build_repaired, check_contents, find_tools

#: The chosen fixes, each with the errors that it removes.
FixPlan = Mapping[Candidate, Sequence[Finding]]


@dataclass
class WheelSets:
    """Makes the wheels for one workspace. Each distribution is repaired at most once."""

    workspace: Workspace
    folder: Path
    #: The folder of the project whose indexes have the wheels.
    home: Path
    #: The fixes of an earlier guard that go into every new one.
    kept: Sequence[GuardFix] = ()
    _repaired: dict[str, Path | WheelguardError] = field(default_factory=dict)

    def new_folder(self) -> Path:
        """Make an empty scratch folder."""
        return Path(tempfile.mkdtemp(dir=self.folder))

    def wheels(self, plan: FixPlan) -> list[Path]:
        """Return the guard, if any, and the repaired wheels. Raises if a repair is not possible."""
        site = self.workspace.environment.site
        fixes = [*self.kept, *(c.for_guard(errors, site) for c, errors in plan.items() if c.hooks)]
        repaired = [self._repair(each.repaired) for each in plan if each.repaired]
        return [*([write_guard(fixes, self.new_folder())] if fixes else []), *repaired]

    def copy(self, environment: Environment, files: Sequence[Path]) -> StandIn:
        """Copy an environment without its guard, and install some wheels there."""
        builder = StandInBuilder(environment, self.new_folder())
        return builder.finish({guard.NAME, *(builder.install(str(each)).name for each in files)})

    def workspace_with(self, files: Sequence[Path]) -> Workspace:
        """Return the same targets in such a copy."""
        environment = self.copy(self.workspace.environment, files).environment
        dists = environment.site.distributions
        targets = (
            dataclasses.replace(each, dist=each.dist and dists.get(each.dist.name))
            for each in self.workspace.targets
        )
        return dataclasses.replace(self.workspace, environment=environment, targets=(*targets,))

    def _repair(self, name: str) -> Path:
        if name not in self._repaired:
            try:
                self._repaired[name] = self._build(name)
            except WheelguardError as error:
                self._repaired[name] = error
        if isinstance(result := self._repaired[name], WheelguardError):
            raise result
        return result

    def _build(self, name: str) -> Path:
        program, site = find_tools(), self.workspace.environment.site
        progress.show(f"Fetching the wheel of {name}")
        interpreter = self.workspace.environment.interpreter
        dist = site.distributions[name]
        original = installed_wheel(dist, interpreter, self.new_folder(), self.home)
        for skipped in find_problems(original.wheel):
            raise WheelguardError(f"{skipped.file} is refused: {skipped.reason}")
        check_contents(archive := Archive(original.wheel))
        progress.show(f"Repairing {name}")
        build_repaired(
            original, site, program, draft := self.new_folder() / archive.wheel.path.name
        )
        return draft
