"""``fix``: find wheels and pins that remove every error, check them together, and write them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from wheelguard import guard
from wheelguard.analysis.budget import Budget
from wheelguard.commands.baseline import Baseline, finish_with_baseline
from wheelguard.commands.check.command import CheckOptions, check_workspace
from wheelguard.commands.check.earlier import EarlierCheck
from wheelguard.commands.check.setup import CheckSetup
from wheelguard.commands.check.workspace import Workspace
from wheelguard.commands.fix import apply_setup
from wheelguard.commands.fix.apply import Applied, apply
from wheelguard.commands.fix.checked import Checked
from wheelguard.commands.fix.installed_guard import InstalledGuard
from wheelguard.commands.fix.plan_search import PlanSearch
from wheelguard.commands.fix.project.change import Change
from wheelguard.commands.fix.project.finding import find_project
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.fix.wheel_sets import FixPlan, WheelSets, pins_of, removed_ids
from wheelguard.commands.selection import project_folder
from wheelguard.environment.interpreter import active_environment, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.guard.record import GuardFix
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.model import Finding, Report
from wheelguard.repair import delivery
from wheelguard.reporting.finish import Provenance, finish
from wheelguard.reporting.settings import Settings


@dataclass(frozen=True)
class FixResult:
    """What ``fix`` has found and written."""

    #: The checks without the wheels and with them.
    before: Report
    after: Report
    written: Sequence[Path]
    plan: FixPlan
    remaining: Sequence[Finding]
    #: By an error's id, what was tried in vain and why.
    rejected: dict[str, dict[str, str]]
    old_guard: InstalledGuard
    #: The fixes of that guard which the installed releases do not need.
    dropped: Sequence[GuardFix]
    is_out_of_time: bool
    #: False if something could not be checked, or if the project installs other packages.
    is_complete: bool
    #: The environment's interpreter, unless that was a scratch environment.
    python: str | None
    #: The version of each distribution in the last check.
    releases: Mapping[str, str]
    #: No fix of the installed guard is needed any more.
    is_guard_needless: bool
    has_tried_pins: bool = False
    #: What ``--apply`` has changed. None without that option, or with nothing to apply.
    applied: Applied | None = None
    #: The commands that bring the user's environment in step with the project.
    sync_commands: Sequence[str] = ()

    @property
    def pins(self) -> dict[str, str]:
        """The version of each distribution that the plan pins."""
        return pins_of(self.plan)

    @property
    def has_unapplied_pins(self) -> bool:
        """Whether errors stay with just the written wheels, since no wheel can carry a pin."""
        return bool(self.pins) and self.applied is None

    @property
    def exit_status(self) -> int:
        """0 if no error is left, 1 if one is, and 2 if the check was incomplete."""
        if self.remaining or self.has_unapplied_pins:
            return 1
        return 0 if self.is_complete else 2


def fix(
    options: CheckOptions,
    wheel_dir: Path | None,
    settings: Settings,
    provenance: Provenance,
    *,
    applies: bool = False,
    baseline: Baseline | None = None,
) -> FixResult:
    """Check the targets, search for fixes, and write them into a folder or into the project."""
    if options.package_folder:
        raise WheelguardError(
            f"fix cannot work on {options.package_folder}, because Python would start no guard in "
            "such a folder. Name the requirements file or the lock file that it was made from."
        )
    project = find_project(options, find_interpreter(options.python, inert=True))
    if not applies:
        if wheel_dir is None:
            raise WheelguardError("fix needs --wheel-dir DIR, or --apply to change the project")
        return _find_fixes(options, wheel_dir, project, settings, provenance, baseline)

    apply_setup.refuse_unusable(project, options)
    wheel_dir = apply_setup.wheel_folder(project, wheel_dir)
    delivery.destination(Path(guard.NAME), wheel_dir)  # refuse a bad folder before any work
    checked, provenance = apply_setup.packages_to_check(project, options, provenance)
    # The project changes last. Removing the copies of the environment takes a while, and a Ctrl-C
    # in that time would end the command with the project changed and nothing said.
    with scratch_folder() as drafts:
        result = _find_fixes(checked, drafts, project, settings, provenance, baseline)
        change = Change(result.after.host, result.written, result.pins, result.is_guard_needless)
        if not change.is_empty:
            apply_setup.refuse_foreign_packages(project, result.plan, result.releases)
            applied = apply(project, change, wheel_dir, result.releases)
            result = replace(result, applied=applied, written=applied.change.wheels)

    has_environment = not options.requirement_files and bool(options.python or active_environment())
    if result.applied or (has_environment and checked.requirement_files):
        python = project.interpreter.executable if has_environment else None
        result = replace(result, sync_commands=project.sync_command(change, python))
    return result


def _find_fixes(
    options: CheckOptions,
    wheel_dir: Path,
    project: ManagedProject,
    settings: Settings,
    provenance: Provenance,
    baseline: Baseline | None,
) -> FixResult:
    """Search for a plan, and write its wheels into a folder."""
    delivery.destination(Path(guard.NAME), wheel_dir)  # refuse a bad folder before any work
    with scratch_folder() as folder:
        progress.show("Preparing the environment")
        setup = CheckSetup(options, folder)
        workspace = setup.prepare(folder)
        has_own_probes = bool(options.probes or options.samples)
        old_guard = InstalledGuard.of(
            workspace, locked=project.locked_names(), has_own_probes=has_own_probes
        )
        sets = WheelSets(
            workspace,
            folder,
            project=project_folder(options),
            kept=old_guard.kept,
            files=options.requirement_files,
            has_own_probes=has_own_probes,
            releases_at_hand=setup.releases_at_hand,
        )
        earlier = None
        if baseline and baseline.list_kind:
            earlier = EarlierCheck(baseline, setup, workspace, folder)

        def finished(report: Report) -> Report:
            if baseline is None:
                return finish(report, settings, provenance=provenance)
            if earlier:
                report = earlier.compare(report, settings)
            return finish_with_baseline(report, settings, baseline, provenance)

        def check(wheels: Sequence[Path], where: Workspace) -> Checked:
            report, runs = check_workspace(setup, where, sets.new_folder())
            return Checked(wheels, finished(report), runs, where.environment.site)

        def check_with(plan: FixPlan) -> Checked:
            wheels = sets.wheels(plan)
            return check(wheels, sets.workspace_with(wheels, pins_of(plan)))

        if old_guard.is_outdated and old_guard.kept:
            # Earlier releases also verified fixes that move a conflict, or break another module.
            unguarded = check([], sets.workspace_with([], {}))
            old_guard = old_guard.retrying({error.id for error in unguarded.errors})
            sets.kept = old_guard.kept

        kept_wheels = sets.wheels({})
        as_installed = check(kept_wheels, workspace)
        first = as_installed if old_guard.is_current else check_with({})
        search = PlanSearch(sets, check_with, Budget(options.budget), project)
        plan, last = search.run(first)

        removed = removed_ids(plan)
        remaining = search.unaccounted(plan)
        remaining += [error for error in as_installed.errors if error.id not in removed]
        remaining += last.errors
        needed = removed | {error.id for error in remaining}
        has_new_wheels = any(not fix.pins for fix in plan) or not old_guard.is_current
        return FixResult(
            before=first.report,
            after=last.report,
            written=_deliver(last.wheels, wheel_dir) if has_new_wheels else [],
            plan=plan,
            remaining=list({error.id: error for error in remaining}.values()),
            rejected=search.rejected,
            old_guard=old_guard,
            dropped=[old for old in old_guard.retried if needed.isdisjoint(old.findings)],
            is_out_of_time=search.is_out_of_time,
            # Status 0 says that the project has no error left, and a stale lock cannot show that.
            is_complete=last.report.is_complete and not provenance.doubts,
            python=None if workspace.is_scratch else workspace.environment.interpreter.executable,
            releases=last.releases,
            is_guard_needless=last.report.is_complete and old_guard.is_needless(plan, remaining),
            has_tried_pins=options.try_pins,
        )


def _deliver(drafts: Sequence[Path], wheel_dir: Path) -> list[Path]:
    """Copy wheels into the folder. None is written unless each has a usable place."""
    paths = [delivery.destination(draft, wheel_dir) for draft in drafts]
    for draft, path in zip(drafts, paths, strict=True):
        delivery.deliver(draft, path)
    return paths
