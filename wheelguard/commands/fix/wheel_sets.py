"""Turn chosen fixes into wheels, and install those into a copy of the environment."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard import guard
from wheelguard.actions.action import Cost, OrderHook, WheelFix
from wheelguard.binary.native_file import System
from wheelguard.commands.check.workspace import Workspace
from wheelguard.environment.archive import Archive, find_problems
from wheelguard.environment.distribution import MARKERS, Dist
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard
from wheelguard.host import progress
from wheelguard.install.download import installed_wheel
from wheelguard.install.projects.release_limits import ProjectFiles
from wheelguard.install.release_index import ReleaseIndex
from wheelguard.install.stand_in_cache import StandIns
from wheelguard.model import Finding
from wheelguard.repair.building import build_repaired, check_contents, find_tools

#: The chosen fixes, each with the errors that it removes.
FixPlan = Mapping[WheelFix, Sequence[Finding]]


def removed_ids(plan: FixPlan) -> set[str]:
    """Return the ids of the errors that a plan removes."""
    ids: set[str] = set()
    for errors in plan.values():
        ids.update(error.id for error in errors)
    return ids


def pins_of(fixes: Iterable[WheelFix]) -> dict[str, str]:
    """Return the version of each pinned distribution. Raises if two fixes disagree."""
    versions: dict[str, str] = {}
    for fix in fixes:
        for pin in fix.pins:
            name, _, version = pin.partition("==")
            earlier = versions.setdefault(canonicalize_name(name), version)
            if earlier != version:
                raise WheelguardError(f"another error needs {name}=={earlier}")
    return versions


def to_install(wheels: Sequence[Path], pins: Mapping[str, str]) -> tuple[str, ...]:
    """Return some wheels and pins as an installer takes them."""
    return (*map(str, wheels), *(f"{name}=={version}" for name, version in pins.items()))


class WheelSets:
    """Makes the wheels for one workspace. Each distribution is repaired at most once."""

    def __init__(
        self,
        workspace: Workspace,
        folder: Path,
        *,
        project: Path,
        kept: Sequence[GuardFix],
        files: Sequence[str] = (),
        has_own_probes: bool = False,
        releases_at_hand: Mapping[str, Dist] | None = None,
    ) -> None:
        """``project`` and ``files`` name the indexes. ``kept`` are an earlier guard's fixes."""
        self.site = workspace.environment.site
        self._workspace = workspace
        self._folder = folder
        self._project = project
        self._files = files
        self._has_own_probes = has_own_probes
        self.kept = kept
        self._stand_ins = StandIns(workspace.environment, folder, releases_at_hand)
        #: Supplies the pinned releases from the project's own indexes.
        self.index = ReleaseIndex(
            ProjectFiles(project, files), workspace.environment.interpreter, folder / "pins"
        )
        self._stand_ins.index = self.index
        self._repaired: dict[str, Path | WheelguardError] = {}

    def new_folder(self) -> Path:
        """Make an empty scratch folder."""
        return Path(tempfile.mkdtemp(dir=self._folder))

    def wheels(self, plan: FixPlan) -> list[Path]:
        """Return the guard, if any, and the repaired wheels. Raises if a repair is not possible."""
        system = self._workspace.environment.interpreter.system
        guard_fixes = list(self.kept)
        pins = pins_of(plan)
        wheels = []
        for fix, errors in plan.items():
            if fix.hooks:
                record = _for_guard(fix, errors, self.site, system, pins)
                guard_fixes.append(dataclasses.replace(record, had_own_probes=self._has_own_probes))
            if fix.repaired in pins:
                raise WheelguardError(f"{fix.repaired} cannot be both pinned and repaired")
            if fix.repaired:
                wheels.append(self._repair(fix.repaired))
        if guard_fixes:
            wheels.insert(0, write_guard(guard_fixes, self.new_folder()))
        return wheels

    def workspace_with(self, wheels: Sequence[Path], pins: Mapping[str, str]) -> Workspace:
        """Return the same targets in a copy of the environment, with wheels in place of a guard."""
        files = to_install(wheels, pins)
        environment = self._stand_ins.with_wheels(files, removed=[guard.NAME]).environment
        targets = []
        for target in self._workspace.targets:
            dist = environment.site.distributions.get(target.dist.name) if target.dist else None
            targets.append(dataclasses.replace(target, dist=dist))
        return dataclasses.replace(self._workspace, environment=environment, targets=tuple(targets))

    def _repair(self, name: str) -> Path:
        if name not in self._repaired:
            try:
                self._repaired[name] = self._build(name)
            except WheelguardError as error:
                self._repaired[name] = error
        result = self._repaired[name]
        if isinstance(result, WheelguardError):
            raise result
        return result

    def _build(self, name: str) -> Path:
        program = find_tools()
        progress.show(f"Fetching the wheel of {name}")
        interpreter = self._workspace.environment.interpreter
        dist = self.site.distributions[name]
        original = installed_wheel(dist, interpreter, self.new_folder(), self._project, self._files)
        if problems := find_problems(original.wheel):
            raise WheelguardError(f"{problems[0].file} is refused: {problems[0].reason}")
        check_contents(Archive(original.wheel))

        progress.show(f"Repairing {name}")
        draft = self.new_folder() / original.wheel.path.name
        build_repaired(original, self.site, program, draft)
        return draft


def _for_guard(
    fix: WheelFix, errors: Sequence[Finding], site: Site, system: System, pins: Mapping[str, str]
) -> GuardFix:
    """Return the guard's record of a fix that was seen to remove some errors."""
    parties: set[str] = set()
    for error in errors:
        parties.update(error.distributions)
    hooked = {hook.module.partition(".")[0] for hook in fix.hooks}
    releases = {}
    for name, dist in sorted(site.distributions.items()):
        is_native_party = name in parties and bool(dist.native_files)
        if is_native_party or hooked.intersection(dist.top_names):
            releases[name] = pins.get(name, dist.version)

    causes = {error.cause for error in errors} if fix.removes_cause else set()
    orders = [(hook.first, hook.module) for hook in fix.hooks if isinstance(hook, OrderHook)]
    return GuardFix(
        advice=fix.advice,
        hooks=fix.hooks,
        findings=tuple(sorted({error.id for error in errors})),
        releases=releases,
        # These fixes act on the package at fault. The costlier ones act on one victim.
        is_for_any_victim=fix.cost < Cost.IMPORTS_A_PACKAGE,
        causes=tuple(sorted(causes)),
        is_indirect=fix.cost is Cost.GUARDS_ONE_IMPORTER,
        orders=tuple(orders),
        platform=MARKERS[system]["sys_platform"],
    )
